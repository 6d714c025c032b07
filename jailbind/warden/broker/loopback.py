"""A call's private loopback: it can connect only where one of its own sockets listens.

The warden makes each socket and keeps a copy until it listens or connects. Both happen on that copy, with a
copy of the address, so the tool can swap neither after the check.
"""

from __future__ import annotations

import _socket
import _thread
import errno
import os

from jailbind.kernel import procfs, sockdiag
from jailbind.kernel.libc import AT_FDCWD, checked, libc
from jailbind.warden.broker import addresses, caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from jailbind.kernel.seccomp import Notice
    from jailbind.proxy.server import Proxy

_FLAGS = _socket.SOCK_NONBLOCK | _socket.SOCK_CLOEXEC
_KINDS = {
    _socket.AF_INET: ((_socket.SOCK_STREAM, 0), (_socket.SOCK_STREAM, _socket.IPPROTO_TCP)),
    _socket.AF_INET6: ((_socket.SOCK_STREAM, 0), (_socket.SOCK_STREAM, _socket.IPPROTO_TCP)),
    # No datagrams: they carry an address in each message, where no filter can see it.
    _socket.AF_UNIX: ((_socket.SOCK_STREAM, 0), (_socket.SOCK_SEQPACKET, 0)),
}
_IPPROTO_MPTCP = 262
_MOST_CONNECTING = 256
_MOST_RECORDED = 256


def _name(sock: _socket.socket) -> str:
    return f"socket:[{os.fstat(sock.fileno()).st_ino}]"


def _held() -> set[str]:
    return {name for pid in procfs.descendants(os.getpid()) for name in procfs.descriptors(pid).values()}


class Loopback:
    def __init__(self, private: list[bytes]) -> None:
        self._private = private
        self._fresh: dict[str, _socket.socket] = {}
        self._connecting: set[_socket.socket] = set()
        self._listening: set[str] = set()
        self._cookies: set[bytes] = set()
        self._abstract: dict[bytes, str] = {}
        self._refused: dict[str, int] = {}
        self._sweep_at = 64
        self._proxy: Proxy | None = None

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
        self._fresh[_name(sock)] = sock

    def bind(self, notice: Notice) -> None:
        """Binding reaches nobody. But our copy of a socket that the tool has closed would keep its address."""
        if any(addresses.is_bound(sock.getsockname()) for sock in list(self._fresh.values())):
            self._sweep()
        notice.proceed()

    def listen(self, notice: Notice) -> None:
        name = caller.describe(notice, notice.int32(0))
        if name not in self._listening:
            if not (sock := self._fresh.get(name)):
                raise caller.failure(errno.EINVAL)
            if sock.family != _socket.AF_UNIX:
                self._check_alone(sock)
                self._cookies.add(sockdiag.cookie(sock))
            checked(libc.listen(sock.fileno(), notice.int32(1)))
            if isinstance(address := sock.getsockname(), bytes):
                self._abstract[address] = name
            self._listening.add(name)
            self._fresh.pop(name).close()
        notice.answer()

    def _check_alone(self, sock: _socket.socket) -> None:
        """With SO_REUSEPORT a tool could join a host service's port, and take its connections."""
        if not addresses.is_bound(sock.getsockname()):
            sock.bind(("", 0))
        host, port = sock.getsockname()[:2]
        if not self._cookies.issuperset(_listening_at(_socket.inet_pton(sock.family, host), port)):
            raise caller.failure(errno.EADDRINUSE)

    def owns(self, host: bytes, port: int) -> bool:
        """Whether this packed address and port lead to a listener of this call, and to no other."""
        found = _listening_at(host, port) if port and addresses.is_local(host) else []
        return bool(found) and self._cookies.issuperset(found)

    def connect(self, notice: Notice) -> None:
        name = caller.describe(notice, notice.int32(0))
        if not (sock := self._fresh.get(name)):
            raise caller.failure(errno.EISCONN if name.startswith("socket:") else errno.ENOTSOCK)
        if not 2 <= notice.int32(2) <= 128:
            raise caller.failure(errno.EINVAL)
        if len(self._connecting) >= _MOST_CONNECTING:
            raise caller.failure(errno.EAGAIN)
        address, handle = caller.read_bytes(notice, 1, notice.int32(2)), None
        if sock.family != _socket.AF_UNIX:
            self._check_tcp(*addresses.internet(address, sock.family))
        elif (path := addresses.unix(address))[:1] == b"\0":
            if self._abstract.get(path) not in _held():
                raise self._refuse(f"unix:@{os.fsdecode(path[1:])}", errno.ECONNREFUSED)
        else:
            handle = self._open_unix(notice, path)
            address = address[:2] + caller.alias(handle)
        del self._fresh[name]
        self._connecting.add(sock)
        # On a thread, because the tool decides whether its socket blocks, and can fill its own backlog.
        _thread.start_new_thread(self._finish_connect, (notice, name, sock, address, handle))

    def _check_tcp(self, host: bytes, port: int) -> None:
        if not self.owns(host, port):
            # A host's service gets the same answer as a closed port.
            code = errno.ECONNREFUSED if addresses.is_local(host) else errno.ENETUNREACH
            raise self._refuse(addresses.show(host, port), code)

    def _open_unix(self, notice: Notice, path: bytes) -> int:
        handle = caller.open_path(notice, AT_FDCWD, path)
        if not caller.lies_in(handle, self._private):
            os.close(handle)
            raise self._refuse(f"unix:{os.fsdecode(path)}", errno.EACCES)
        return handle

    def _finish_connect(
        self, notice: Notice, name: str, sock: _socket.socket, address: bytes, handle: int | None
    ) -> None:
        code = 0
        try:
            checked(libc.connect(sock.fileno(), address, len(address)))
        except OSError as error:
            code = error.errno or errno.EIO
        if handle is not None:
            os.close(handle)
        self._connecting.discard(sock)
        if code in (0, errno.EINPROGRESS):
            sock.close()
        else:
            self._fresh[name] = sock
        try:
            notice.answer(code)
        except OSError:
            pass

    def _refuse(self, destination: str, code: int) -> OSError:
        if destination not in self._refused and len(self._refused) >= _MOST_RECORDED:
            destination = "(others)"
        self._refused[destination] = self._refused.get(destination, 0) + 1
        return caller.failure(code)

    def _sweep(self) -> None:
        for name in set(self._fresh) - _held():
            self._fresh.pop(name).close()
        self._sweep_at = 2 * len(self._fresh) + 64

    def start_proxy(self, hosts: tuple[str, ...]) -> str:
        """Start the call's egress proxy, and return its URL."""
        from jailbind.proxy.server import Proxy

        self._proxy = Proxy(hosts, self.owns)
        self._cookies.add(sockdiag.cookie(self._proxy.listener))
        return self._proxy.url

    def close(self) -> list[dict[str, Any]]:
        """Drop every socket, and return the destinations for the receipt."""
        for sock in list(self._connecting):
            try:
                sock.shutdown(_socket.SHUT_RDWR)
            except OSError:
                pass
        while self._fresh:
            self._fresh.popitem()[1].close()
        proxied = self._proxy.close() if self._proxy else []
        for entry in proxied:
            entry["count"] += 0 if entry["allowed"] else self._refused.pop(entry["address"], 0)
        refused = [
            {"address": address, "allowed": False, "count": count, "sent": None, "received": None}
            for address, count in self._refused.items()
        ]
        return refused + proxied


def _listening_at(host: bytes, port: int) -> list[bytes]:
    return [cookie for bound, cookie in sockdiag.listeners(port) if addresses.overlap(host, bound)]
