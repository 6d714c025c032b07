"""UDP among a call's own sockets.

A datagram carries its address where no filter can see it. So a tool gets a socket that is shut for writing, and
the warden sends for it, from a twin that has the same address. A copy under another descriptor cannot send at all.

The twin is bound first, and shares with nobody else, so the port is the call's alone for as long as the twin is open.
A tool never holds an unbound socket, which it could bind beside a host's: to bind or disconnect, it gets a new one.
"""

from __future__ import annotations

import _socket
import errno
import os
from typing import TYPE_CHECKING

from jailbind.kernel import procfs
from jailbind.protocol import DATAGRAM_DESCRIPTORS
from jailbind.warden.broker import addresses, caller, messages, ports

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

_SOCKET, _IP, _IPV6 = _socket.SOL_SOCKET, _socket.IPPROTO_IP, _socket.IPPROTO_IPV6
# The options that pass to a new socket: broadcast, timestamps, a timeout, and what is told about each datagram.
_KEPT = ((_SOCKET, 6), (_SOCKET, 20), (_SOCKET, 29), (_SOCKET, 35), (_IP, 8), (_IP, 11), (_IP, 12), (_IP, 13))
_KEPT_6 = ((_IPV6, 25), (_IPV6, 49), (_IPV6, 51), (_IPV6, 66))
_MOST_SOCKETS = 1024


def _only_6(sock: _socket.socket) -> int:
    return sock.family == _socket.AF_INET6 and sock.getsockopt(_IPV6, _socket.IPV6_V6ONLY)


def _like(family: int, only_6: int) -> _socket.socket:
    sock = _socket.socket(family, _socket.SOCK_DGRAM)
    if family == _socket.AF_INET6:
        sock.setsockopt(_IPV6, _socket.IPV6_V6ONLY, only_6)
    return sock


def _twin(family: int, only_6: int, address: tuple[str, int]) -> _socket.socket:
    twin = _like(family, only_6)
    try:
        twin.setblocking(False)
        twin.setsockopt(_SOCKET, _socket.SO_RCVBUF, 0)  # Nobody reads what it hears.
        twin.bind(address)
    except OSError:
        twin.close()
        raise
    return twin


def _receiver(twin: _socket.socket) -> _socket.socket:
    """The tool's side. Being tied to a device, it is the one that the kernel delivers to."""
    sock = _like(twin.family, _only_6(twin))
    try:
        sock.setsockopt(_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
        try:
            for either in (twin, sock):
                either.setsockopt(_SOCKET, _socket.SO_REUSEADDR, 1)
            sock.bind(twin.getsockname())
        finally:
            twin.setsockopt(_SOCKET, _socket.SO_REUSEADDR, 0)
        try:
            sock.shutdown(_socket.SHUT_WR)
        except OSError as error:
            if error.errno != errno.ENOTCONN:  # It says so, and takes effect.
                raise
    except OSError:
        sock.close()
        raise
    return sock


class _Endpoint:
    def __init__(self, twin: _socket.socket, bound: bool) -> None:
        self.twin = twin
        self.sock = _receiver(twin)
        self.name = caller.name_of(self.sock.fileno())
        self.host, self.port = addresses.of_socket(twin)
        # Whether the tool has given it an address, or used the one that it had.
        self.bound = bound
        self.peer: tuple[bytes, int] | None = None

    def holds(self, host: bytes, port: int) -> bool:
        own, host = addresses.plain(self.host), addresses.plain(host)
        both = own == bytes(16) and not _only_6(self.twin)
        return port == self.port and (both or own in (host, bytes(len(host))))


class Datagrams:
    def __init__(self) -> None:
        self.endpoints: dict[str, _Endpoint] = {}
        self._retired: dict[str, _socket.socket] = {}
        self._sweep_at = 32

    def socket(self, notice: Notice) -> None:
        self._make_room()
        end = _Endpoint(_twin(notice.int32(0), 0, ("", 0)), bound=False)
        self.endpoints[end.name] = end
        os.set_blocking(end.sock.fileno(), not notice.int32(1) & _socket.SOCK_NONBLOCK)
        messages.hand_over(notice, end.sock.fileno(), notice.int32(1), DATAGRAM_DESCRIPTORS)

    def _make_room(self) -> None:
        if self._count() >= self._sweep_at:
            self._sweep()
        if self._count() >= _MOST_SOCKETS:
            raise caller.failure(errno.EMFILE)

    def set_only_6(self, notice: Notice, name: str) -> None:
        """IPV6_V6ONLY, which the kernel takes only before a socket is bound."""
        old, wanted = self.endpoints[name], any(caller.read_bytes(notice, 3, 4))
        if old.bound or old.sock.family != _socket.AF_INET6:
            raise caller.failure(errno.EINVAL)
        self._replace(notice, old, _twin(old.sock.family, wanted, ("", 0)), bound=False)

    def bind(self, notice: Notice, name: str) -> None:
        old = self.endpoints[name]
        host, port = addresses.internet(addresses.read(notice, *notice.args[1:3]), old.sock.family)
        if old.bound:
            raise caller.failure(errno.EINVAL)
        if not addresses.is_local(host):
            raise caller.failure(errno.EADDRNOTAVAIL)
        family, only_6 = old.sock.family, _only_6(old.twin)
        if port:
            self._sweep()
        self._replace(notice, old, _twin(family, only_6, addresses.pair(host, port)), bound=True)

    def _replace(self, notice: Notice, old: _Endpoint, twin: _socket.socket, bound: bool) -> None:
        self._make_room()
        new = _Endpoint(twin, bound)
        self.endpoints[new.name] = new
        for level, option in _KEPT + (_KEPT_6 if old.sock.family == _socket.AF_INET6 else ()):
            if any(value := old.sock.getsockopt(level, option, 16)):
                new.sock.setsockopt(level, option, value)
        # The kernel doubles the size that it is given.
        new.sock.setsockopt(_SOCKET, _socket.SO_RCVBUF, old.sock.getsockopt(_SOCKET, _socket.SO_RCVBUF) // 2)
        os.set_blocking(new.sock.fileno(), os.get_blocking(old.sock.fileno()))
        number = notice.int32(0)
        notice.install(new.sock.fileno(), number, procfs.descriptor_flags(notice.tid, number))
        self._retire(old.name)
        notice.answer()

    def connect(self, notice: Notice, name: str) -> None:
        """It sends nothing. It says where later datagrams go, and whose the socket hears."""
        end, address = self.endpoints[name], addresses.read(notice, *notice.args[1:3])
        if address[:2] == bytes(2):
            # The kernel's own way to disconnect would untie the socket from its device.
            self._replace(notice, end, _socket.socket(fileno=os.dup(end.twin.fileno())), end.bound)
            return
        peer = self._destination(end, address)
        end.sock.connect(addresses.pair(*peer))
        end.peer, end.bound = peer, True
        notice.answer()

    def _destination(self, end: _Endpoint, address: bytes) -> tuple[bytes, int]:
        if end.sock.family == _socket.AF_INET6 and address[0] == _socket.AF_INET:
            host, port = addresses.internet(address, _socket.AF_INET)
            host = addresses.MAPPED + host
        else:
            host, port = addresses.internet(address, end.sock.family)
        if not addresses.is_local(host):
            raise caller.Unreachable(f"udp:{addresses.show(host, port)}", errno.ENETUNREACH)
        return addresses.concrete(host), port

    def send(self, name: str, message: messages.Message) -> None:
        end, address = self.endpoints[name], message.address
        if not (target := self._destination(end, address) if address else end.peer):
            raise caller.failure(errno.EDESTADDRREQ)
        if code := end.sock.getsockopt(_SOCKET, _socket.SO_ERROR):
            raise caller.failure(code)
        end.bound = True
        if any(other.holds(*target) for other in self.endpoints.values()):
            end.twin.sendmsg([message.data], message.control, 0, addresses.pair(*target))
            return
        if target == end.peer:
            _bounce(end, *target)
        # A host's service gets the same answer as a closed port: the datagram seems to leave.
        raise caller.Unreachable(f"udp:{addresses.show(*target)}", 0)

    def _retire(self, name: str) -> None:
        end = self.endpoints.pop(name)
        end.sock.close()
        self._retired[name] = end.twin

    def _sweep(self) -> None:
        for name in self.endpoints.keys() - caller.held():
            self._retire(name)
        # A tool can keep a socket out of sight, as in a message. Its port stays taken until the kernel has freed it.
        for name in self._retired.keys() - procfs.udp_sockets():
            self._retired.pop(name).close()
        self._sweep_at = min(2 * self._count() + 32, _MOST_SOCKETS)

    def _count(self) -> int:
        return len(self.endpoints) + len(self._retired)

    def close(self) -> None:
        for name in list(self.endpoints):
            self._retire(name)
        while self._retired:
            self._retired.popitem()[1].close()


def _bounce(end: _Endpoint, host: bytes, port: int) -> None:
    """Have the kernel tell a connected socket that nobody is there, or a resolver would wait for its timeout."""
    nobody = ports.deaf_socket(end.sock.family, _socket.SOCK_DGRAM)
    try:
        nobody.bind(("", 0))
        closed = addresses.pair(host, nobody.getsockname()[1])
        end.sock.connect(closed)
        end.twin.sendto(b"", closed)
        end.sock.connect(addresses.pair(host, port))
    finally:
        nobody.close()
