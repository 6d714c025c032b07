"""Laying a patch's sections on a workbench: which file each one means, and what becomes of it."""

import codecs

from jailbind.approvals.edits import hunks
from jailbind.approvals.edits.encoding import refuse
from jailbind.approvals.edits.patch import Section, parse
from jailbind.approvals.edits.targets import Targets
from jailbind.approvals.edits.workbench import Workbench
from jailbind.errors import Refusal
from jailbind.fs.change import FOLDER, is_file

_NAME_MAX = 255


class Patcher:
    def __init__(self, bench: Workbench, targets: Targets) -> None:
        self._bench, self._targets = bench, targets

    def apply(self, patch: str) -> None:
        for section in parse(patch):
            if section.new is None:
                self._delete(str(section.old), section)
                continue
            path = self._changed(section.old, section.new, section) if section.old else self._added(section.new)
            if section.hunks:
                self._edit(path, section)
            if section.executable is not None:
                self._bench.set_executable(path, section.executable)
        self._bench.settle_folders()
        if all(change.before == change.after and change.mode is None for change in self._bench.changes()):
            raise refuse("the patch changes nothing")

    def _edit(self, path: str, section: Section) -> bytes:
        if (old := self._bench.read(path)) is None:
            raise refuse(f"{path}: No such file or directory")
        self._bench.edit(path, old, new := hunks.applied(path, old, section.hunks))
        return new

    def _delete(self, name: str, section: Section) -> None:
        path = self._targets.entry(name, name)
        left = self._edit(path, section) if section.hunks and is_file(self._bench.state(path)) else b""
        if left.removeprefix(codecs.BOM_UTF8):
            raise refuse(f"{path} holds more than the lines that the patch deletes")
        self._bench.delete(path)

    def _path(self, name: str) -> str:
        """It may be where a folder is, or beneath a file. Whether the patch takes that away shows at its end."""
        try:
            return self._targets.file(name)
        except Refusal as refusal:
            steps = name.removeprefix("./").split("/")
            is_plain = all(step not in ("", ".", "..") and len(step.encode()) <= _NAME_MAX for step in steps)
            if refusal.code != "invalid_arguments" or not is_plain:
                raise
            for count in range(1, len(steps) + 1):
                way = self._targets.entry(name, "/".join(steps[:count]))
                if is_file(found := self._bench.before(way)) or (found == FOLDER and count == len(steps)):
                    return "/".join([way, *steps[count:]])
            raise

    def _vacant(self, name: str) -> str:
        if self._bench.state(path := self._path(name)) == FOLDER:
            self._bench.remove(path)
        if self._bench.state(path):
            raise refuse(f"{path} already exists, but the patch adds it")
        return path

    def _added(self, name: str, content: bytes = b"") -> str:
        self._bench.write(path := self._vacant(name), content)
        return path

    def _exists(self, name: str) -> bool:
        return self._bench.state(self._path(name)) not in (None, FOLDER)

    def _changed(self, old: str, new: str, section: Section) -> str:
        """The path that the hunks apply to, once the file is there."""
        if section.relation == "copy":
            # Git copies a file as it was before the patch.
            content, mode = self._bench.original(self._targets.file(old))
            self._bench.set_executable(path := self._added(new, content), bool(mode & 0o100))
            return path
        if old == new and self._exists(new):
            return self._path(new)
        if not section.relation:
            # As in `diff x.orig x`, two names need not mean a move.
            if old.startswith(new) and self._exists(new):
                return self._path(new)
            if old == new and section.starts_empty:
                return self._added(new)
            if not self._exists(old):
                return self._path(next(filter(self._exists, (new, *_without_trees(old, new))), new))
        if self._bench.state(source := self._targets.entry(old, old)) == FOLDER:
            raise refuse(f"{source} is a folder, and a patch moves only files")
        self._bench.move(source, path := self._vacant(new))
        return path


def _without_trees(old: str, new: str) -> list[str]:
    """The file that `diff old/x new/x` means. One folder on both sides is part of the name, unless it is git's."""
    (old_tree, _, rest), (new_tree, _, same) = old.partition("/"), new.partition("/")
    return [rest] if rest and rest == same and (old_tree != new_tree or old_tree in ("a", "b")) else []
