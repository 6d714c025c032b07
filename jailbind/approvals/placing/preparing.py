"""Checking a set of changes against the workspace, and writing the new content out of sight, as steps to take."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

from jailbind.approvals.placing import access
from jailbind.approvals.placing.journal import Cancelled, Journal, flush
from jailbind.approvals.placing.steps import (
    NotPlaced,
    Overtaken,
    SetFolder,
    SetMode,
    Step,
    Swap,
    entry,
    identity,
    opened,
    status_at,
)
from jailbind.fs.change import FOLDER, Change, is_file, state_of


def _above(path: str) -> Iterator[str]:
    """The folders on the way to a path, from the top."""
    at = -1
    while (at := path.find("/", at + 1)) > 0:
        yield path[:at]


class Preparation:
    """With `beside`, temporary names are in the workspace. With `plain`, only plain renames are used, on files."""

    def __init__(self, root: int, journal: Journal, changes: Sequence[Change], beside: bool, plain: bool) -> None:
        self._root, self._journal, self._beside, self._plain = root, journal, beside, plain
        self._changes = {change.path: change for change in changes}
        self._found: dict[str, os.stat_result] = {}
        # For each path, the deepest folder above it that is there both before and after.
        self._anchors: dict[str, str] = {}
        self._is_folder = cache(self._look_for_folder)
        self._bequest = cache(self._look_at_bequest)
        if len(self._changes) != len(changes) or any({"", ".", ".."} & {*path.split("/")} for path in self._changes):
            raise NotPlaced("a path is named twice, or is not a plain relative path")

    def _look_for_folder(self, path: str) -> bool:
        if (status := status_at(self._root, path)) and not stat.S_ISDIR(status.st_mode):
            raise NotPlaced(f"{path} is not a folder")
        return status is not None

    def _look_at_bequest(self, location: str) -> object:
        with opened(self._root, location) as folder:
            return access.bequest(folder)

    def _check(self, change: Change) -> None:
        """Also adds the folders that are missing on the way to it."""
        anchor, is_reachable = "", True
        for folder in _above(change.path):
            if folder not in self._changes and not (is_reachable and self._is_folder(folder)):
                if change.removes:
                    raise Overtaken(change.path)
                self._changes[folder] = Change(path=folder, before=None, folder=True)
                self._anchors[folder] = anchor
            parent = self._changes.get(folder)
            if parent and not (parent.folder or change.removes):
                raise NotPlaced(f"{folder} would not be a folder")
            is_reachable &= not parent or parent.before == FOLDER
            if is_reachable and (not parent or parent.folder):
                anchor = folder
        self._anchors[change.path], state = anchor, None
        # Its identity is taken first, so that a save while it is being read shows later.
        if is_reachable and (status := status_at(self._root, change.path)):
            self._found[change.path] = status
            with entry(self._root, change.path) as (parent_fd, name):
                state = state_of(name, parent_fd)
        origin = self._changes.get(change.source or "")
        if state != change.before or (change.source and not (origin and is_file(origin.before))):
            raise Overtaken(change.path)
        if origin and origin.before != change.moved:
            raise Overtaken(origin.path)

    def _slot(self, path: str) -> str:
        anchor, name = self._anchors[path], f".jailbind-{os.urandom(8).hex()}"
        # Among jailbind's state where that makes no difference to the file, so that a kill leaves no litter.
        if not self._beside and self._bequest(anchor) == self._bequest(self._journal.staging):
            return f"{self._journal.staging}/{name}"
        return f"{anchor}/{name}" if anchor else name

    @cached_property
    def _moved_folders(self) -> dict[str, str]:
        """For each new folder, the one that goes and whose files it gets."""
        found = {}
        for change in self._changes.values():
            new, old = change.path, change.source or ""
            while old and os.path.basename(new) == os.path.basename(old):
                new, old = os.path.dirname(new), os.path.dirname(old)
                if old in self._changes and self._changes[old].removes:
                    found[new] = old
        return found

    def _access(self, change: Change) -> access.Access | None:
        """Of what the new file or folder stands for, if anything."""
        if change.access:
            return access.Access.from_text(change.access)
        replaced = change.source or (change.path if is_file(change.before) else None)
        if model := self._moved_folders.get(change.path) if change.folder else replaced:
            with opened(self._root, model, os.O_PATH) as old:
                return access.Access.of(old)
        return None

    def _make(self, change: Change, slot: str) -> os.stat_result:
        old = self._access(change)
        with entry(self._root, slot) as (folder, name):
            if change.link:
                os.symlink(change.link, name, dir_fd=folder)
            elif change.folder:
                os.mkdir(name, dir_fd=folder)
                if old:
                    with opened(self._root, slot, os.O_RDONLY | os.O_DIRECTORY) as fd:
                        old.give(fd, change.mode)
            else:
                first_mode = 0o600 if old or change.mode is not None else 0o666
                with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, first_mode, dir_fd=folder), "wb") as file:
                    file.write(change.content or b"")
                    file.flush()
                    if old:
                        old.give(file.fileno(), change.mode)
                    elif change.mode is not None:
                        os.fchmod(file.fileno(), change.mode & 0o777)
            # Only now, since a network file system sets the time when the file is closed.
            return os.lstat(name, dir_fd=folder)

    def _take_out(self, path: str, slot: str) -> Step:
        if self._plain and stat.S_ISDIR(mode := self._found[path].st_mode):
            return SetFolder(path, stat.S_IMODE(mode), wanted=False)
        return Swap(path, slot, identity(self._found[path]), None, self._plain)

    def steps(self, cancelled: Callable[[], bool]) -> list[Step]:
        """What goes out, from the bottom up; what comes in, from the top down; then modes."""
        for change in list(self._changes.values()):
            self._check(change)
        changes = [self._changes[path] for path in sorted(self._changes)]
        renamed = {change.source for change in changes if change.source and change.content is None}
        altered = [change for change in changes if not (change.folder and change.before == FOLDER)]
        # One exchange replaces a file, so that a reader never finds it missing.
        exchanged = {
            change.path
            for change in altered
            if is_file(change.before) and change.content is not None and change.path not in renamed and not self._plain
        }
        outgoing = {c.path: self._slot(c.path) for c in altered if c.before and c.path not in exchanged}
        made = {c.path: self._slot(c.path) for c in altered if c.folder or c.link or c.content is not None}
        self._journal.reserve([*outgoing.values(), *made.values()])
        steps = [self._take_out(path, slot) for path, slot in reversed(outgoing.items())]
        modes: list[Step] = []
        for change in (change for change in changes if not change.removes):
            if cancelled():
                raise Cancelled
            if slot := made.get(path := change.path):
                status = self._make(change, slot)
            else:
                slot, status = outgoing.get(change.source or ""), self._found[change.source or path]
            if slot:
                old = identity(self._found[path]) if path in exchanged else None
                steps.append(Swap(path, slot, old, identity(status), self._plain))
            if change.mode is not None and change.content is None:
                mode = stat.S_IMODE(status.st_mode)
                kept = mode & ~0o777 if change.folder else 0
                modes.append(SetMode(path, identity(status), mode, kept | change.mode & 0o777))
        flush(self._root, made.values())
        return steps + modes[::-1]
