"""A workspace's drafts, for a program or the command line."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jailbind.approvals.placing.transaction import recover
from jailbind.approvals.review import undoing
from jailbind.approvals.review.landing import DraftConflict, land, unwritable
from jailbind.approvals.review.review import Review
from jailbind.errors import JailbindError
from jailbind.result import Result
from jailbind.workspace.drafts.store import Draft

if TYPE_CHECKING:
    from jailbind.binder import Binder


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
            if conflicts := later or unwritable(self._binder, (change.path for change in undo.reverse)):
                raise DraftConflict(f"undoing draft {name} would lose later work", conflicts)
            # Into the draft first: after a kill, the work is then in both places rather than in neither.
            absent = [change.path for change in undo.drafted if not draft.change(change.path)]
            draft.restore(undo.drafted, undo.bases, undo.modes)
            try:
                result = land(self._binder, draft, "undo", undoing.sparing(draft, undo.reverse))
            except DraftConflict:
                draft.forget(absent)
                raise
            undoing.forget(draft)
        return result

    def discard(self, name: str) -> None:
        self._open(name).discard()
