"""The list of network interfaces: a fixed answer that has loopback alone, which is all that a tool can use.

A real netlink socket would show the host's addresses, routes and neighbours. The tool gets one end of a Unix socket
pair, and the warden plays the kernel's part.
"""

from __future__ import annotations

import _socket
import errno
import functools
import os
import struct
from typing import TYPE_CHECKING

from jailbind.protocol import NETLINK_DESCRIPTORS
from jailbind.warden.broker import caller, messages

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

# Up, loopback, running.
_FLAGS, _INDEX, _MTU, _HARDWARE = 0x49, 1, 65536, 772
_ADDRESS, _MASK, _ADDRESS_6 = b"\x7f\0\0\1", b"\xff\0\0\0", bytes(15) + b"\1"
_NETLINK = struct.Struct("=IHHII")
_ERROR, _DONE, _NEWLINK, _GETLINK, _NEWADDR, _GETADDR = 2, 3, 16, 18, 20, 22
_MULTI, _DUMP = 2, 0x300
# The port of every such socket, and the kernel's own address.
_PORT, _KERNEL = 1, struct.pack("=H10x", _socket.AF_NETLINK)
_SIOCGIFNAME, _SIOCGIFCONF = 0x8910, 0x8912
_MOST_SOCKETS = 64


def _inet(host: bytes) -> bytes:
    return struct.pack("=H2x4s8x", _socket.AF_INET, host)


# What each ioctl puts after the name in a struct ifreq.
_ANSWERS = {
    0x8913: struct.pack("=H", _FLAGS),
    0x8915: _inet(_ADDRESS),
    0x8917: _inet(_ADDRESS),
    0x8919: _inet(bytes(4)),
    0x891B: _inet(_MASK),
    0x891D: bytes(4),
    0x8921: struct.pack("=i", _MTU),
    0x8927: struct.pack("=H14x", _HARDWARE),
    0x8933: struct.pack("=i", _INDEX),
    0x8942: struct.pack("=i", 1000),
}
_SIOCETHTOOL = 0x8946
REQUESTS = frozenset((*_ANSWERS, _SIOCGIFNAME, _SIOCGIFCONF, _SIOCETHTOOL))


@functools.cache
def _has_ipv6() -> bool:
    try:
        sock = _socket.socket(_socket.AF_INET6, _socket.SOCK_DGRAM)
        try:
            sock.bind(("::1", 0))
        finally:
            sock.close()
    except OSError:
        return False
    return True


def table(name: bytes) -> bytes:
    """The content of `dev` or `if_inet6` in /proc/net. The first has two lines of headings, and counts no traffic."""
    if name == b"dev":
        return b"Inter-|   Receive |  Transmit\n face |bytes packets|bytes packets\n    lo:" + b" 0" * 16 + b"\n"
    return b"%s 01 80 10 80       lo\n" % _ADDRESS_6.hex().encode() if _has_ipv6() else b""


def describe(notice: Notice) -> None:
    """Answer one of the ioctls in REQUESTS."""
    request, at = notice.args[1] & 0xFFFFFFFF, notice.args[2]
    given = caller.read_at(notice, at, 16 if request == _SIOCGIFCONF else 20)
    if request == _SIOCGIFCONF:
        room, buffer = struct.unpack("=i4xQ", given)
        entry = struct.pack("=16s24s", b"lo", _inet(_ADDRESS)) if room >= 40 or not buffer else b""
        if buffer:
            caller.write_at(notice, buffer, entry)
        caller.write_at(notice, at, struct.pack("=i", len(entry)))
    elif request == _SIOCGIFNAME and given[16:] == struct.pack("=i", _INDEX):
        caller.write_at(notice, at, b"lo\0")
    elif request == _SIOCGIFNAME or not given.startswith(b"lo\0"):
        raise caller.failure(errno.ENODEV)
    elif request == _SIOCETHTOOL:
        raise caller.failure(errno.EOPNOTSUPP)
    else:
        caller.write_at(notice, at + 16, _ANSWERS[request])
    notice.answer()


def _attributes(values: dict[int, bytes]) -> bytes:
    return b"".join(
        struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4) for kind, value in values.items()
    )


def _records(kind: int, family: int) -> list[tuple[int, bytes]]:
    if kind == _GETLINK:
        link = struct.pack("=2xHiI4x", _HARDWARE, _INDEX, _FLAGS | 0x10000)
        return [(_NEWLINK, link + _attributes({3: b"lo\0", 4: struct.pack("=I", _MTU), 1: bytes(6), 2: bytes(6)}))]
    found = {_socket.AF_INET: (8, {1: _ADDRESS, 2: _ADDRESS, 3: b"lo\0"})} if kind == _GETADDR else {}
    if found and _has_ipv6():
        found[_socket.AF_INET6] = (128, {1: _ADDRESS_6})
    return [
        (_NEWADDR, struct.pack("=BBBBI", own, prefix, 0x80, 254, _INDEX) + _attributes(values))
        for own, (prefix, values) in found.items()
        if family in (0, own)
    ]


def _replies(request: bytes) -> list[bytes]:
    """Any other table, such as the routes, is empty, and nothing can be changed."""
    _, kind, flags, sequence, _ = _NETLINK.unpack_from(request)

    def message(kind: int, flags: int, body: bytes) -> bytes:
        return _NETLINK.pack(_NETLINK.size + len(body), kind, flags, sequence, _PORT) + body

    if flags & _DUMP and kind % 4 == 2:
        records = b"".join(message(new, _MULTI, body) for new, body in _records(kind, request[16]))
        return [*filter(None, [records]), message(_DONE, _MULTI, bytes(4))]
    if kind == _GETLINK and (request[20:24] == struct.pack("=i", _INDEX) or b"\3\0lo\0" in request):
        return [message(_NEWLINK, 0, _records(kind, 0)[0][1])]
    return [message(_ERROR, 0, struct.pack("=i", -errno.EOPNOTSUPP) + request[: _NETLINK.size])]


class Netlink:
    def __init__(self) -> None:
        # The tool's end and the warden's.
        self.pairs: dict[str, tuple[_socket.socket, _socket.socket]] = {}
        self._used: set[str] = set()

    def socket(self, notice: Notice) -> None:
        if len(self.pairs) >= _MOST_SOCKETS:
            self._drop(self.pairs.keys() - caller.held())
        if len(self.pairs) >= _MOST_SOCKETS:
            raise caller.failure(errno.EMFILE)
        near, far = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        # Nothing may be sent to our end: to close it with a lingering socket in its queue would stall the warden.
        near.shutdown(_socket.SHUT_WR)
        self.pairs[caller.name_of(near.fileno())] = near, far
        os.set_blocking(near.fileno(), not notice.int32(1) & _socket.SOCK_NONBLOCK)
        messages.hand_over(notice, near.fileno(), notice.int32(1), NETLINK_DESCRIPTORS)

    def send(self, name: str, message: messages.Message) -> None:
        if len(request := message.data) <= _NETLINK.size:
            raise caller.failure(errno.EINVAL)
        # So begins glibc's getaddrinfo. Told of loopback alone, it would refuse AI_ADDRCONFIG even for 127.0.0.1;
        # with no answer, it assumes both families.
        if name not in self._used and _NETLINK.unpack_from(request)[:2] == (20, _GETADDR):
            raise caller.failure(errno.EAFNOSUPPORT)
        self._used.add(name)
        for reply in _replies(request):
            self.pairs[name][1].send(reply, _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL)

    def getsockname(self, notice: Notice, name: str) -> None:
        _put_address(notice, struct.pack("=H2xI4x", _socket.AF_NETLINK, _PORT), *notice.args[1:3])
        notice.answer()

    def recvfrom(self, notice: Notice, name: str) -> None:
        args = notice.args
        self._receive(notice, name, args[3], [(args[1], args[2])], args[4], args[5])

    def recvmsg(self, notice: Notice, name: str) -> None:
        at = notice.args[1]
        sender, _, vector, length, *_ = messages.HEADER.unpack(caller.read_at(notice, at, messages.HEADER.size))
        caller.write_at(notice, at + 40, bytes(12))  # No control data, and no flags.
        self._receive(notice, name, notice.args[2], messages.parts(notice, vector, length), sender, at + 8)

    def _receive(
        self, notice: Notice, name: str, flags: int, buffers: list[tuple[int, int]], sender: int, size_at: int
    ) -> None:
        try:
            rest = reply = self.pairs[name][0].recv(4096, flags & _socket.MSG_PEEK | _socket.MSG_DONTWAIT)
        except BlockingIOError:
            notice.proceed()  # The interfaces never change, so it waits in vain, as it would on a quiet host.
            return
        for address, size in buffers:
            caller.write_at(notice, address, rest[:size])
            rest = rest[size:]
        if sender:
            _put_address(notice, _KERNEL, sender, size_at)
        notice.answer(value=len(reply) - (0 if flags & _socket.MSG_TRUNC else len(rest)))

    def _drop(self, names: set[str]) -> None:
        self._used -= names
        for name in names:
            for end in self.pairs.pop(name):
                end.close()

    def close(self) -> None:
        self._drop(set(self.pairs))


def _put_address(notice: Notice, address: bytes, at: int, size_at: int) -> None:
    caller.write_at(notice, at, address[: int.from_bytes(caller.read_at(notice, size_at, 4), "little")])
    caller.write_at(notice, size_at, struct.pack("=I", len(address)))
