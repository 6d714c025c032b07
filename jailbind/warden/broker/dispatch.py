"""The answer to each syscall that the filter hands to the warden. What is not named here is denied."""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING

from jailbind.kernel import rights
from jailbind.warden.broker import caller, files, metadata, paths, proc, redirects, targets
from jailbind.warden.broker.ruleset import Ruleset

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from jailbind.kernel.seccomp import Notice
    from jailbind.protocol import Condition, Job
    from jailbind.warden.broker.loopback import Loopback
    from jailbind.warden.broker.segments import Segments
    from jailbind.warden.broker.sockets import Sockets
    from jailbind.warden.broker.watches import Watches
    from jailbind.warden.proxy_link import ProxyLink
    from jailbind.warden.sandbox import Sandbox
    from jailbind.warden.trace.witness import Witness

# Each program makes some thirty opens of these as it starts. Every jail may read them, so there is nothing to serve.
_LIBC_DATA, _AS_LIBC_READS = (b"/usr/lib/locale/", b"/etc/ld.so.cache"), os.O_RDONLY | os.O_CLOEXEC


def _meets(args: tuple[int, ...], conditions: tuple[Condition, ...]) -> bool:
    # Plain loops: under `audit learn` this runs for every syscall.
    for condition in conditions:
        for at, mask, value in condition:
            if args[at] & mask != value:
                break
        else:
            return True
    return False


class Broker:
    """Each door is imported and made when a call first uses it. Most calls use none."""

    def __init__(self, sandbox: Sandbox, job: Job, spares: set[int], witness: Witness) -> None:
        self.left_in_tmp = 0
        self._spares = spares
        self._sandbox = sandbox
        self._job = job
        self._filter = sandbox.plan.filter
        self._ruleset = Ruleset(sandbox)
        self._files = files.Files(sandbox, self._ruleset, spares)
        self._witness = witness
        self._tracer = witness.tracer
        self._sockets: Sockets | None = None
        self._proxy: ProxyLink | None = None
        self._segments: Segments | None = None
        self._watches: Watches | None = None

    def decide(self, notice: Notice) -> None:
        name = self._filter.names.get(notice.number)
        if name is None:
            notice.answer(errno.ENOSYS)  # Newer than our table: the runtime falls back, as on an old kernel.
            return
        try:
            # An observed call goes ahead only where the plain filter would have let it, by registers alone.
            granted = name in self._filter.observed and _meets(notice.args, self._filter.observed[name])
            if not granted and name not in self._filter.brokered:
                raise caller.Denied
            if self._tracer:
                self._tracer.saw(notice, name)
            if name in paths.CALLS:
                self._path(notice, name, granted)
            elif granted:
                notice.proceed()
            elif name in _DOORS:
                _DOORS[name](self, notice, name)
            else:
                raise caller.Denied
        except caller.Denied:
            self._witness.denied(notice, name)
            notice.answer(errno.EPERM)
        except caller.Unreachable as refusal:
            self.loopback().ledger.add(refusal.destination, allowed=False)
            self._witness.denials.note(notice, "connection", refusal.destination)
            notice.answer(refusal.code, 0 if refusal.code else refusal.sent)
        except OSError as error:
            notice.answer(error.errno or errno.EIO)

    def _path(self, notice: Notice, name: str, granted: bool) -> None:
        flags = paths.flags_of(notice, name)
        if name in ("open", "openat"):
            files.check_open(flags, self._sandbox)
        elif name == "truncate" and not self._sandbox.plan.landlock[0] & rights.TRUNCATE:
            self._metadata(notice, name)
            return
        try:
            named = paths.named(notice, name)
        except caller.Denied:
            self._witness.missed_paths(notice)
        except OSError:
            pass  # The kernel will say what is wrong with it.
        else:
            if flags == _AS_LIBC_READS and named[0].startswith(_LIBC_DATA) and not self._tracer:
                notice.proceed()
                return
            if not granted and self._files.serve(notice, name, flags, named):
                return
            self._witness.tried(notice, name, flags, named)
            if not granted and name in ("open", "openat") and self._files.open_empty(notice, flags, *named):
                return
        notice.proceed()  # Landlock decides.

    def _metadata(self, notice: Notice, name: str) -> None:
        metadata.change(notice, name, self._files.may_change)

    def _aim(self, notice: Notice, name: str) -> None:
        targets.aim(notice, name, self._spares)

    def _exec(self, notice: Notice, name: str) -> None:
        try:
            path = caller.read_string(notice, 0 if name == "execve" else 1)
        except caller.Denied:
            path = None
        if path and name == "execve" and not self._files.prepare_exec(notice, path):
            self._witness.denials.path(notice, path, "execute")
        self._witness.executes(notice, name, path)
        caller.forget_memories()
        notice.proceed()  # Landlock decides what can be executed.

    def _prctl(self, notice: Notice, name: str) -> None:
        proc.give_auxiliary_vector(notice)

    def _ioctl(self, notice: Notice, name: str) -> None:
        request = notice.args[1] & 0xFFFFFFFF
        if request == redirects.TIOCGPTPEER:
            redirects.open_terminal_peer(notice)
            return
        from jailbind.warden.broker import interfaces

        if request not in interfaces.REQUESTS:
            raise caller.Denied
        interfaces.describe(notice)

    def _network(self) -> Sockets:
        if not self._sockets:
            from jailbind.warden.broker.loopback import Loopback
            from jailbind.warden.broker.sockets import Sockets

            loopback = Loopback(self._files.is_private, self._sandbox.plan.ports, self._job.serves, self._job.uses)
            self._sockets = Sockets(loopback, self._files)
        return self._sockets

    def loopback(self) -> Loopback:
        return self._network().loopback

    def attach_proxy(self, link: int, port: int, cookie: bytes) -> ProxyLink:
        from jailbind.warden.proxy_link import ProxyLink

        self.loopback().admit_proxy(port, cookie)
        self._proxy = ProxyLink(link, self.loopback())
        return self._proxy

    def _socket(self, notice: Notice, name: str) -> None:
        self._network().act(notice, name)

    def _segment(self, notice: Notice, name: str) -> None:
        from jailbind.warden.broker.segments import Segments

        self._segments = self._segments or Segments(self._sandbox.plan.limits["memory_mb"])
        getattr(self._segments, name)(notice)

    def _watch(self, notice: Notice, name: str) -> None:
        from jailbind.warden.broker.watches import Unwatchable, Watches

        self._watches = self._watches or Watches(self._ruleset, self._files)
        if name != "inotify_add_watch":
            self._watches.create(notice, notice.int32(0) if name == "inotify_init1" else 0)
            return
        try:
            self._watches.add(notice)
        except Unwatchable as refusal:
            self._witness.denials.path(notice, refusal.args[0], "watch")
            notice.answer(errno.EACCES)

    def observed(self, failed: bool = True, ended: bool = False) -> dict[str, Any]:
        """What has been observed so far. Without a listener, nothing was."""
        if not self._filter.listener:
            return {}
        if self._proxy:
            self._proxy.hear()
        loopback = self._sockets and self._sockets.loopback
        return {
            "destinations": loopback.ledger.entries() if loopback else [],
            "listening": loopback.doors if loopback else [],
            **self._witness.observed(failed, ended),
        }

    def close(self, failed: bool) -> dict[str, Any]:
        for door in (self._proxy, self._sockets, self._segments, self._watches):
            if door:
                door.close()
        self._proxy = None
        caller.forget_memories()
        self.left_in_tmp = self._files.close()
        return self.observed(failed, ended=True)


_DOORS: dict[str, Callable[[Broker, Notice, str], None]] = {
    **dict.fromkeys(metadata.CALLS, Broker._metadata),
    **dict.fromkeys(targets.CALLS, Broker._aim),
    **dict.fromkeys(("execve", "execveat"), Broker._exec),
    "ioctl": Broker._ioctl,
    "prctl": Broker._prctl,
    **dict.fromkeys(("socket", "bind", "listen", "connect", "setsockopt", "getsockname"), Broker._socket),
    **dict.fromkeys(("write", "writev", "sendto", "sendmsg", "sendmmsg", "recvfrom", "recvmsg"), Broker._socket),
    **dict.fromkeys(("shmget", "shmat", "shmctl"), Broker._segment),
    **dict.fromkeys(("inotify_init", "inotify_init1", "inotify_add_watch"), Broker._watch),
}
