"""Who listens on a TCP port, by NETLINK_SOCK_DIAG, and whether a socket is still connecting."""

import _socket
import os
import struct

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_REQUEST_DUMP = 0x301
_ERROR, _DONE = 2, 3
_TCP_SYN_SENT, _TCP_LISTEN = 2, 10
_ALL_STATES = 0xFFF
_SO_COOKIE = 57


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
