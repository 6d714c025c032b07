"""A draft's changes, brought up to date with what the person has done to the workspace since. It only reads."""

import dataclasses
import os
from collections.abc import Sequence

from jailbind.approvals.edits.workbench import RealTree
from jailbind.errors import Refusal
from jailbind.fs.change import FOLDER, Change, State, digest, is_file
from jailbind.fs.merging import Conflict, merged
from jailbind.workspace.drafts.overlay import parents
from jailbind.workspace.drafts.store import Draft


class _Clash(Exception):
    pass


class Rebased:
    def __init__(self, draft: Draft, drafted: Sequence[Change]) -> None:
        self._tree, self._draft = RealTree(draft.root), draft
        self._drafted = {change.path: change for change in drafted}
        self._states: dict[str, State] = {"": FOLDER}
        # Against the workspace as it is now.
        self.changes: dict[str, Change] = {}
        self.merged: set[str] = set()
        # Why each of these cannot be applied.
        self.conflicts: dict[str, str] = {}
        # A file that was moved twice from one path is a move only once.
        self._arrivals = {change.source: change.path for change in drafted if change.source in self._drafted}
        # From the bottom up, since a folder can go only if all that it holds does.
        for change in sorted(drafted, key=lambda change: change.path, reverse=True):
            try:
                if result := self._rebased(change):
                    self.changes[change.path] = result
            except (_Clash, Conflict) as clash:
                self.conflicts[change.path] = str(clash)
            except (OSError, Refusal) as error:
                self.conflicts[change.path] = error.detail if isinstance(error, Refusal) else str(error.strerror)
        # Those that are missing on the way to a new file. An undo takes them away again.
        self.new_folders = {
            folder
            for change in self.changes.values()
            for folder in parents(change.path)
            if not change.removes and folder not in self.changes and self._present(folder) is None
        }

    def _present(self, path: str) -> State:
        """Nothing is read through a link."""
        for each in (*parents(path)[::-1], path):
            if each not in self._states:
                is_reachable = self._states[each.rpartition("/")[0]] == FOLDER
                self._states[each] = self._tree.state_of(each) if is_reachable else None
        return self._states[path]

    def _merge(self, path: str, origin: str, content: bytes) -> bytes:
        base, theirs = self._draft.base(origin) or b"", self._tree.read(origin) or b""
        if digest(theirs) != self._present(origin):
            raise _Clash("it is being changed in the workspace")
        if content != base and any(b"\0" in version for version in (base, theirs, content)):
            raise _Clash("both changed it, and it is binary")
        result = merged(base, content, theirs)
        self.merged.add(path)
        return result

    def _removal(self, change: Change, present: State) -> Change | None:
        if present == change.before == FOLDER:
            return change if self._is_emptied(change.path) else None
        # What the person did to a file that the draft moves goes along with it.
        if present not in (None, change.before) and not (is_file(present) and change.path in self._arrivals):
            raise _Clash("the draft deletes it, but it was changed in the workspace")
        return Change(path=change.path, before=present) if present else None

    def _is_emptied(self, folder: str) -> bool:
        return all(f"{folder}/{name}" in self.changes for name in self._tree.listdir(folder))

    def _mode(self, change: Change, origin: str) -> int | None:
        """Only the bits that the draft changed are its own. The rest are as the person has them now."""
        if change.mode is None or change.folder or not is_file(self._drafted[origin].before):
            return change.mode
        base, present = self._draft.base_mode(origin), is_file(self._present(origin)) and self._tree.mode(origin)
        if not (base and present):
            return change.mode
        # Nobody whom the person has shut out is let in.
        shut_out = sum(bits for bits in (0o070, 0o007) if base & bits and not present & bits)
        mode = (present & ~(base & ~change.mode) | change.mode & ~base) & ~shut_out
        return None if mode == present else mode

    def _rebased(self, change: Change) -> Change | None:
        path, present = change.path, self._present(change.path)
        if change.removes:
            return self._removal(change, present)
        for folder in parents(path):
            becomes_folder = folder in self._drafted and self._drafted[folder].folder
            if self._present(folder) not in (None, FOLDER) and not becomes_folder:
                raise _Clash(f"{folder} is not a folder in the workspace")
        source = change.source if change.source and self._arrivals.get(change.source) == path else None
        moved = self._present(source) if source else None
        content = change.content
        if source and not is_file(moved) and present != change.after:
            raise _Clash(f"the draft moves {source} here, but that was deleted or moved in the workspace")
        if source and is_file(moved) and moved != change.moved:
            content = self._merge(path, source, content or b"")
        if present == FOLDER and not change.folder and not (change.before == FOLDER and self._is_emptied(path)):
            raise _Clash("it is a folder in the workspace, with files that the draft does not delete")
        if present not in (change.before, FOLDER if change.folder else digest(content)):
            if not (is_file(present) and is_file(change.before) and content is not None):
                verb = "deleted" if present is None else "changed" if change.before else "also made"
                raise _Clash(f"it was {verb} in the workspace")
            content = self._merge(path, path, content)
        mode = self._mode(change, source or path)
        result = Change(path=path, before=present, content=content, mode=mode, folder=change.folder)
        if result.after == present and mode in (None, self._tree.mode(path)):
            return None
        if not is_file(moved):
            return result
        return dataclasses.replace(
            result, source=source, moved=moved, content=None if result.after == moved else content
        )


def within(path: str, chosen: Sequence[str]) -> bool:
    return any(each in (".", path) or path.startswith(each + os.sep) for each in chosen)


def select(drafted: Sequence[Change], chosen: Sequence[str]) -> list[Change]:
    """The changes at or under these paths, with the other half of each move and the folders that they need."""
    paths = {change.path for change in drafted if within(change.path, chosen)}
    for change in drafted:
        if change.source and paths & {change.path, change.source}:
            paths |= {change.path, change.source}
    above = {folder for path in paths for folder in parents(path)}
    return [change for change in drafted if change.path in paths or (change.path in above and change.content is None)]
