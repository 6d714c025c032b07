"""Reviewing a draft, and applying it to the workspace for one pin."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from jailbind.approvals.differences import Difference, Line, differences, extent
from jailbind.approvals.edits.workbench import RealTree
from jailbind.approvals.outcomes import changed_by, placing
from jailbind.approvals.pin import changes_digest
from jailbind.approvals.placing import recover
from jailbind.approvals.review import undoing
from jailbind.approvals.review.exporting import Version, patch_of
from jailbind.approvals.review.history import History
from jailbind.approvals.review.rebasing import Rebased, select, within
from jailbind.errors import JailbindError
from jailbind.fs.change import LINK, Change, is_file
from jailbind.fs.paths import ancestors
from jailbind.receipts.recorder import Called, Settled
from jailbind.result import Result
from jailbind.text import exact
from jailbind.workspace.drafts.store import Draft
from jailbind.workspace.secrets import secrecy

if TYPE_CHECKING:
    from jailbind.binder import Binder


class DraftConflict(JailbindError):
    """The workspace or the draft has changed in a way that stands against this. Nothing was changed."""

    def __init__(self, what: str, conflicts: dict[str, str]) -> None:
        self.conflicts = conflicts
        named = [f"{exact(path)}: {exact(why)}" for path, why in sorted(conflicts.items())]
        super().__init__("\n".join([f"{what}, and nothing was changed:", *named]))


def _unwritable(binder: "Binder", paths: Iterable[str]) -> dict[str, str]:
    """Those that no tool of the policy may change now, whatever held when they entered the draft."""
    workspace, everywhere = binder.workspace, binder.policy.everywhere
    hidings = {secrecy(tool.profile.hide, tool.profile.reveal) for tool in binder.policy.tools if tool.mutating}
    found = {}
    for path in paths:
        causes = [
            workspace.why_unwritable(f"{workspace.root}/{path}", hiding)
            for hiding in hidings or [secrecy(everywhere.hide, everywhere.reveal)]
        ]
        if all(causes):
            found[path] = f"it is hidden or protected: {causes[0]}"
    return found


def _place(binder: "Binder", draft: Draft, verb: str, changes: Sequence[Change]) -> Result:
    called = Called(0, True, binder.policy.sha256, pin=changes_digest(draft.name, {}, changes)[:12])
    result = binder.recorder(f"draft {verb}", draft).placed(called, draft.root, "draft", placing(draft.root, changes))
    # The change stands once it is made, even if its last receipt could not be written.
    if result.exit_code != 0:
        raise DraftConflict(
            f"the {verb} failed", {draft.name: (result.detail or "").removesuffix("; nothing was changed")}
        )
    return result


class Review:
    """A draft, or some paths of it, against the workspace as both are now. `apply` makes exactly what `lines` shows."""

    def __init__(self, binder: "Binder", draft: Draft, paths: Sequence[str] = ()) -> None:
        self._binder, self._draft, self._tree = binder, draft, RealTree(draft.root)
        self.name = draft.name
        recover(draft.root)
        with draft.locked():
            undoing.settle(draft)
            self.draft_sha256, everything = draft.digest, draft.changes()
            chosen = [os.path.normpath(os.path.relpath(p, draft.root) if os.path.isabs(p) else p) for p in paths]
            for path in chosen:
                if not any(within(change.path, [path]) for change in everything):
                    raise JailbindError(f"draft {draft.name} changes nothing at {exact(path)}")
            self._drafted = select(everything, chosen) if chosen else everything
            closed = _unwritable(binder, (change.path for change in self._drafted))
            self._rebased = Rebased(draft.root, [c for c in self._drafted if c.path not in closed], draft.base)
        self._is_whole = len(self._drafted) == len(everything)
        self.changes = [change for _, change in sorted(self._rebased.changes.items())]
        # Why each of these paths cannot be applied.
        self.conflicts = self._rebased.conflicts | closed
        # The paths where the person's own changes are merged in.
        self.merged = sorted(self._rebased.merged & self._rebased.changes.keys())

    def _run_by(self, changes: Iterable[Change]) -> dict[str, str]:
        run_by = self._binder.workspace.run_by
        return {c.path: runner for c in changes if (runner := run_by(f"{self._draft.root}/{c.path}"))}

    @cached_property
    def files(self) -> list[Difference]:
        return differences(self.changes, self._tree.read, self._run_by(self.changes))

    @cached_property
    def _history(self) -> History:
        return History(self._draft)

    @property
    def tests_passed(self) -> bool | None:
        """How the tests last ended on exactly this content. None if they have not run on it."""
        return self._history.tests_passed(self.draft_sha256) if self._is_whole and not self.merged else None

    @property
    def summary(self) -> str:
        return extent(self.files) + (f", {len(self.conflicts)} in conflict" if self.conflicts else "")

    def verdict(self) -> Line:
        """What the receipts say of the tests."""
        if (passed := self.tests_passed) is not None:
            return f"tests: {'passed' if passed else 'FAILED'} on exactly this content", "green" if passed else "red"
        if (whole := self._history.tests_passed(self.draft_sha256)) is None:
            return "tests: not run on this content", "yellow"
        but = "before your own changes were merged in" if self._is_whole else "with the files that you left out"
        return f"tests: not run on this content; they {'passed' if whole else 'FAILED'} on the draft {but}", "yellow"

    def overview(self) -> Iterator[Line]:
        yield f"draft {self.name}: {self.summary} in {exact(self._draft.root)}", "bold"
        for file in self.files:
            counts = f"  +{file.added} -{file.removed}" * bool(file.added or file.removed)
            merged = "  (merged with your own changes)" * (file.path in self._rebased.merged)
            mark = f"  RUNS BY ITSELF: {exact(file.run_by)}" if file.run_by else ""
            yield f"{'!' if mark else ' '} {file.title}{counts}{merged}{mark}", "yellow" if mark else None
        yield from ((f"! CONFLICT {exact(path)}: {exact(why)}", "red") for path, why in sorted(self.conflicts.items()))
        yield self.verdict()

    def _conflicting(self) -> list[Change]:
        return [change for change in self._drafted if change.path in self._rebased.conflicts]

    def lines(self) -> list[Line]:
        """Escaped text, each line with the name of a style: the summary, the calls, then the diff."""
        shown = [*self.overview(), *self._history.lines()]
        for file in self.files:
            shown += [("", None), *file.lines]
        for file in differences(conflicting := self._conflicting(), self._draft.base, self._run_by(conflicting)):
            shown += [("", None), (f"in conflict, as the draft has it: {file.title}", "bold"), *file.lines[1:]]
        return shown

    def apply(self) -> Result:
        """Call this only for a person who has seen `lines`: it is the pin. Raises DraftConflict."""
        draft, refusal = self._draft, f"draft {self.name} was not applied"
        if conflicts := self.conflicts or _unwritable(self._binder, (change.path for change in self.changes)):
            raise DraftConflict(refusal, conflicts)
        changes = [*self.changes, *(Change(path=p, before=None, folder=True) for p in self._rebased.new_folders)]
        with draft.locked():
            if draft.digest != self.draft_sha256:
                raise DraftConflict(refusal, {self.name: "the draft has changed since it was shown"})
            if not changes:
                undoing.let_go(draft, self._drafted)
                return Result(receipt={}, outcome="exited", exit_code=0)
            undoing.begin(draft, changes, self._drafted)
            try:
                result = _place(self._binder, draft, "apply", changes)
            except JailbindError:
                undoing.abandon(draft)
                raise
            undoing.finish(draft, self._drafted)
        return result

    def _pairs(self, prefix: str) -> Iterator[tuple[Version | None, Version | None]]:
        def version(path: str, content: bytes | None, mode: int | None) -> Version:
            return Version(prefix + path, content or b"", 0o100755 if (mode or 0) & 0o100 else 0o100644)

        def before(change: Change, in_draft: bool) -> Version | None:
            path, state = change.path, change.before or ""
            if state.startswith(LINK):
                return Version(prefix + path, os.fsencode(state[len(LINK) :]), 0o120000)
            if not is_file(change.before):
                return None
            if in_draft:
                return version(path, self._draft.base(path), self._draft.base_mode(path))
            return version(path, self._tree.read(path), self._tree.mode(path))

        changes = sorted([*self.changes, *self._conflicting()], key=lambda change: change.path)
        olds = {change.path: before(change, change.path in self.conflicts) for change in changes}
        removed = {change.path for change in changes if change.removes}
        renamed = {c.source: c.path for c in changes if c.source in removed and not c.before}
        for change in changes:
            old, origin = olds[change.path], olds.get(change.source or change.path)
            if change.path in renamed:
                continue
            if not is_file(change.after):
                yield old, None
                continue
            content = origin.content if origin and change.content is None else change.content
            kept = origin.mode if origin and origin.mode != 0o120000 else 0
            new = version(change.path, content, kept if change.mode is None else change.mode)
            if old and old.mode == 0o120000:
                yield from ((old, None), (None, new))
            else:
                yield origin if renamed.get(change.source or "") == change.path else old, new

    def export(self) -> bytes:
        """A patch that `git apply` takes. The log records its digest. A file in conflict is as the draft has it."""
        if closed := {path: why for path, why in self.conflicts.items() if path not in self._rebased.conflicts}:
            raise DraftConflict(f"draft {self.name} was not exported", closed)
        root = self._draft.root
        # Git takes a patch's paths from the top of the repository, and skips those outside its folder in silence.
        top = next((folder for folder in ancestors(root) if os.path.lexists(f"{folder}/.git")), root)
        patch = patch_of(self._pairs(f"{root}/"[len(top) + 1 :]))
        called = Called(0, False, self._binder.policy.sha256, patch_sha256=hashlib.sha256(patch).hexdigest())
        recorder = self._binder.recorder("draft export", self._draft)
        if not (result := recorder.placed(called, root, "draft", lambda: Settled(changed_by(())))).ok:
            raise JailbindError(f"the export could not be recorded: {result.detail}")
        return patch


class Drafts:
    """The drafts of a binder's workspace. What is done to them goes into its log."""

    def __init__(self, binder: "Binder") -> None:
        self._binder, self._root = binder, binder.workspace.root

    def names(self) -> list[str]:
        return Draft.names(self._root)

    def _open(self, name: str) -> Draft:
        own = self._binder.workspace.draft
        draft = own if own and own.name == name else Draft(self._root, name)
        if not (draft is own or draft.exists()):
            raise JailbindError(f"this workspace has no draft {name}; `jailbind draft list` shows those that it has")
        return draft

    def review(self, name: str, paths: Sequence[str] = ()) -> Review:
        """`paths` are files or folders, relative to the workspace. Without any, it is the whole draft."""
        return Review(self._binder, self._open(name), paths)

    def can_undo(self, name: str) -> bool:
        with (draft := self._open(name)).locked():
            return undoing.last(draft) is not None

    def undo(self, name: str) -> Result:
        """Take the last apply out of the workspace and back into the draft. Raises DraftConflict."""
        draft = self._open(name)
        recover(self._root)
        with draft.locked():
            if not (undo := undoing.last(draft)):
                raise JailbindError(f"draft {name} has no apply to undo")
            later = undoing.later_work(draft, undo)
            if conflicts := later or _unwritable(self._binder, (change.path for change in undo.reverse)):
                raise DraftConflict(f"undoing draft {name} would lose later work", conflicts)
            # Into the draft first: after a kill, the work is then in both places rather than in neither.
            absent = [change.path for change in undo.drafted if not draft.change(change.path)]
            draft.restore(undo.drafted, undo.bases, undo.modes)
            try:
                result = _place(self._binder, draft, "undo", undo.reverse)
            except DraftConflict:
                draft.forget(absent)
                raise
            undoing.forget(draft)
        return result

    def discard(self, name: str) -> None:
        self._open(name).discard()
