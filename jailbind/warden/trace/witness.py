"""All that is recorded of a call's brokered syscalls. The broker tells it what happened, and asks it nothing."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from jailbind.warden.broker import caller, paths
from jailbind.warden.broker.ruleset import Ruleset
from jailbind.warden.trace.denials import Denials

if TYPE_CHECKING:
    from typing import Any

    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.sandbox import Sandbox
    from jailbind.warden.trace.tracer import Tracer

_MOST_PROGRAMS = 4096


class Witness:
    def __init__(self, sandbox: Sandbox) -> None:
        ruleset = Ruleset(sandbox)
        self.denials = Denials(sandbox, ruleset)
        self.tracer: Tracer | None = None
        self._counts: dict[str, int] = {}
        # None once one was missed: a partial list would pass for a whole one.
        self._programs: dict[bytes, None] | None = {sandbox.plan.program: None}
        if sandbox.plan.trace is not None:
            from jailbind.warden.trace.tracer import Tracer

            self.tracer = Tracer(sandbox, ruleset)

    def denied(self, notice: Notice, name: str) -> None:
        self._counts[name] = self._counts.get(name, 0) + 1
        self.denials.syscall(notice, name)
        if self.tracer:
            self.tracer.denied(notice, name)

    def tried(self, notice: Notice, name: str, flags: int, named: tuple[bytes, ...]) -> None:
        """A call on paths, which is left to Landlock."""
        self.denials.tried(notice, name, flags, named)
        if self.tracer:
            self.tracer.tried(notice, name, flags, named)

    def missed_paths(self, notice: Notice) -> None:
        if self.tracer:
            self.tracer.lost(notice, "paths")

    def executes(self, notice: Notice, name: str, path: bytes | None) -> None:
        """`path` is as the tool gave it, or None if it could not be read."""
        if path is None or self._programs is None or len(self._programs) >= _MOST_PROGRAMS:
            self._programs = None
        elif path or name == "execve":
            self._programs[path] = None
        else:
            self._programs[os.fsencode(caller.describe(notice, notice.int32(0)))] = None
        if path and name == "execve":
            self.denials.tried(notice, name, 0, (paths.absolute(notice, path),))
        self.denials.forget(notice.tid)

    def observed(self, failed: bool, ended: bool) -> dict[str, Any]:
        return {
            "denied_syscalls": self._counts,
            "programs": self._programs and [os.fsdecode(path) for path in self._programs],
            "denials": self.denials.rows(failed),
            **(self.tracer.close() if self.tracer and ended else {}),
        }
