"""What one run did that another did not."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jailbind.receipts.calls import Call
from jailbind.receipts.events import Started

_PROCESS_FOLDER = re.compile(r"^/proc/[0-9]+(/task/[0-9]+)?(?=/|$)")
# Each call's scratch has a random name, as have the folders that compilers and test runners make in it.
_SCRATCH = re.compile(r"^/(.*/)?(?:jailbind-[0-9a-f]{8}|jb-[0-9a-v]{5})/[^/]+(/.*(?=/))?")


class Fact(NamedTuple):
    """One thing that a run did. How often, when and in which process are left out."""

    intent: str
    kind: str
    value: str


def facts(calls: Iterable[Call]) -> set[Fact]:
    return {Fact(call.label, kind, value) for call in calls for kind, value in _observed(call)}


def _observed(call: Call) -> Iterator[tuple[str, str]]:
    yield "outcome", call.ending
    start, end = call.first, call.finished
    if not isinstance(start, Started):
        return
    yield "tool", f"id {start.tool_id}{', mutating' if start.mutating else ''}"
    if start.executable:
        yield "program", _portable(start.executable, start.workspace)
    if end is None:
        return
    # Two runs are not alike merely because one of them was not watched.
    for name in ("programs", "denied_syscalls"):
        if getattr(end, name) is None:
            yield "not observed", name
    for program in end.programs or ():
        yield "program", _portable(program, start.workspace)
    for syscall in end.denied_syscalls or ():
        yield "denied syscall", syscall
    for denied in end.denied_paths or ():
        yield "denied path", f"{denied.access} {_portable(denied.path, start.workspace)}"
    for to in end.destinations or ():
        yield "connection" if to.allowed else "denied connection", to.address
    for change in call.changes:
        kind, path = change.split(" ", 1)
        yield kind, _portable(path, start.workspace)


def _portable(path: str, workspace: str) -> str:
    """The path without the parts that differ between two runs of the same thing."""
    # A path that climbs out of a folder must not be shown as lying in it.
    if os.pardir in path.split("/"):
        return path
    if path == workspace or path.startswith(workspace + "/"):
        return "{workspace}" + path[len(workspace) :]
    return _SCRATCH.sub("{scratch}/**", _PROCESS_FOLDER.sub("/proc/{pid}", path))
