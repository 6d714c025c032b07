"""Which of a call's three kinds of socket a syscall is about: streams, datagrams, or the list of interfaces."""

from __future__ import annotations

import _socket
import functools
from typing import TYPE_CHECKING

from jailbind.warden.broker import addresses, caller, messages, paths
from jailbind.warden.broker.datagrams import Datagrams
from jailbind.warden.broker.interfaces import Netlink

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.broker.files import Files
    from jailbind.warden.broker.loopback import Loopback

_INTERNET = (_socket.AF_INET, _socket.AF_INET6)
_ONLY_6 = _socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY
# To join a multicast group the kernel sends its address out on a real device. The last is UDP_ENCAP.
_REFUSED_OPTIONS = {(0, 35), (0, 39), (0, 42), (0, 46), (41, 20), (41, 27), (41, 42), (41, 46), (17, 100)}


class Sockets:
    def __init__(self, loopback: Loopback, files: Files) -> None:
        self._files = files
        self.loopback = loopback
        self._datagrams = Datagrams()
        self._netlink = Netlink()

    def act(self, notice: Notice, call: str) -> None:
        if call == "socket":
            self._make(notice)
            return
        messages.check_flags(notice, call)
        if call == "setsockopt" and (notice.int32(1), notice.int32(2)) in _REFUSED_OPTIONS:
            raise caller.Denied
        try:
            name = caller.describe(notice, notice.int32(0))
        except PermissionError:
            name = ""  # A process that is not dumpable can still write to its files.
        if name in self._datagrams.endpoints:
            self._on_datagrams(notice, call, name)
        elif name in self._netlink.pairs:
            self._on_netlink(notice, call, name)
        elif call == "bind" and self._bind_in_tmp(notice, name):
            pass
        elif call in ("bind", "listen", "connect"):
            getattr(self.loopback, call)(notice, name)
        else:
            # Safe whatever the descriptor names by now: a tool holds no socket that can choose where it sends.
            notice.proceed()

    def _make(self, notice: Notice) -> None:
        family, kind, protocol = notice.int32(0), notice.int32(1) & 0xF, notice.int32(2)
        if family in _INTERNET and kind == _socket.SOCK_DGRAM and protocol in (0, _socket.IPPROTO_UDP):
            self._datagrams.socket(notice)
        elif family == _socket.AF_NETLINK and protocol == _socket.NETLINK_ROUTE:
            self._netlink.socket(notice)
        else:
            self.loopback.socket(notice)

    def _bind_in_tmp(self, notice: Notice, name: str) -> bool:
        if not (sock := self.loopback.fresh(name)) or sock.family != _socket.AF_UNIX:
            return False
        path = addresses.unix(addresses.read(notice, *notice.args[1:3]))
        return path[:1] != b"\0" and self._files.bind(notice, sock, paths.absolute(notice, path))

    def _on_datagrams(self, notice: Notice, call: str, name: str) -> None:
        if call in messages.SENDS:
            messages.send(notice, call, functools.partial(self._datagrams.send, name))
        elif call in ("bind", "connect"):
            getattr(self._datagrams, call)(notice, name)
        elif call == "listen":
            self.loopback.listen(notice, name)  # It knows no such stream, and says so.
        elif call == "setsockopt" and (notice.int32(1), notice.int32(2)) == _ONLY_6:
            self._datagrams.set_only_6(notice, name)
        else:
            notice.proceed()

    def _on_netlink(self, notice: Notice, call: str, name: str) -> None:
        if call in messages.SENDS:
            messages.send(notice, call, functools.partial(self._netlink.send, name))
        elif call in ("getsockname", "recvfrom", "recvmsg"):
            getattr(self._netlink, call)(notice, name)
        else:
            notice.answer()

    def close(self) -> None:
        self._datagrams.close()
        self._netlink.close()
        self.loopback.close()
