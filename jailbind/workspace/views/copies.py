"""Views that are copies: finding a free one, lending it to a call, and taking it back."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from jailbind.errors import JailUnavailable
from jailbind.fs import folders
from jailbind.fs.change import is_file
from jailbind.fs.files import read_small
from jailbind.fs.paths import beneath
from jailbind.workspace import storage
from jailbind.workspace.drafts.overlay import Overlay
from jailbind.workspace.git import repository as repositories
from jailbind.workspace.git.repository import Repository
from jailbind.workspace.secrets import Reason, Secrecy
from jailbind.workspace.views import ancestors, making
from jailbind.workspace.views.kept import Kept
from jailbind.workspace.views.making import BlobGone
from jailbind.workspace.views.slot import Hold, Slot
from jailbind.workspace.views.source import Shape, Source
from jailbind.workspace.views.view import View
from jailbind.workspace.workspace import Workspace

if TYPE_CHECKING:
    from jailbind.fs.change import Change
    from jailbind.workspace.restrictions import Restrictions


class Wanted(NamedTuple):
    """The copy that one call needs."""

    shape: Shape
    secrecy: Secrecy
    # Calls with the same owner may read one copy together. With None, the call has it alone.
    owner: str | None
    # What the jail may read outside the workspace.
    granted: Iterable[str] = ()
    # The tool's own folder among the caches, and what to keep there.
    cache: str | None = None
    keep: "Keep | None" = None
    # The copy holds the draft's own files and no others.
    draft_only: bool = False
    # The tool may run git, and expects it to find the repository.
    with_git: bool = False
    # The search of the whole workspace that has just been made, if one has.
    surveyed: "Restrictions | None" = None


class Keep(NamedTuple):
    matches: "Callable[[str, bool], bool]"
    executables: bool


class _Tracking:
    def __init__(self, workspace: Workspace, secrecy: Secrecy) -> None:
        self._workspace = workspace
        self._secrecy = secrecy
        self.is_tracked = workspace.is_tracked
        self.as_committed: set[str] = set()

    def hides(self, path: str) -> bool:
        return bool(self._secrecy.hides(path))

    def fixture(self, path: str) -> tuple[bytes, int] | None:
        """What is committed is no secret from code that can run git, unless the operator has named it."""
        if self._workspace.why_hidden(path, self._secrecy) in (Reason.PATTERN, None) or not self.is_tracked(path):
            return None
        found = self._workspace.committed(path)
        if found and found[0] == read_small(path, len(found[0])):
            self.as_committed.add(path[len(self._workspace.root) + 1 :])
        return found and (found[0], found[1] & 0o777)


class Copies:
    """One workspace's copies, as this process knows them."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._slots: dict[str, Slot] = {}

    def lend(self, wanted: Wanted) -> "CopyView":
        try:
            return self._first_free(wanted)
        except OSError as error:
            words = f"the workspace could not be copied to jailbind's cache folder: {error.strerror}"
            raise JailUnavailable(words) from error

    def _first_free(self, wanted: Wanted) -> "CopyView":
        root = self._workspace.root
        # The first free one, so that a tool has the same path from call to call: build caches are keyed by path.
        for number in itertools.count():
            hold = Hold(f"{storage.workspace_folder(root)}/{storage.COPY}{wanted.shape.key}-{number}")
            try:
                if hold.take(wanted.owner):
                    if hold.folder not in self._slots:
                        self._slots[hold.folder] = Slot(hold.folder, root)
                    return CopyView(self._workspace, wanted, self._slots[hold.folder], hold)
            except BaseException:
                hold.close()
                raise
            hold.close()
        raise AssertionError


class CopyView(View):
    is_copy = True

    def __init__(self, workspace: Workspace, wanted: Wanted, slot: Slot, hold: Hold) -> None:
        super().__init__(slot.copy.root)
        self.is_writable = wanted.shape.writable
        self._workspace = workspace
        self._wanted = wanted
        self._slot = slot
        self._hold: Hold | None = hold
        # False while it is being refreshed, and for good if that fails.
        self._is_sound = True
        self._tracking = _Tracking(workspace, wanted.secrecy)
        store = wanted.cache and f"{wanted.cache}/kept-{os.path.basename(slot.folder)}"
        self._kept = Kept(store, *wanted.keep) if wanted.keep else Kept(None, lambda *_: False, False)
        slot.check(hold)
        self._update(is_new=True)
        slot.lend(hold, self.is_writable)
        self._kept.restore(slot.copy)
        self._since = hold.present() if self._kept.restored else 0
        if self._kept.restored:
            making.settle(self._since, hold.present)
        hold.share()
        self._wanted = wanted._replace(surveyed=None)

    def _overlay(self) -> Overlay:
        draft, earlier = self._workspace.draft, self._slot.source
        return draft.overlay() if draft else earlier.overlay if earlier else Overlay(self._workspace.root, {})

    def _look(self, repository: Repository | None) -> tuple[Source, int | None, set[str] | None]:
        """The workspace and the draft as they are now, with the index's mark and what it has announced since."""
        wanted, slot, overlay = self._wanted, self._slot, self._overlay()
        if wanted.draft_only:
            return Source(wanted.shape, self.root, {}, set(), overlay, self._tracking), None, set()
        mark = changed = None
        # Asking again would have the index start its watches, which a single call cannot repay.
        if not (found := None if slot.source else wanted.surveyed):
            mark, changed, found = self._workspace.changes_since(slot.mark, wanted.secrecy)
        is_top = bool(repository and not repository.prefix)
        return (
            Source(wanted.shape, self.root, found.folders, found.hidden, overlay, self._tracking, is_top),
            mark,
            changed,
        )

    def _update(self, is_new: bool = False) -> None:
        workspace, wanted, slot = self._workspace, self._wanted, self._slot
        self._repository = repository = None if wanted.draft_only else repositories.find(workspace.root)
        while True:
            source, mark, changed = self._look(repository)
            try:
                slot.update(source, changed)
                break
            except BlobGone:
                if self._overlay() is source.overlay:
                    raise JailUnavailable("the draft is damaged: the content of one of its files is lost") from None
        slot.mark, self._source, self.size = mark, source, slot.ledger.size
        self.tree = slot.copy.generation
        drafted = source.overlay.entries.items() if self.is_writable or wanted.with_git else ()
        self.withheld = tuple(path for path, entry in drafted if is_file(entry.now) and self._tracking.hides(path))
        self.fixtures = frozenset(self._tracking.as_committed)
        self.draft_digest = source.overlay.digest if workspace.draft else None
        if not wanted.draft_only:
            links = ancestors.links_for(workspace.root, wanted.granted)
            above = repository.top if repository and repository.prefix else None
            ancestors.mirror(slot.top, workspace.root, links, above, source.hidden)
        if repository and is_new and self.is_writable:
            # No ledger covers it, so nothing that an earlier call had there is kept.
            folders.empty(f"{slot.top}{repository.top}/.git")
        if repository and wanted.with_git:
            from jailbind.workspace.git import private

            top = slot.top + repository.top
            private.place(repository, f"{top}/.git", top)
            self.git_top = top if repository.prefix else None

    def moved(self, path: str) -> str:
        return self._slot.top + path if beneath(path, self._workspace.root) else path

    def changes(self) -> "list[Change]":
        if not self.is_writable or self._slot.was_only_read():
            return []
        from jailbind.workspace.views.staged import Staging

        def is_unwritable(path: str) -> bool:
            return self._workspace.refuses_write(path, self._wanted.secrecy)

        staging = Staging(self._slot.copy, self._source, self._kept, self._since, is_unwritable)
        return staging.changes(self._slot.changed_modes(), self._slot.differences())

    def is_behind(self) -> bool:
        source, mark, changed = self._look(self._repository)
        if source.overlay.digest != self._source.overlay.digest or self._slot.differs_from(source, changed):
            return True
        self._slot.mark = mark
        return False

    def refresh(self) -> None:
        if self._hold and (self.is_behind() or (self.is_writable and not self._slot.is_untouched())):
            self._is_sound = False
            self._hold.mark_unsound()
            try:
                self._slot.note_use()
                if self.is_writable:
                    self._slot.take_back(running=True)
                self._update()
                self._slot.lend(self._hold, self.is_writable, running=True)
                self._is_sound = True
            except OSError as error:
                raise JailUnavailable(f"the copy could not be brought up to date: {error.strerror}") from error

    def close(self, keep: bool = False) -> None:
        if not (hold := self._hold):
            return
        self._hold, copy = None, self._slot.copy
        # A copy that cannot be put right stays marked as lent, and is made afresh for the next call.
        with contextlib.closing(hold), contextlib.suppress(OSError):
            self._slot.note_use()
            if self.is_writable and self._is_sound:
                self._slot.take_back(spare=(lambda found: self._kept.save(copy, found)) if keep else None)
                hold.mark_clean()
