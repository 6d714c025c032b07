"""Records what a traced call does. It decides nothing, raises nothing, and keeps a bounded amount.

Options: "denied-paths" judges each path against the Landlock rules, and "paths" also lists those allowed.
"counts" says that every granted syscall is traced, so that one which is not counted was not made.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from jailbind.kernel import procfs
from jailbind.warden.broker import leftovers
from jailbind.warden.trace import describing, needs

if TYPE_CHECKING:
    from typing import Any

    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.broker.ruleset import Ruleset
    from jailbind.warden.sandbox import Sandbox
    from jailbind.warden.trace.needs import Need

_MOST_THREADS = 4096
_MOST_NAMES = 256
_MOST_REMEMBERED = 2048
# For each list in the record: the characters that it may hold, with a fixed charge for each entry.
_ROOM, _ENTRY = 1 << 18, 32
_EXECS = ("execve", "execveat")


class _Tally:
    """Counts rows of text, as long as there is room for them."""

    def __init__(self) -> None:
        self.rows: dict[tuple[str, ...], int] = {}
        self.full = False
        self._room = _ROOM

    def add(self, *row: str) -> None:
        if row not in self.rows:
            size = sum(map(len, row)) + _ENTRY
            if size > self._room:
                self.full = True
                return
            self._room -= size
        self.rows[row] = self.rows.get(row, 0) + 1


class Tracer:
    def __init__(self, sandbox: Sandbox, ruleset: Ruleset) -> None:
        plan = sandbox.plan
        self._sandbox = sandbox
        self._options = plan.trace or frozenset()
        self._judges_paths = not self._options.isdisjoint(("paths", "denied-paths"))
        self._ruleset = ruleset
        self._opened: set[tuple[tuple[bytes, ...], int, str]] = set()
        self._counts: dict[str, dict[str, int]] = {}
        self._threads: dict[int, tuple[str, dict[str, int]]] = {}
        self._denied, self._programs, self._used, self._denied_paths = _Tally(), _Tally(), _Tally(), _Tally()
        self._incomplete: set[str] = set()
        self._saw_children = self._saw_threads = False
        self._last_id = self._missed = 0

    def saw(self, notice: Notice, name: str) -> None:
        try:
            # The kernel numbers notifications in order, so a gap is one that a signal took back.
            if notice.id != self._last_id + 1:
                self._note_gap(notice)
            self._last_id = notice.id
            process, counts = self._threads.get(notice.tid) or self._meet(notice.tid)
            counts[name] = counts.get(name, 0) + 1
            if name in _EXECS:
                self._note_exec(notice, name, process)
        except Exception:
            self.lost(notice, "programs" if name in _EXECS else "paths")

    def tried(self, notice: Notice, name: str, flags: int, named: tuple[bytes, ...]) -> None:
        """A call on paths, which is left to Landlock. An open that this process has made before is left out."""
        try:
            process = (self._threads.get(notice.tid) or self._meet(notice.tid))[0]
            if not self._judges_paths or (key := (named, flags, process)) in self._opened:
                return
            for path, need in needs.of_call(name, flags, named):
                if need is not needs.ABSENT:
                    self._judge(path, need, process)
                if name.startswith("open") and need not in (needs.ABSENT, needs.CREATE):
                    if len(self._opened) >= _MOST_REMEMBERED:
                        self._opened.clear()
                    self._opened.add(key)
        except Exception:
            self.lost(notice, "paths")

    def lost(self, notice: Notice, part: str) -> None:
        if _still_waits(notice):
            self._incomplete.add(part)

    def denied(self, notice: Notice, name: str) -> None:
        try:
            process, counts = self._threads.get(notice.tid) or self._meet(notice.tid)
            if notice.id == self._last_id:
                counts[name] -= 1  # The broker took it up, and then refused it.
            else:
                self._note_gap(notice)
                self._last_id = notice.id
            target = describing.target(notice, name, self._sandbox)
            self._denied.add(name, process, describing.registers(notice, name), target)
        except Exception:
            self._incomplete.add("denied")

    def _note_gap(self, notice: Notice) -> None:
        if self._last_id:
            self._missed += max(notice.id - self._last_id - 1, 0)

    def _meet(self, tid: int) -> tuple[str, dict[str, int]]:
        if pid := procfs.process_of(tid):
            self._saw_children |= pid != self._sandbox.pid
            self._saw_threads |= pid != tid
        process = procfs.name(pid) or "(gone)"
        if process not in self._counts and len(self._counts) >= _MOST_NAMES:
            process = "(others)"
        if len(self._threads) >= _MOST_THREADS:
            self._threads.clear()
        self._threads[tid] = met = process, self._counts.setdefault(process, {})
        return met

    def _note_exec(self, notice: Notice, name: str, process: str) -> None:
        del self._threads[notice.tid]  # It is about to have another name.
        if found := needs.program(notice, name):
            self._programs.add(self._shown(found[0]), process)
            # The warden lets a program run from the call's names in /tmp, which no rule covers.
            own = leftovers.names(self._sandbox.scratch + leftovers.NAMES) if self._sandbox.scratch else ()
            if self._judges_paths and not any((found[1] + b"/").startswith(root + b"/") for root in own):
                self._judge(found[1], needs.EXECUTE, process)

    def _judge(self, path: bytes, need: Need, process: str) -> None:
        if needs.is_denied(self._ruleset, path, need):
            self._denied_paths.add(self._shown(path), need[0], process)
        elif "paths" in self._options and not self._used.full:
            shown = self._shown(path)
            # Names in scratch are often random, and gone with the call.
            self._used.add(need[0], "{scratch}" if shown.startswith("{scratch}") else shown)

    def _shown(self, path: bytes) -> str:
        return describing.shown(path, self._sandbox)

    def _program_rows(self) -> list[dict[str, Any]]:
        plan = self._sandbox.plan
        search = next((word[5:] for word in self._sandbox.env if word.startswith(b"PATH=")), b"")
        folders = {os.fsdecode(os.path.realpath(f)) for f in search.split(b":") if f[:1] == b"/" and b"\0" not in f}
        folder, name = os.path.split(plan.program)
        first = self._shown(os.path.join(os.path.realpath(folder), name))
        rows = [(first, None), *((path, process) for path, process in self._programs.rows)]
        return [{"path": path, "process": by, "on_path": os.path.dirname(path) in folders} for path, by in rows]

    def close(self) -> dict[str, Any]:
        try:
            return self._record()
        except Exception:
            return {}  # What was not observed is null.

    def _record(self) -> dict[str, Any]:
        totals: dict[str, int] = {}
        for counts in self._counts.values():
            for name, count in counts.items():
                totals[name] = totals.get(name, 0) + count
        used: dict[str, list[str]] = {}
        for access, path in sorted(self._used.rows):
            used.setdefault(access, []).append(path)
        tallies = {"denied": self._denied, "programs": self._programs, "paths": self._denied_paths}
        tallies["allowed paths"] = self._used
        trace = {
            "options": sorted(self._options),
            "syscalls": {name: count for name, count in sorted(totals.items()) if count},
            "processes": {process: sorted(filter(made.get, made)) for process, made in self._counts.items()},
            "children": self._saw_children,
            "threads": self._saw_threads,
            "denied": [
                {"syscall": name, "process": process, "args": args or None, "path": path or None, "count": count}
                for (name, process, args, path), count in self._denied.rows.items()
            ],
            "programs": self._program_rows(),
            "paths": used if "paths" in self._options else None,
            "missed": self._missed,
            "incomplete": sorted(self._incomplete.union(name for name in tallies if tallies[name].full)),
        }
        denied = [dict(zip(("path", "access", "process"), row, strict=True)) for row in self._denied_paths.rows]
        return {"trace": trace, "denied_paths": denied if self._judges_paths else None}


def _still_waits(notice: Notice) -> bool:
    """A call whose maker was killed meanwhile never ran, so nothing is missing from the record."""
    try:
        notice.confirm()
    except OSError:
        return False
    return True
