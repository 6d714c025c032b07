"""What a call of a `writes` tool asks for, worked out as changes. Nothing is written here."""

import codecs
import dataclasses
import os
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

from jailbind import cuts
from jailbind.approvals.edits import encoding
from jailbind.approvals.edits.encoding import refuse
from jailbind.approvals.edits.replacing import replaced
from jailbind.approvals.edits.workbench import RealTree, Workbench
from jailbind.errors import Refusal
from jailbind.fs.change import FOLDER, LARGEST_CHANGE, Change, is_file
from jailbind.policy import paths
from jailbind.policy import values as checks
from jailbind.policy.binding import Bound
from jailbind.policy.model import Argument, Writes
from jailbind.workspace.secrets import secrecy
from jailbind.workspace.workspace import Workspace

_FILE, _NAME = Argument(type="path", access="write"), Argument(type="path", access="name")


class Requested(NamedTuple):
    changes: list[Change]
    # For the model, once the changes are made.
    notes: tuple[str, ...]


def _side_effects(old: bytes, new: bytes) -> list[str]:
    """A model sees neither of these, so it would not know that it had changed them."""
    notes = []
    if b"\r\n" in old and b"\n" in new and b"\r\n" not in new:
        notes.append("the file's line endings were CRLF and are now LF; an edit would have kept them")
    if old.startswith(codecs.BOM_UTF8) and not new.startswith(codecs.BOM_UTF8):
        notes.append("the file had a byte order mark (BOM) and now has none; an edit would have kept it")
    return notes


def _plain(path: str) -> str:
    return unicodedata.normalize("NFKC", path)


class _Editor:
    def __init__(self, bound: Bound, writes: Writes, workspace: Workspace) -> None:
        profile = bound.tool.profile
        self._writes, self._workspace, self._arguments = writes, workspace, bound.tool.args
        self._values: Mapping[str, Any] = bound.values
        self._secrecy = secrecy(profile.hide, profile.reveal)
        self.bench = Workbench(workspace.draft or RealTree(workspace.root))
        self.notes: list[str] = []

    def _resolved(self, name: str, text: str, argument: Argument) -> str:
        grant = paths.resolve(name, checks.check(name, text, argument), argument, self._workspace, self._secrecy)
        return grant.path[len(self._workspace.root) + 1 :]

    def _entry(self, name: str, text: str, argument: Argument = _NAME) -> str:
        """A link is itself what is deleted or moved, and never the file that it leads to."""
        folder, leaf = os.path.split(checks.check(name, text, argument).rstrip("/"))
        path = os.path.join(self._resolved(name, folder or ".", _NAME), leaf)
        if os.path.islink(f"{self._workspace.root}/{path}"):
            self._resolved(name, folder or ".", dataclasses.replace(argument, pattern=None))
        else:
            found = self._resolved(name, text, argument)
            # Spelled another way, the name may have led through a link after all.
            if not found or _plain(found) != _plain(path):
                raise refuse(f"{name} must name a file or a folder in the workspace by its own name")
            path = found
        if why := self._workspace.why_unwritable(f"{self._workspace.root}/{path}", self._secrecy):
            raise Refusal("path_not_allowed", f"{name} is hidden or protected: {why}")
        return path

    def _put(self, path: str, old: bytes, new: bytes) -> None:
        if cuts.holds_cut_notice(new.decode("latin-1")) and (loss := cuts.loss_by_writing(old, new)):
            raise refuse(loss)
        self.bench.write(path, new)

    def write(self) -> None:
        writes, values = self._writes, self._values
        path, content = values[writes.path], values[writes.content].encode()
        old = self.bench.read(path)
        if writes.replace:
            if old is None:
                raise refuse(f"{writes.path}: No such file or directory")
            wanted, every = values[writes.replace].encode(), bool(values.get(writes.every)) if writes.every else None
            content, count = replaced(path, old, wanted, content, writes.replace, every, LARGEST_CHANGE)
            self.notes += [f"replaced {count} occurrence{'s' * (count > 1)}"] * bool(every)
            self._put(path, old, content)
            return
        encoding.check_whole(path, old or b"")
        if loss := cuts.loss_by_writing(old or b"", content):
            raise refuse(loss)
        self.notes += _side_effects(old or b"", content)
        self.bench.write(path, content)

    def _remove(self, path: str) -> None:
        if (state := self.bench.state(path)) is None:
            raise refuse(f"{path}: No such file or directory")
        if state == FOLDER and self.bench.names_in(path):
            raise refuse(f"{path} is a folder that is not empty; delete its files first, singly or with one patch")
        self.bench.remove(path)

    def _given_entry(self, name: str) -> str:
        return self._entry(name, self._values[name], self._arguments[name])

    def delete(self) -> None:
        self._remove(self._given_entry(self._writes.path))

    def move(self) -> None:
        path, to = self._given_entry(self._writes.path), self._given_entry(self._writes.to)
        if self._values[self._writes.to].endswith("/") and is_file(self.bench.state(path)):
            raise refuse(f"{self._writes.to} must be the file's whole new path, with its name")
        self.bench.move(path, to)

    def patch(self) -> None:
        from jailbind.approvals.edits import hunks, patch

        for section in patch.parse(self._values[self._writes.content]):
            path, old = self._section_target(section.old, section.new, section.relation)
            if section.new is None and not section.hunks:
                self._remove(path)
            elif section.hunks or section.old is None or section.relation == "copy":
                if old is None and (old := self.bench.read(path)) is None:
                    # `diff -N` gives a new file its own name on both sides.
                    if any(line[:1] != "+" for hunk in section.hunks for line in hunk.lines if line[:1] != "\\"):
                        raise refuse(f"{path}: No such file or directory. Nothing was changed")
                    old = b""
                self._put(path, old, new := hunks.applied(path, old, section.hunks))
                if section.new is None and new.removeprefix(codecs.BOM_UTF8):
                    raise refuse(f"{path} holds more than the lines that the patch deletes. Nothing was changed")
                if section.new is None:
                    self.bench.remove(path)
            if section.executable is not None and section.new:
                self.bench.set_executable(path, section.executable)
        self.bench.prune()
        if all(c.before == c.after and c.mode is None for c in self.bench.changes()):
            raise refuse("the patch changes nothing")

    def _section_target(self, old: str | None, new: str | None, relation: str | None) -> tuple[str, bytes | None]:
        """The path that a section's hunks apply to, and the content that they start from if it is not that file's."""
        if new is None:
            return self._entry(str(old), str(old)), None
        path = self._resolved(new, new, _FILE)
        is_taken = self.bench.state(path) is not None
        if old is None or relation == "copy":
            if is_taken:
                raise refuse(f"{path} already exists, but the patch adds it. Nothing was changed")
            if (content := self.bench.read(self._resolved(old, old, _FILE)) if old else b"") is None:
                raise refuse(f"{old}: No such file or directory. Nothing was changed")
            return path, content
        # As in `diff x.orig x`, two names need not mean a move.
        if old != new and (relation or not is_taken):
            if self.bench.state(source := self._entry(old, old)) == FOLDER:
                raise refuse(f"{source} is a folder, and a patch moves only files")
            self.bench.move(source, path)
        return path, None


def requested(bound: Bound, workspace: Workspace) -> Requested:
    """Raises Refusal, with words that tell a model how to mend its call."""
    writes = bound.tool.writes
    assert writes
    editor = _Editor(bound, writes, workspace)
    try:
        {"write": editor.write, "delete": editor.delete, "move": editor.move, "patch": editor.patch}[writes.action]()
    except OSError as error:
        raise Refusal("path_not_allowed", f"a file cannot be read: {error.strerror}") from None
    return Requested(editor.bench.changes(), tuple(editor.notes))
