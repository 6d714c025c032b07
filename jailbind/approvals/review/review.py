"""One draft as a person is shown it, and applying or exporting exactly that."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from jailbind.approvals.differences import Difference, Line, differences, extent
from jailbind.approvals.edits.workbench import RealTree
from jailbind.approvals.outcomes import changed_by
from jailbind.approvals.placing.transaction import recover
from jailbind.approvals.review import undoing
from jailbind.approvals.review.exporting import Version, pairs, patch_of
from jailbind.approvals.review.history import Call, History, selection
from jailbind.approvals.review.landing import DraftConflict, land, unwritable
from jailbind.approvals.review.lateness import changed_since
from jailbind.approvals.review.rebasing import Rebased, select, within
from jailbind.errors import JailbindError
from jailbind.fs.change import Change, digest, is_file
from jailbind.fs.files import read_small
from jailbind.fs.paths import ancestors, beneath
from jailbind.receipts.recorder import Called, Settled
from jailbind.result import Result
from jailbind.text import exact
from jailbind.workspace.drafts.store import Draft
from jailbind.workspace.spelling import respelled

if TYPE_CHECKING:
    from jailbind.binder import Binder

_MOST_NAMED = 3


def _object_format(top: str) -> str:
    """Git applies a binary patch only if its ids are of the repository's kind."""
    config = read_small(f"{top}/.git/config") or b""
    return "sha256" if re.search(rb"(?im)^\s*objectformat\s*=\s*sha256", config) else "sha1"


class Review:
    """A draft, or some paths of it, against the workspace as both are now. `apply` makes exactly what `lines` shows."""

    def __init__(self, binder: "Binder", draft: Draft, paths: Sequence[str] = ()) -> None:
        self._binder, self._draft, self._tree = binder, draft, RealTree(draft.root)
        self.name, self.workspace = draft.name, draft.root
        recover(draft.root)
        with draft.locked():
            undoing.settle(draft)
            self.draft_sha256, everything = draft.digest, draft.changes()
            chosen = [self._relative(os.fspath(path)) for path in paths]
            for path in chosen:
                if not any(within(change.path, [path]) for change in everything):
                    raise JailbindError(f"draft {draft.name} changes nothing at {exact(path)}")
            self._drafted = select(everything, chosen) if chosen else everything
            closed = unwritable(binder, (change.path for change in self._drafted))
            self._rebased = Rebased(draft, [change for change in self._drafted if change.path not in closed])
        self._is_whole = len(self._drafted) == len(everything)
        self.changes = [change for _, change in sorted(self._rebased.changes.items())]
        # Why each of these paths cannot be applied.
        self.conflicts = self._rebased.conflicts | closed
        # The paths where the person's own changes are merged in.
        self.merged = sorted(self._rebased.merged & self._rebased.changes.keys())

    def _relative(self, path: str) -> str:
        roots = (root for root in (self._binder.workspace.as_given, self._draft.root) if beneath(path, root))
        named = next((os.path.relpath(path, root) for root in roots), path)
        return respelled(self._draft.root, os.path.normpath(named))

    def _run_by(self, changes: Iterable[Change]) -> dict[str, str]:
        run_by = self._binder.workspace.run_by
        return {c.path: runner for c in changes if (runner := run_by(f"{self._draft.root}/{c.path}"))}

    @cached_property
    def files(self) -> list[Difference]:
        return differences(self.changes, self._tree.read, self._run_by(self.changes))

    @cached_property
    def _history(self) -> History:
        return History(self._draft)

    @cached_property
    def _test(self) -> Call | None:
        return self._history.deciding_test(self.draft_sha256, self._binder)

    @cached_property
    def _untested(self) -> str | None:
        """How what would be applied, or the workspace around it, differs from what the tests saw."""
        if not self._is_whole:
            return "with the files that you left out"
        if self.merged or self.conflicts:
            return f"before your own changes {'were merged in' if self.merged else 'came into conflict with it'}"
        root = self._draft.root
        skipped = {*self._binder.workspace.private, *self._draft.logs(), *(f"{root}/{c.path}" for c in self._drafted)}
        found = changed_since(root, self._test.began_ns, skipped) if self._test else ()
        if not (paths := list(itertools.islice(found, _MOST_NAMED + 1))):
            return None
        named = [path for path in paths if not path.endswith("/")] or paths
        more = " and more" * (len(named) > _MOST_NAMED)
        return f"before changes in the workspace: {', '.join(named[:_MOST_NAMED])}{more}"

    @property
    def tests_passed(self) -> bool | None:
        """How the tests last ended on exactly this content. None if they have not run on it."""
        return self._test.ok if self._test and not self._untested else None

    @property
    def summary(self) -> str:
        return extent(self.files) + (f", {len(self.conflicts)} in conflict" if self.conflicts else "")

    def verdict(self) -> Line:
        """What the receipts say of the tests."""
        if not (test := self._test):
            return "tests: not run on this content", "yellow"
        ending = "passed" if test.ok else "FAILED"
        if self._untested:
            return exact(f"tests: not run on this content; they {ending} on the draft {self._untested}"), "yellow"
        which = f" (a selection: {test.command})" if selection(test, self._binder) else ""
        return exact(f"tests: {ending} on exactly this content{which}"), "green" if test.ok else "red"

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
        if conflicts := self.conflicts or unwritable(self._binder, (change.path for change in self.changes)):
            raise DraftConflict(refusal, conflicts)
        changes = [*self.changes, *(Change(path=p, before=None, folder=True) for p in self._rebased.new_folders)]
        with draft.locked():
            if draft.digest != self.draft_sha256:
                raise DraftConflict(refusal, {self.name: "the draft has changed since it was shown"})
            if not changes:
                undoing.let_go(draft, self._drafted)
                return Result(receipt={}, outcome="exited", exit_code=0)
            try:
                undoing.begin(draft, changes, self._drafted)
            except OSError as error:
                raise DraftConflict(refusal, {self.name: f"no undo could be kept: {error.strerror}"}) from None
            try:
                result = land(self._binder, draft, "apply", changes)
            except JailbindError:
                undoing.abandon(draft)
                raise
            undoing.finish(draft, self._drafted)
        return result

    def _old_version(self, change: Change) -> Version | None:
        path, draft = change.path, self._draft
        if not is_file(change.before):
            return Version.of_link(path, change.before)
        if path in self.conflicts:
            return Version.of_file(path, draft.base(path), draft.base_mode(path))
        if digest(content := undoing.old_content(draft, change)) != change.before:
            raise DraftConflict(f"draft {self.name} was not exported", {path: "it has changed since it was shown"})
        return Version.of_file(path, content, self._tree.mode(path))

    def export(self) -> bytes:
        """A patch that `git apply` takes. The log records its digest. A file in conflict is as the draft has it."""
        if closed := {path: why for path, why in self.conflicts.items() if path not in self._rebased.conflicts}:
            raise DraftConflict(f"draft {self.name} was not exported", closed)
        root = self._draft.root
        # Git takes a patch's paths from the top of the repository, and skips those outside its folder in silence.
        top = next((folder for folder in ancestors(root) if os.path.lexists(f"{folder}/.git")), root)
        changes = sorted([*self.changes, *self._conflicting()], key=lambda change: change.path)
        olds = {change.path: self._old_version(change) for change in changes}
        patch = patch_of(pairs(changes, olds), f"{root}/"[len(top) + 1 :], _object_format(top))
        called = Called(0, False, self._binder.policy.sha256, patch_sha256=hashlib.sha256(patch).hexdigest())
        recorder = self._binder.recorder("draft export", self._draft)
        if not (result := recorder.placed(called, root, "draft", lambda: Settled(changed_by(())))).ok:
            raise JailbindError(f"the export could not be recorded: {result.detail}")
        return patch
