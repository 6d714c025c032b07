"""The answer to each syscall that the filter hands to the warden. What is not named here is denied."""

from __future__ import annotations

import errno
import os

from jailbind.warden.broker import caller, metadata, redirects, targets
from jailbind.warden.broker.loopback import Loopback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from jailbind.kernel.seccomp import Notice
    from jailbind.protocol import Condition
    from jailbind.warden.sandbox import Sandbox
    from jailbind.warden.trace.tracer import Tracer

_SOCKET_CALLS = {
    "socket": Loopback.socket,
    "bind": Loopback.bind,
    "listen": Loopback.listen,
    "connect": Loopback.connect,
}
_MOST_PROGRAMS = 4096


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
    def __init__(self, sandbox: Sandbox, spares: set[int]) -> None:
        self._spares = spares
        self._sandbox = sandbox
        self._filter = sandbox.plan.filter
        self._denied: dict[str, int] = {}
        self._programs: dict[bytes, None] | None = {sandbox.plan.program: None}
        self._loopback: Loopback | None = None
        self._tracer: Tracer | None = None
        if sandbox.plan.trace is not None:
            from jailbind.warden.trace.tracer import Tracer

            self._tracer = Tracer(sandbox)

    def loopback(self) -> Loopback:
        self._loopback = self._loopback or Loopback(self._sandbox.private)
        return self._loopback

    def decide(self, notice: Notice) -> None:
        name = self._filter.names.get(notice.number)
        if name is None:
            notice.answer(errno.ENOSYS)  # Newer than our table: the runtime falls back, as on an old kernel.
            return
        try:
            # An observed call goes ahead only where the plain filter would have let it, by registers alone.
            granted = _meets(notice.args, self._filter.observed.get(name, ()))
            if not granted and name not in self._filter.brokered:
                raise caller.Denied
            if self._tracer:
                self._tracer.saw(notice, name)
            if granted:
                notice.proceed()
            else:
                self._act(notice, name)
        except caller.Denied:
            self._denied[name] = self._denied.get(name, 0) + 1
            if self._tracer:
                self._tracer.denied(notice, name)
            notice.answer(errno.EPERM)
        except OSError as error:
            notice.answer(error.errno or errno.EIO)

    def _act(self, notice: Notice, name: str) -> None:
        if name in metadata.CALLS:
            metadata.change(notice, name, self._sandbox.writable)
        elif name in redirects.PATHS:
            redirects.redirect(notice, name, self._sandbox)
        elif name in _SOCKET_CALLS:
            _SOCKET_CALLS[name](self.loopback(), notice)
        elif name in targets.CALLS:
            targets.aim(notice, name, self._spares)
        elif name in ("execve", "execveat"):
            self._note_program(notice, name)
            notice.proceed()  # Landlock decides what can be executed.
        elif name == "ioctl":
            redirects.open_terminal_peer(notice)
        else:
            raise caller.Denied

    def _note_program(self, notice: Notice, name: str) -> None:
        if self._programs is None:
            return
        try:
            path = caller.read_string(notice, 0 if name == "execve" else 1)
            if not path and name == "execveat":
                path = os.fsencode(caller.describe(notice, notice.int32(0)))
        except caller.Denied:
            self._programs = None  # A partial list would pass for a whole one.
            return
        self._programs[path] = None
        if len(self._programs) > _MOST_PROGRAMS:
            self._programs = None

    def observed(self) -> dict[str, Any]:
        """What has been observed so far. Without a listener, nothing was."""
        if not self._filter.listener:
            return {}
        return {
            "denied_syscalls": self._denied,
            "programs": self._programs and [os.fsdecode(path) for path in self._programs],
        }

    def close(self) -> dict[str, Any]:
        if seen := self.observed():
            seen["destinations"] = self._loopback.close() if self._loopback else []
            seen.update(self._tracer.close() if self._tracer else {})
        return seen
