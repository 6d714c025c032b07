"""What a draft holds at one moment, and the tree that results when that is laid over the workspace."""

import hashlib
import json
import os
import stat
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from jailbind.fs.change import FOLDER, State, is_file
from jailbind.fs.paths import MOST_LINKS, beneath, real_path

_GIT_FILES = (".gitignore", ".gitmodules")


class Entry(NamedTuple):
    """One path: what the workspace had there when the draft first changed it, and what the draft has now."""

    base: State
    now: State
    base_mode: int | None = None
    # None unless the draft sets the mode.
    mode: int | None = None
    # Where the file was moved from, for a reviewer.
    source: str | None = None

    @property
    def shown_mode(self) -> int:
        if self.mode is not None:
            return self.mode
        if self.base_mode is not None and is_file(self.base) == is_file(self.now):
            return self.base_mode
        return 0o755 if self.now == FOLDER else 0o644


def parents(path: str) -> list[str]:
    """The folders on the way to a relative path, nearest first. The workspace itself is ""."""
    found = []
    while path:
        found.append(path := path.rpartition("/")[0])
    return found


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


class Overlay:
    """Never changes once made. Paths are relative to the workspace `root`, with no link on the way to them."""

    def __init__(self, root: str, entries: Mapping[str, Entry], blobs: str = "") -> None:
        self.root = root
        self.entries = entries
        self._blobs = blobs
        # For each folder, the names in it that are entries or lead to one.
        self.names: dict[str, set[str]] = {}
        # The folders that hold something of the draft's, and so exist whatever the workspace has.
        self.implied: set[str] = set()
        for path, entry in entries.items():
            for folder in parents(child := path):
                self.names.setdefault(folder, set()).add(child.rpartition("/")[2])
                if entry.now is not None:
                    self.implied.add(folder)
                child = folder

    @cached_property
    def digest(self) -> str:
        rows = [(path, entry.now, entry.mode) for path, entry in sorted(self.entries.items())]
        return hashlib.sha256(json.dumps(rows, separators=(",", ":")).encode()).hexdigest()

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(self.entries)

    @cached_property
    def outline(self) -> frozenset[tuple[str, State]]:
        """All but the edits to files that exist anyway and that say nothing to git of other files."""
        return frozenset(
            (path, entry.now if path.endswith(_GIT_FILES) or not is_file(entry.now) else "file")
            for path, entry in self.entries.items()
            if path.endswith(_GIT_FILES) or not (is_file(entry.base) and is_file(entry.now))
        )

    def blob(self, state: State) -> str:
        return f"{self._blobs}/{state}"

    def program(self, path: str) -> State:
        """The digest of the draft's own file, if that is executable."""
        entry = self.entries.get(path)
        return entry.now if entry and is_file(entry.now) and entry.shown_mode & stat.S_IXUSR else None

    def touches(self, path: str) -> bool:
        """Whether the draft has a say in what is at this path or beneath it."""
        return path in self.entries or path in self.names or not self.entries.keys().isdisjoint(parents(path))

    def open(self, path: str) -> int | None:
        """A descriptor of the draft's own file. None if it has none there, or has changed since this was read."""
        entry = self.entries.get(path)
        try:
            return os.open(self.blob(entry.now), os.O_RDONLY) if entry and is_file(entry.now) else None
        except FileNotFoundError:
            return None

    def shows_workspace_at(self, path: str) -> bool:
        """Whether the way to this path is the workspace's own, so that what it has there shows through."""
        for folder in parents(path):
            if (entry := self.entries.get(folder)) and (is_file(entry.now) or FOLDER not in (entry.base, entry.now)):
                return False
        folder = os.path.dirname(f"{self.root}/{path}")
        return real_path(folder) == folder

    def real_kind(self, path: str) -> int:
        try:
            return stat.S_IFMT(os.lstat(f"{self.root}/{path}").st_mode) if self.shows_workspace_at(path) else 0
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def kind(self, path: str) -> int:
        """The file type, as in `stat.S_IFMT`, or 0 if nothing is there."""
        entry = self.entries.get(path)
        if entry and entry.now is not None:
            return stat.S_IFDIR if entry.now == FOLDER else stat.S_IFREG
        if path in self.implied:
            return stat.S_IFDIR
        if entry:
            # A folder that the draft removed stays for as long as the person has other files in it.
            return stat.S_IFDIR if entry.base == FOLDER and self.listdir(path) else 0
        return self.real_kind(path)

    def listdir(self, folder: str) -> list[str]:
        own = self.names.get(folder, set())
        real = set(os.listdir(f"{self.root}/{folder}")) if self.real_kind(folder) == stat.S_IFDIR else set()
        return sorted((real - own) | {name for name in own if self.kind(join(folder, name))})

    def follow(self, path: str) -> str:
        """The absolute path to which a relative one leads, by the links that the draft has left in place."""
        real, steps, links = self.root, path.split("/")[::-1], 0
        while steps and links <= MOST_LINKS:
            step = steps.pop()
            if step == "..":
                real = real.rpartition("/")[0]
            elif step not in ("", "."):
                entry = f"{real}/{step}"
                inside = entry != self.root and beneath(entry, self.root)
                if os.path.islink(entry) and (not inside or self.kind(entry[len(self.root) + 1 :]) == stat.S_IFLNK):
                    target, links = os.readlink(entry), links + 1
                    real = "" if target.startswith("/") else real
                    steps += target.split("/")[::-1]
                else:
                    real = entry
        return entry if links > MOST_LINKS else real or "/"
