"""The shipped lists of names in profiles/names, and how a path is looked up in them."""

import functools
import re
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from jailbind.fs.locations import shipped_dir
from jailbind.fs.remembered import remembered

T = TypeVar("T")
_WILDCARDS = {"*": ".*", "%": "[^.]*"}


@functools.cache
def shipped(name: str) -> dict[str, Any]:
    def read() -> dict[str, Any]:
        import tomllib

        with open(f"{shipped_dir()}/names/{name}.toml", "rb") as file:
            return tomllib.load(file)

    return remembered("names", name, read)


def _fits(glob: str, name: str) -> bool:
    return bool(re.fullmatch("".join(_WILDCARDS.get(c) or re.escape(c) for c in glob), name, re.DOTALL))


class Names(Generic[T]):
    """Gives each path the value of the first entry that fits it. Paths are relative.

    Starts and ends are compared before any expression is compiled, which a single call has no time for.
    """

    def __init__(self, entries: Iterable[tuple[str, T]]) -> None:
        self._rules: list[tuple[str, str, str, str, T]] = []
        # Every name that an entry gives a folder.
        self.folders: set[str] = set()
        self._exact: set[str] = set()
        starts, ends = [], []
        for entry, value in entries:
            folder, slash, glob = entry.rpartition("/")
            pieces = glob.replace("%", "*").split("*")
            self._rules.append((f"/{folder}{slash}", pieces[0], pieces[-1], glob, value))
            if folder:
                self.folders.update(folder.split("/"))
            elif len(pieces) == 1:
                self._exact.add(glob)
            elif pieces[0]:
                starts.append(pieces[0])
            else:
                ends.append(pieces[-1])
        self._starts, self._ends = tuple(starts), tuple(ends)

    def has_say_in(self, folder: str) -> bool:
        return not self.folders.isdisjoint(folder.lower().split("/"))

    def could_name(self, name: str) -> bool:
        """False if no entry fits this lower-case name, in any folder where the list has no say."""
        return name in self._exact or name.endswith(self._ends) or name.startswith(self._starts)

    def of(self, path: str) -> T | None:
        """A folder's path ends with a slash."""
        folder, _, name = f"/{path}".lower().rpartition("/")
        if not (self.could_name(name) or self.has_say_in(folder)):
            return None
        folder += "/"
        for inside, start, end, glob, value in self._rules:
            could = inside in folder and name.startswith(start) and name.endswith(end)
            if could and (not glob or glob == name or (glob != start and _fits(glob, name))):
                return value
        return None
