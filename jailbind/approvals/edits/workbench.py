"""A tree with edits laid on it, which come out as one set of changes. It only reads the tree."""

import dataclasses
import os
import stat
from collections.abc import Iterator
from typing import Protocol

from jailbind import cuts
from jailbind.approvals.edits.encoding import refuse
from jailbind.fs.change import FOLDER, Change, State, digest, is_file, read_file, state_of
from jailbind.workspace.drafts.overlay import parents

_MOST_MOVED = 50_000


class Tree(Protocol):
    """The workspace, or a draft of it. Paths are relative, with no link on the way."""

    def state_of(self, path: str) -> State: ...
    def read(self, path: str) -> bytes | None: ...
    def mode(self, path: str) -> int | None: ...
    def listdir(self, folder: str) -> list[str]: ...


@dataclasses.dataclass(frozen=True)
class RealTree:
    root: str

    def state_of(self, path: str) -> State:
        return state_of(f"{self.root}/{path}")

    def read(self, path: str) -> bytes | None:
        return read_file(f"{self.root}/{path}")

    def mode(self, path: str) -> int | None:
        try:
            return stat.S_IMODE(os.lstat(f"{self.root}/{path}").st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def listdir(self, folder: str) -> list[str]:
        return os.listdir(f"{self.root}/{folder}")


class Workbench:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._changes: dict[str, Change] = {}
        # What each path held when it was first looked at, so that a save meanwhile is not taken for it.
        self._seen: dict[str, State] = {}

    def before(self, path: str) -> State:
        if path not in self._seen:
            self._seen[path] = self._tree.state_of(path)
        return self._seen[path]

    def state(self, path: str) -> State:
        return change.after if (change := self._changes.get(path)) else self.before(path)

    def read(self, path: str) -> bytes | None:
        if change := self._changes.get(path):
            if change.content is not None or not change.source:
                return change.content
            path = change.source
        content = self._tree.read(path)
        if self._seen.setdefault(path, found := digest(content)) != found:
            raise refuse(f"{path} was changed by another meanwhile; try again")
        return content

    def original(self, path: str) -> tuple[bytes, int]:
        """A file's content and mode in the tree, whatever has been done to it here."""
        if (content := self._tree.read(path)) is None:
            raise refuse(f"{path}: No such file or directory")
        return content, self._tree.mode(path) or 0

    def _present(self, path: str) -> Change:
        return self._changes.get(path) or Change(path=path, before=self.before(path))

    def write(self, path: str, content: bytes) -> None:
        self._changes[path] = dataclasses.replace(self._present(path), content=content)

    def edit(self, path: str, old: bytes, new: bytes) -> None:
        if cuts.holds_cut_notice(new.decode("latin-1")) and (loss := cuts.loss_by_writing(old, new)):
            raise refuse(loss)
        self.write(path, new)

    def set_executable(self, path: str, executable: bool) -> None:
        change = self._present(path)
        inherited = self._tree.mode(change.source or path) if is_file(change.moved or change.before) else None
        mode = change.mode or inherited or 0o644
        if executable != bool(mode & 0o100):
            mode = mode | (mode & 0o444) >> 2 if executable else mode & ~0o111
            content = change.content if change.source else self.read(path)
            self._changes[path] = dataclasses.replace(change, content=content, mode=mode & 0o777)

    def remove(self, path: str) -> None:
        self._changes[path] = Change(path=path, before=self.before(path))

    def delete(self, path: str) -> None:
        if (state := self.state(path)) is None:
            raise refuse(f"{path}: No such file or directory")
        if state == FOLDER and self._names_in(path):
            raise refuse(f"{path} is a folder that is not empty; delete its files first, singly or with one patch")
        self.remove(path)

    def _names_in(self, folder: str) -> list[str]:
        """Of those that the tree has."""
        changes = {name: self._changes.get(f"{folder}/{name}") for name in self._tree.listdir(folder)}
        return [name for name, change in changes.items() if not (change and change.removes)]

    def _walk(self, top: str) -> Iterator[str]:
        waiting, count = [top], 0
        while waiting:
            if (count := count + 1) + len(waiting) > _MOST_MOVED:
                raise refuse(f"{top} holds more than {_MOST_MOVED:,} files")
            if self.state(path := waiting.pop()) == FOLDER:
                waiting += [f"{path}/{name}" for name in self._tree.listdir(path)]
            yield path

    def move(self, top: str, to: str) -> None:
        if self.state(top) is None:
            raise refuse(f"{top}: No such file or directory")
        if to == top:
            raise refuse(f"both names lead to {top}")
        if self.state(to) is not None:
            hint = "give the whole new path" if self.state(to) == FOLDER else "delete it first if it is to be replaced"
            raise refuse(f"{to} already exists; {hint}")
        if to.startswith(f"{top}/") and self.state(top) == FOLDER:
            raise refuse(f"{top} cannot be moved into itself")
        for path in list(self._walk(top)):
            target, state = to + path[len(top) :], self.state(path)
            arrival = Change(path=target, before=self.before(target))
            if state == FOLDER:
                arrival = dataclasses.replace(arrival, folder=True, mode=self._tree.mode(path))
            elif not is_file(state):
                raise refuse(f"{path} is a link, which would lead somewhere else if it were moved")
            else:
                edited = self._present(path)
                source = edited.source or (path if is_file(edited.before) else None)
                moved = self.before(source) if source else None
                arrival = dataclasses.replace(edited, path=target, before=arrival.before, source=source, moved=moved)
            self._changes[target] = arrival
            self.remove(path)

    def settle_folders(self) -> None:
        """Remove the folders that are left empty, as git does, and let files and folders take each other's place."""
        changes = self.changes()
        filled = {folder for change in changes if not change.removes for folder in parents(change.path)[:-1]}
        above = {folder for change in changes if change.removes for folder in parents(change.path)[:-1]}
        for folder in sorted(above - filled - self._changes.keys(), reverse=True):
            if not self._names_in(folder):
                self.remove(folder)
        for folder in sorted(filled):
            if is_file(self.state(folder)):
                raise refuse(f"{folder} is a file, so it cannot be a folder too")
            if folder in self._changes:
                self._changes[folder] = Change(path=folder, before=self.before(folder), folder=True)
        for change in changes:
            if change.before == FOLDER and is_file(change.after) and self._names_in(change.path):
                raise refuse(f"{change.path} is a folder that is not empty, so it cannot be a file too")

    def changes(self) -> list[Change]:
        return [change for _, change in sorted(self._changes.items()) if change.before or not change.removes]
