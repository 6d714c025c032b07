"""The four things that a `writes` tool can do: write or edit, delete, move and patch."""

import codecs
from collections.abc import Mapping
from typing import Any, NamedTuple

from jailbind import cuts
from jailbind.approvals.edits import encoding
from jailbind.approvals.edits.encoding import refuse
from jailbind.approvals.edits.replacing import replaced
from jailbind.approvals.edits.targets import Targets
from jailbind.approvals.edits.workbench import RealTree, Workbench
from jailbind.errors import Refusal
from jailbind.fs.change import LARGEST_CHANGE, Change, is_file
from jailbind.policy.binding import Bound
from jailbind.policy.model import Writes
from jailbind.workspace.secrets import secrecy
from jailbind.workspace.workspace import Workspace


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


class _Editor:
    def __init__(self, bound: Bound, writes: Writes, workspace: Workspace) -> None:
        profile = bound.tool.profile
        self._writes, self._arguments = writes, bound.tool.args
        self._values: Mapping[str, Any] = bound.values
        self._targets = Targets(workspace, secrecy(profile.hide, profile.reveal))
        self.bench = Workbench(workspace.draft or RealTree(workspace.root))
        self.notes: list[str] = []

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
            self.bench.edit(path, old, content)
            return
        encoding.check_whole(path, old or b"")
        if loss := cuts.loss_by_writing(old or b"", content):
            raise refuse(loss)
        self.notes += _side_effects(old or b"", content)
        self.bench.write(path, content)

    def _given_entry(self, name: str) -> str:
        return self._targets.entry(name, self._values[name], self._arguments[name])

    def delete(self) -> None:
        self.bench.delete(self._given_entry(self._writes.path))

    def move(self) -> None:
        path, to = self._given_entry(self._writes.path), self._given_entry(self._writes.to)
        if self._values[self._writes.to].endswith("/") and is_file(self.bench.state(path)):
            raise refuse(f"{self._writes.to} must be the file's whole new path, with its name")
        self.bench.move(path, to)

    def patch(self) -> None:
        from jailbind.approvals.edits.patching import Patcher

        try:
            Patcher(self.bench, self._targets).apply(self._values[self._writes.content])
        except Refusal as refusal:
            raise Refusal(refusal.code, f"{refusal.detail}. Nothing was changed") from None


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
