"""A call's streams. It connects only to its own listeners, to the services that it uses, and to listed ports.

The warden makes each socket and keeps a copy until it listens or connects. Both happen on that copy, with a
copy of the address, so the tool can swap neither after the check.
"""

from __future__ import annotations

import _socket
import _thread
import errno
import os
import select
from typing import TYPE_CHECKING

from jailbind.kernel import sockdiag
from jailbind.kernel.libc import AT_FDCWD, checked, libc
from jailbind.warden.broker import addresses, caller, ports
from jailbind.warden.broker.ledger import Ledger

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from jailbind.kernel.seccomp import Notice
    from jailbind.protocol import Door

_FLAGS = _socket.SOCK_NONBLOCK | _socket.SOCK_CLOEXEC
_KINDS = {
    _socket.AF_INET: ((_socket.SOCK_STREAM, 0), (_socket.SOCK_STREAM, _socket.IPPROTO_TCP)),
    _socket.AF_INET6: ((_socket.SOCK_STREAM, 0), (_socket.SOCK_STREAM, _socket.IPPROTO_TCP)),
    # No datagrams: they carry an address in each message, where no filter can see it.
    _socket.AF_UNIX: ((_socket.SOCK_STREAM, 0), (_socket.SOCK_SEQPACKET, 0)),
}
_IPPROTO_MPTCP = 262
_TCP_FASTOPEN_CONNECT = 30
_MOST_CONNECTING = 1024
_MOST_DOORS = 64
# Closed listeners are forgotten only rarely: one that is on its way to another process looks closed too.
_MOST_CLOSED = 4096


class Loopback:
    def __init__(
        self, is_private: Callable[[int], bool], host_ports: Sequence[int], serves: int | None, uses: Sequence[Door]
    ) -> None:
        self.ledger = Ledger()
        # Where this call, if it is a service, listens in place of its port.
        self.doors: list[Door] = []
        self._is_private = is_private
        self._host_ports = host_ports
        self._serves = serves
        self._uses = uses
        # Sockets go by what /proc calls them. These are the warden's copies of those that neither listen nor connect.
        self._fresh: dict[str, _socket.socket] = {}
        # A service's sockets that were bound to a free port in place of its own.
        self._moved: set[str] = set()
        self._connecting: set[_socket.socket] = set()
        # The cookie of each listener.
        self._listening: dict[str, bytes] = {}
        # The port of each TCP listener that the call has had, by its cookie.
        self._listeners: dict[bytes, int] = {}
        self._reservations: set[bytes] = set()
        # The Unix listeners, by type and abstract name, and by their files' inodes. Each type has names of its own.
        self._abstract: dict[tuple[int, bytes], str] = {}
        self._files: dict[int, str] = {}
        self._sweep_at, self._forget_at = 64, _MOST_CLOSED
        self._proxy_port = 0
        self._dialled: set[int] = set()

    def socket(self, notice: Notice) -> None:
        family, kind, protocol = notice.int32(0), notice.int32(1), notice.int32(2)
        if protocol == _IPPROTO_MPTCP:
            raise caller.failure(errno.EPROTONOSUPPORT)  # Go tries this first, and falls back to TCP.
        if (kind & ~_FLAGS, protocol) not in _KINDS.get(family, ()):
            raise caller.Denied
        if len(self._fresh) >= self._sweep_at:
            self._sweep()
        sock = _socket.socket(family, kind, protocol)
        try:
            if family != _socket.AF_UNIX:
                # Undoing this needs a capability, so even a listener on 0.0.0.0 hears only this host.
                sock.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
            notice.answer_with(sock.fileno(), kind)
        except OSError:
            sock.close()
            raise
        self._fresh[caller.name_of(sock.fileno())] = sock

    def fresh(self, name: str) -> _socket.socket | None:
        """The warden's copy of a socket that neither listens nor is connected."""
        return self._fresh.get(name)

    def bind(self, notice: Notice, name: str) -> None:
        """Binding reaches nobody. But our copy of a socket that the tool has closed would keep its address."""
        if any(addresses.is_bound(sock.getsockname()) for sock in list(self._fresh.values())):
            self._sweep()
        if self._serves and (sock := self._fresh.get(name)) and sock.family != _socket.AF_UNIX:
            host, port = addresses.internet(addresses.read(notice, *notice.args[1:3]), sock.family)
            if port == self._serves:
                # Any free port will do, so the service clashes with no listener of the host's or of another binder.
                sock.bind(addresses.pair(host, 0))
                self._moved.add(name)
                notice.answer()
                return
        notice.proceed()

    def listen(self, notice: Notice, name: str) -> None:
        if name not in self._listening:
            if not (sock := self._fresh.get(name)):
                raise caller.failure(errno.EINVAL)
            if sock.family != _socket.AF_UNIX:
                self._check_alone(sock)
            checked(libc.listen(sock.fileno(), notice.int32(1)))
            self._note_listener(name, sock)
            self._fresh.pop(name).close()
        notice.answer()

    def _note_listener(self, name: str, sock: _socket.socket) -> None:
        if len(self._listening) >= self._forget_at:
            self._forget_closed_listeners()
        address, cookie = sock.getsockname(), sockdiag.cookie(sock)
        self._listening[name] = cookie
        if isinstance(address, bytes):
            self._abstract[sock.type, address] = name
        elif isinstance(address, str):
            self._files[sockdiag.file_of(name)] = name
        else:
            self._listeners[cookie] = address[1]
            if self._serves and name in self._moved:
                self.doors = [(self._serves, *addresses.of_socket(sock), cookie), *self.doors][:_MOST_DOORS]

    def _check_alone(self, sock: _socket.socket) -> None:
        """With SO_REUSEPORT a tool could join a host service's port, and take its connections."""
        if not addresses.is_bound(sock.getsockname()):
            sock.bind(("", 0))
        ours = self._reservations.union(self._listeners)
        if not ours.issuperset(ports.listening_at(*addresses.of_socket(sock), reservations=True)):
            raise caller.failure(errno.EADDRINUSE)

    def _owns(self, host: bytes, port: int) -> bool:
        """Whether this packed address and port lead to a listener of this call, and to no other."""
        found = ports.listening_at(host, port) if port and addresses.is_local(host) else set()
        return bool(found) and found <= self._listeners.keys()

    def connect(self, notice: Notice, name: str) -> None:
        if not (sock := self._fresh.get(name)):
            raise caller.failure(errno.EISCONN if name.startswith("socket:") else errno.ENOTSOCK)
        if len(self._connecting) >= _MOST_CONNECTING:
            raise caller.failure(errno.EAGAIN)
        address, handle, reservation = addresses.read(notice, *notice.args[1:3]), None, None
        if sock.family != _socket.AF_UNIX:
            address, reservation = self._route(*addresses.internet(address, sock.family))
            _connect_at_once(sock)
            if self._proxy_port and addresses.internet(address, sock.family)[1] == self._proxy_port:
                # The proxy then knows the call by its port, and the JVM need not send a password.
                if not addresses.is_bound(sock.getsockname()):
                    sock.bind(("", 0))
                self._dialled.add(sock.getsockname()[1])
        elif (path := addresses.unix(address))[:1] == b"\0":
            if self._abstract.get((sock.type, path)) not in caller.held():
                raise caller.Unreachable(f"unix:@{os.fsdecode(path[1:])}", errno.ECONNREFUSED)
        else:
            handle = self._open_unix(notice, path)
            address = address[:2] + caller.alias(handle)
        del self._fresh[name]
        self._connecting.add(sock)
        # On a thread, because the tool decides whether its socket blocks, and can fill its own backlog.
        _thread.start_new_thread(self._finish_connect, (notice, name, sock, address, handle, reservation))

    def _route(self, asked: bytes, port: int) -> tuple[bytes, _socket.socket | None]:
        """Where a TCP connection goes, and what keeps that port from changing hands meanwhile."""
        shown, host = addresses.show(asked, port), addresses.concrete(asked)
        if not addresses.is_local(host):
            raise caller.Unreachable(shown, errno.ENETUNREACH)
        # Asked first, since a reservation would get in the way of a host's service that is just starting.
        if port in self._listeners.values() and (reservation := self._reserve(host, port, None)):
            return addresses.packed(host, port), reservation
        for doors in (self.doors, self._uses):
            # One of the same family comes first: a listener on :: may not take IPv4.
            for number, bound, real, cookie in sorted(doors, key=lambda d: len(d[1]) != len(addresses.plain(host))):
                if number == port and addresses.overlap(host, bound) and (held := self._reserve(host, real, cookie)):
                    if doors is self._uses:
                        self.ledger.add(shown, allowed=True)
                    return addresses.packed(host, real), held
        # A service that has died is not replaced by whatever the host has on its port.
        if port in self._host_ports and not any(door[0] == port for door in self._uses):
            self.ledger.add(shown, allowed=True)
            return addresses.packed(host, port), None
        # A host's service gets the same answer as a closed port.
        raise caller.Unreachable(shown, errno.ECONNREFUSED)

    def _reserve(self, host: bytes, port: int, cookie: bytes | None) -> _socket.socket | None:
        """Reserve the port, if it then leads to this listener alone, or else to the call's own."""
        try:
            reservation = ports.reserve(host, port)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return None
            raise
        if ports.listening_at(host, port) == {cookie} if cookie else self._owns(host, port):
            self._reservations.add(sockdiag.cookie(reservation))
            return reservation
        reservation.close()
        return None

    def _open_unix(self, notice: Notice, path: bytes) -> int:
        handle = caller.open_path(notice, AT_FDCWD, path)
        if (is_private := self._is_private(handle)) and self._listens_at(handle):
            return handle
        os.close(handle)
        raise caller.Unreachable(f"unix:{os.fsdecode(path)}", errno.ECONNREFUSED if is_private else errno.EACCES)

    def _listens_at(self, handle: int) -> bool:
        """A host's socket can get into a private place: from a write grant, or by being bound in a folder in /tmp."""
        inode = os.fstat(handle).st_ino & 0xFFFFFFFF
        # Asked again, since the inode may have passed on once its listener was closed.
        return (inode in self._files and sockdiag.file_of(self._files[inode]) == inode) or not sockdiag.knows_unix()

    def _finish_connect(
        self,
        notice: Notice,
        name: str,
        sock: _socket.socket,
        address: bytes,
        handle: int | None,
        reservation: _socket.socket | None,
    ) -> None:
        code = 0
        try:
            checked(libc.connect(sock.fileno(), address, len(address)))
        except OSError as error:
            code = error.errno or errno.EIO
        if handle is not None:
            os.close(handle)
        if pending := bool(reservation) and sockdiag.is_connecting(sock):
            caller.answer_late(notice, code)
            _wait_for_handshake(sock)
        if reservation:
            cookie = sockdiag.cookie(reservation)
            reservation.close()
            self._reservations.discard(cookie)
        self._connecting.discard(sock)
        if pending or code in (0, errno.EINPROGRESS):
            sock.close()
        else:
            self._fresh[name] = sock
        if not pending:
            caller.answer_late(notice, code)

    def _sweep(self) -> None:
        for name in set(self._fresh) - caller.held():
            self._fresh.pop(name).close()
        self._moved.intersection_update(self._fresh)
        self._sweep_at = 2 * len(self._fresh) + 64

    def _forget_closed_listeners(self) -> None:
        for name in self._listening.keys() - caller.held():
            self._listeners.pop(self._listening.pop(name), None)
        self._abstract = {key: name for key, name in self._abstract.items() if name in self._listening}
        self._files = {key: name for key, name in self._files.items() if name in self._listening}
        self._forget_at = len(self._listening) + _MOST_CLOSED

    def admit_proxy(self, port: int, cookie: bytes) -> None:
        self._listeners[cookie] = self._proxy_port = port

    def dialled_proxy(self, port: int) -> bool:
        """Whether the connection that the proxy has accepted from this port is the call's. It says so once."""
        found = port in self._dialled
        self._dialled.discard(port)
        return found

    def real_port(self, host: bytes, port: int) -> int:
        """For the proxy: where a connection of the call's own would lead, or 0 if it would be refused."""
        if not addresses.is_local(host):
            return 0
        if self._owns(host, port):
            return port
        doors = [door for door in (*self.doors, *self._uses) if door[0] == port]
        for _, _, real, cookie in doors:
            if ports.listening_at(host, real) == {cookie}:
                return real
        return port if port in self._host_ports and not doors and ports.listening_at(host, port) else 0

    def close(self) -> None:
        for sock in list(self._connecting):
            try:
                sock.shutdown(_socket.SHUT_RDWR)
            except OSError:
                pass
        while self._fresh:
            self._fresh.popitem()[1].close()


def _connect_at_once(sock: _socket.socket) -> None:
    """Fast Open would wait for the first write, and the port would have to stay reserved until then."""
    try:
        sock.setsockopt(_socket.IPPROTO_TCP, _TCP_FASTOPEN_CONNECT, 0)
    except OSError:
        pass  # The host has it switched off.


def _wait_for_handshake(sock: _socket.socket) -> None:
    poller = select.poll()
    poller.register(sock, select.POLLOUT)
    while poller.poll() and sockdiag.is_connecting(sock):
        select.poll().poll(10)  # A tool can make the socket look ready before it is.
