"""Files that other programs run by themselves, known by their names."""

import functools
import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from jailbind.fs.listing import Folder
from jailbind.workspace.names import Names, shipped

Kind = Literal["environment", "protected", "person"]
_STRICTEST_FIRST: tuple[Kind, ...] = ("protected", "environment", "person")


class Guard(NamedTuple):
    """What it takes to change a file, and a phrase for what would run it."""

    kind: Kind
    run_by: str

    def strictness(self) -> int:
        return -_STRICTEST_FIRST.index(self.kind)


RUN_BY_GIT = Guard("protected", "git's configuration or hooks run it")
_ENVIRONMENT = Guard("environment", "Python runs it, as part of an environment")


@functools.cache
def names() -> Names[Guard]:
    lists = shipped("autorun")
    guards = ((Guard(kind, phrase), entries) for kind in _STRICTEST_FIRST for phrase, entries in lists[kind].items())
    return Names((entry, guard) for guard, entries in guards for entry in entries)


def by_name(relative: str) -> Guard | None:
    """A file that takes a guarded folder's name counts too: it could be a link."""
    found = filter(None, (names().of(relative), names().of(f"{relative}/")))
    return max(found, key=Guard.strictness, default=None)


def markers_above(path: str, root: str) -> Iterator[str]:
    """The markers of the environments, under any name, that this path is a part of."""
    lists = shipped("autorun")
    while len(path) > len(root):
        path, _, part = path.rpartition("/")
        if part in lists["environment_parts"]:
            yield from filter(os.path.lexists, (f"{path}/{marker}" for marker in lists["environment_markers"]))


def guard_of(path: str, root: str) -> Guard | None:
    """For a resolved path in the workspace, existing or not."""
    found = by_name(path[len(root) + 1 :]), _ENVIRONMENT if any(markers_above(path, root)) else None
    return max(filter(None, found), key=Guard.strictness, default=None)


def is_environment(folder: Folder) -> bool:
    markers = shipped("autorun")["environment_markers"]
    return any(name in folder.files or name in folder.folders or name in folder.links for name in markers)


def guarded_in(path: str, folder: Folder, root: str) -> dict[str, str]:
    """A folder's guarded entries, each with the path that a write grant must name, or lie in, to open it."""
    listed, relative = names(), f"{path}/"[len(root) + 1 :]
    entries = [*folder.files, *folder.folders, *folder.links]
    if not listed.has_say_in(relative):
        entries = [name for name in entries if listed.could_name(low := name.lower()) or low in listed.folders]
    elif listed.of(relative):
        return {}  # The folder is guarded whole.
    found = {f"{path}/{name}": f"{path}/{name}" for name in entries if by_name(relative + name)}
    if (name := os.path.basename(path)).startswith(".") and relative and listed.has_say_in(name):
        # No name is free in such a folder as .vscode: a grant that leaves out one entry can create none.
        found[f"{path}/*"] = f"{path}/*"
    if is_environment(folder):
        lists = shipped("autorun")
        parts = {*lists["environment_parts"], *lists["environment_markers"]}
        found |= {f"{path}/{name}": path for name in parts & {*folder.files, *folder.folders}}
    return found
