"""What the jail refused in an ordinary run, in the order in which each last happened. It decides nothing.

Landlock does not say what it denies, so each path is judged against the rules. That costs more than the open did,
and is put off until a call has failed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from jailbind.kernel import procfs

if TYPE_CHECKING:
    from typing import Any

    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.broker.ruleset import Ruleset
    from jailbind.warden.sandbox import Sandbox

    # A process's name and id.
    Process = tuple[str, int]
    # Kind, what, access and the process's name; then its id and a count.
    Rows = dict[tuple[str, str, str | None, str], tuple[int, int]]

_MOST_UNJUDGED, _MOST_THREADS = 8192, 4096
# For each kind, so that a flood of one cannot push out the others.
_MOST_ROWS = {"path": 32, "syscall": 16, "connection": 16, "absent": 16}
_LONGEST = 512
# The process profile has the sanitizers look for this file as they start, having turned their leak check off.
_LEAK_CHECK = (b"/proc/self/leak-check-is-off",)


class Denials:
    def __init__(self, sandbox: Sandbox, ruleset: Ruleset) -> None:
        self._sandbox = sandbox
        self._ruleset = ruleset
        self._threads: dict[int, Process] = {}
        # Counts, keyed by a process and either a row's start or a call's name, flags and paths.
        self._events: dict[tuple[Process, str, Any, Any], int] = {}
        self._rows: Rows = {}
        self._unchecked: Process | None = None

    def _process(self, tid: int) -> Process:
        if len(self._threads) >= _MOST_THREADS:
            self._threads.clear()
        pid = procfs.process_of(tid)
        self._threads[tid] = process = procfs.name(pid) or "(gone)", pid
        return process

    def forget(self, tid: int) -> None:
        """Call it at an exec, after which the process has another name."""
        self._threads.pop(tid, None)

    def tried(self, notice: Notice, name: str, flags: Any, named: Any) -> None:
        """A call on paths, which is left to Landlock."""
        events = self._events
        key = self._threads.get(notice.tid) or self._process(notice.tid), name, flags, named
        events[key] = events.pop(key, 0) + 1
        if named == _LEAK_CHECK:
            self._unchecked = key[0]
        if len(events) >= _MOST_UNJUDGED:
            self._judge()

    def note(self, notice: Notice, kind: str, what: str, access: str | None = None) -> None:
        self.tried(notice, kind, what, access)

    def path(self, notice: Notice, path: bytes, access: str) -> None:
        from jailbind.warden.trace import describing

        self.note(notice, "path", describing.shown(path, self._sandbox), access)

    def syscall(self, notice: Notice, name: str) -> None:
        from jailbind.warden.trace import describing

        detail = describing.registers(notice, name) or describing.target(notice, name, self._sandbox)
        self.note(notice, "syscall", name, detail or None)

    def _verdicts(self, name: str, flags: int, named: tuple[bytes, ...]) -> list[tuple[str, str, str | None]]:
        from jailbind.warden.trace import describing, needs

        plan = self._sandbox.plan
        found: list[tuple[str, str, str | None]] = []
        for path, need in needs.of_call(name, flags, named):
            if need is needs.ABSENT:
                if path.startswith((plan.copy or plan.cwd) + b"/"):
                    found.append(("absent", describing.shown(path, self._sandbox), None))
            elif needs.is_denied(self._ruleset, path, need):
                found.append(("path", describing.shown(path, self._sandbox), need[0]))
        return found

    def _judge(self) -> None:
        rows = self._rows
        for ((process, pid), name, first, second), count in self._events.items():
            found = [(name, first, second)] if name in _MOST_ROWS else self._verdicts(name, first, second)
            for kind, what, access in found:
                key = kind, what[:_LONGEST], access and access[:_LONGEST], process
                rows[key] = pid, rows.pop(key, (0, 0))[1] + count
        self._events.clear()
        for kind, most in _MOST_ROWS.items():
            for key in [key for key in rows if key[0] == kind][:-most]:
                del rows[key]

    def rows(self, failed: bool) -> list[dict[str, Any]] | None:
        """For a call that succeeded, only the checks that it ran without."""
        rows: Rows = {}
        if self._unchecked:
            rows["check", "leak check", None, self._unchecked[0]] = self._unchecked[1], 1
        if failed:
            self._judge()
            rows |= self._rows
        fields = ("kind", "what", "access", "process", "pid", "count")
        listed = [dict(zip(fields, (*key, *value), strict=True)) for key, value in rows.items()]
        return listed if listed or failed else None
