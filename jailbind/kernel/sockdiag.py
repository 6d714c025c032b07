"""NETLINK_SOCK_DIAG: who listens on a TCP port, and which file a Unix socket is bound to."""

import _socket
import functools
import os
import struct

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_REQUEST, _REQUEST_DUMP = 1, 0x301
_ERROR, _DONE = 2, 3
_TCP_SYN_SENT, _TCP_LISTEN = 2, 10
_ALL_STATES = 0xFFF
_SO_COOKIE = 57
_SHOW_FILE, _FILE = 2, 1


def cookie(sock: _socket.socket) -> bytes:
    """A name for the socket that the kernel never reuses."""
    return sock.getsockopt(_socket.SOL_SOCKET, _SO_COOKIE, 8)


def is_connecting(sock: _socket.socket) -> bool:
    return sock.getsockopt(_socket.IPPROTO_TCP, _socket.TCP_INFO, 1)[0] == _TCP_SYN_SENT


def _dump(link: _socket.socket, family: int, states: int, port: int, peer: int) -> list[tuple[bytes, bytes, int]]:
    body = struct.pack("=BBxxI", family, _socket.IPPROTO_TCP, states) + struct.pack("!HH44x", port, peer)
    link.send(struct.pack("=IHHII", 16 + len(body), _SOCK_DIAG_BY_FAMILY, _REQUEST_DUMP, 0, 0) + body)
    found: list[tuple[bytes, bytes, int]] = []
    while True:
        data = link.recv(32768)
        while data:
            length, kind = struct.unpack_from("=IH", data)
            if kind in (_ERROR, _DONE):
                if code := -struct.unpack_from("=i", data, 16)[0]:
                    raise OSError(code, os.strerror(code))
                return found
            host = data[24 : 28 if family == _socket.AF_INET else 40]
            found.append((host, data[60:68], int.from_bytes(data[56:60], "little")))
            data = data[(length + 3) & ~3 :]


def _sockets(states: int, port: int, peer: int = 0) -> list[tuple[bytes, bytes, int]]:
    link = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    try:
        return _dump(link, _socket.AF_INET, states, port, peer) + _dump(link, _socket.AF_INET6, states, port, peer)
    finally:
        link.close()


def listeners(port: int) -> list[tuple[bytes, bytes, int]]:
    """The packed address, the cookie and the device of each socket that listens on `port`, in either family."""
    return _sockets(1 << _TCP_LISTEN, port)


def devices_of_connection(port: int, peer: int) -> set[int]:
    """The devices that the sockets on `port` with this peer's port are tied to. 0 is none."""
    return {device for _, _, device in _sockets(~(1 << _TCP_LISTEN) & _ALL_STATES, port, peer)}


def _describe_unix(inode: int) -> bytes:
    """A unix_diag_msg with its attributes, or nothing if the socket is unknown."""
    body = struct.pack("=B3xIIIq", _socket.AF_UNIX, _ALL_STATES, inode, _SHOW_FILE, -1)
    link = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    try:
        link.send(struct.pack("=IHHII", 16 + len(body), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0) + body)
        reply = link.recv(4096)
    finally:
        link.close()
    return b"" if struct.unpack_from("=4xH", reply)[0] == _ERROR else reply[16:]


def file_of(name: str) -> int:
    """For a Unix socket as /proc names it, the low 32 bits of its file's inode. 0 if it has none, or is closed."""
    _, kind, inode = struct.unpack_from("=16xHHI", _describe_unix(int(name[8:-1])).ljust(24, b"\0"))
    return inode if kind == _FILE else 0


@functools.cache
def knows_unix() -> bool:
    """A kernel can be built without that part."""
    sock = _socket.socket(_socket.AF_UNIX)
    try:
        return bool(_describe_unix(os.fstat(sock.fileno()).st_ino))
    finally:
        sock.close()
