"""The place of one kept copy, and who is using it.

A slot is a folder among jailbind's caches. It holds the copy under `tree`, at the workspace's own absolute path, a
ledger, and a file that says in what state the last user left it.
"""

import contextlib
import fcntl
import functools
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from jailbind.fs import folders
from jailbind.fs.locations import cache_dir, private_dir
from jailbind.fs.paths import beneath
from jailbind.workspace import storage
from jailbind.workspace.drafts.overlay import parents
from jailbind.workspace.views import making
from jailbind.workspace.views.copy import Copy, Difference
from jailbind.workspace.views.ledger import Ledger
from jailbind.workspace.views.source import BLOB, FILE, TEXT, Source
from jailbind.workspace.views.watch import Seen, Watch, misses_mapped_writes

# The copy is as its ledger says; jailbind was changing it; a tool could write in it.
_CLEAN, _BUSY, _LENT = "clean", "busy", "lent"
_WAIT_SECONDS, _QUIET_SECONDS, _PROGRESS_SECONDS = 60, 1.0, 2.0


@functools.cache
def _boot() -> str:
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return "unknown"


class Hold:
    """One call's use of a slot. While it lasts, the slot is neither evicted nor given to another `owner`."""

    def __init__(self, folder: str) -> None:
        self.folder = private_dir(cache_dir(), folder)
        self._use = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self._state = os.open("state", os.O_RDWR | os.O_CREAT, 0o600, dir_fd=self._use)
        self._owner = ""
        self.state = _LENT

    def take(self, owner: str | None) -> bool:
        """Calls with the same `owner` can share the slot. If it was taken, call `share` once it is up to date."""
        deadline = time.monotonic() + (_WAIT_SECONDS if owner else 0)
        while not folders.try_lock(self._state):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.002)
        is_alone = folders.try_lock(self._use)
        state, boot, last_owner = (*os.pread(self._state, 256, 0).decode().split(), "", "", "")[:3]
        if not (is_alone or (owner == last_owner and folders.try_lock(self._use, shared=True))):
            return False
        # After a power cut, the disk may have kept the ledger and not the files.
        self.state = state if state == _CLEAN and boot == _boot() else _BUSY if state in (_CLEAN, _BUSY) else _LENT
        self._owner = owner or "-"
        return folders.is_at(self._use, self.folder)

    def mark(self, state: str) -> None:
        os.pwrite(self._state, f"{state} {_boot()} {self._owner}".ljust(256).encode(), 0)

    def mark_clean(self) -> None:
        self.mark(_CLEAN)

    def mark_unsound(self) -> None:
        self.mark(_LENT)

    def present(self) -> int:
        """The ctime that the file system would give to a change now."""
        os.utime(self._state)
        return os.fstat(self._state).st_ctime_ns

    def share(self) -> None:
        fcntl.flock(self._use, fcntl.LOCK_SH)
        fcntl.flock(self._state, fcntl.LOCK_UN)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._use)
        for fd in (self._use, self._state):
            # A child that was forked meanwhile shares the descriptor, so closing it may not be enough.
            fcntl.flock(fd, fcntl.LOCK_UN)
            os.close(fd)


class Slot:
    """What this process knows of a slot from one call to the next. Use it only with a Hold."""

    def __init__(self, folder: str, workspace: str) -> None:
        self.folder = folder
        self.top = f"{folder}/tree"
        self.ledger = Ledger(f"{folder}/ledger")
        self.copy = Copy(self.top + workspace, self.ledger)
        # The workspace's mark, and the source, that the copy was last made to match.
        self.mark: Any = None
        self.source: Source | None = None
        self._stale: set[str] = set()
        self._unannounced: set[str] = set()
        self._linked: set[int] = set()
        # Its time is when a tool last had the copy.
        self._used = f"{folder}/used"
        self._watch: Watch | None = None
        self._may_watch = True
        self._noted_size = -1
        self._is_in_use_again = False
        self._in_memory = misses_mapped_writes(folder)
        # What was made while a tool was running, which may have changed it before it was stamped.
        self._doubtful: set[tuple[str, str]] = set()

    def check(self, hold: Hold) -> None:
        """Learn what has happened to the copy since this process last used it."""
        changed = self.ledger.catch_up()
        if hold.state == _LENT or "" not in self.ledger.rows or not os.path.isdir(self.copy.root):
            # Its user died, and a process of that call may yet be writing. A rule of its jail names the old inode.
            hold.mark(_LENT)
            self.copy.start_afresh()
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._used)
            self._noted_size = -1
            changed = None
        hold.mark(_BUSY)
        if changed is None or hold.state != _CLEAN:
            self.source = None
            self._stop_watching()
        if hold.state == _BUSY:
            # A folder may have been stamped with half a file in it, so each is listed whatever its time.
            self._undo(self.ledger.rows, {(folder, "") for folder in self.ledger.rows})
        elif changed is None:
            self._undo(self.copy.folders_that_changed())
        elif self._watch or changed:
            self._stale |= changed
            self.copy.made.update(self._entries(changed))
            self._undo(self._suspects(self._seen()) if self._watch else ())

    def _stale_folders(self, source: Source, changed: set[str] | None) -> set[str]:
        """`changed` has the absolute paths that the workspace has announced since `mark`, or is None for any."""
        if self.source is None or changed is None:
            return set(self.ledger.rows)
        stale = self._stale | self._unannounced | source.folders_that_differ_from(self.source)
        for path in (path[len(source.root) + 1 :] for path in changed if beneath(path, source.root)):
            # What a folder holds, two levels down, decides whether it is copied.
            stale.update(parents(path)[:3], self.ledger.beneath(path))
            # A folder that the draft removed shows for as long as there is anything else in it.
            stale.update(folder for folder in parents(path) if folder in source.overlay.names)
        return stale

    def differs_from(self, source: Source, changed: set[str] | None) -> bool:
        rows = ((folder, self.ledger.rows.get(folder)) for folder in self._stale_folders(source, changed))
        return any(row and source.origins(folder, row.origin[1]) != row.origins for folder, row in rows)

    def update(self, source: Source, changed: set[str] | None) -> None:
        stale = self._stale_folders(source, changed)
        # If this fails half-way, everything is compared the next time.
        earlier, self.source = self.source, None
        try:
            used = os.stat(self._used).st_mtime_ns if os.path.exists(self._used) else 0
            self.copy.update(source, stale, used, self._progress(source))
            # Nothing is announced for a file's first name when it gets a second, or is written through that.
            if earlier and not self._linked.issuperset(source.unannounced):
                self.copy.update(source, self.ledger.rows.keys() - stale, used, self._progress(source))
        finally:
            self.ledger.save()
        self._linked.update(source.unannounced)
        self._unannounced.update(*source.unannounced.values())
        self.source, self._stale = source, set()
        self._is_in_use_again = earlier is not None

    def note_use(self) -> None:
        """Whatever a tool has built from the copy so far is older than this moment."""
        fd = os.open(self._used, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.utime(fd, ns=(time.time_ns(),) * 2)
        finally:
            os.close(fd)

    def _progress(self, source: Source) -> Callable[[], None]:
        due = time.monotonic() + _QUIET_SECONDS

        def on_folder() -> None:
            nonlocal due
            if time.monotonic() > due:
                import logging

                # A first copy that is cut short then goes on from here.
                self.ledger.save()
                done, size = len(self.ledger.rows), self.ledger.size >> 20
                words = "jailbind: copying the workspace, which later calls reuse: %d of at most %d folders, %d MiB"
                logging.getLogger("jailbind").warning(words, done, max(done, source.folder_count), size)
                due = time.monotonic() + _PROGRESS_SECONDS

        return on_folder

    def lend(self, hold: Hold, writable: bool, running: bool = False) -> None:
        """The copy is up to date, and a tool is about to use it. With `running`, it has been all along."""
        made, self.copy.made = self.copy.made, set()
        if writable:
            was_watching = self._watch is not None
            self._keep_watching(made)
            if running:
                self._doubtful |= made
                if self._watch and not was_watching:
                    self._watch.lose_track()
            elif self._watch:
                self._watch.forget()
            making.settle(os.stat(f"{self.folder}/ledger").st_ctime_ns, hold.present)
        if self._noted_size != self.ledger.size >> 16:
            self._noted_size = self.ledger.size >> 16
            storage.note_size(self.folder, self.ledger.size)
        hold.mark(_LENT if writable else _CLEAN)

    def _keep_watching(self, made: set[tuple[str, str]]) -> None:
        try:
            # A process that makes one call does better to look at every file afterwards.
            if not self._watch and self._may_watch and (self._is_in_use_again or self._in_memory):
                made = set(self._entries(self.ledger.rows))
                self._watch = Watch(self.copy.root, len(made))
            for folder, name in made if self._watch else ():
                if (
                    self._watch
                    and (row := self.ledger.rows.get(folder))
                    and (not name or _is_file(row.origins.get(name)))
                ):
                    self._watch.add(folder, name)
        except OSError:
            self._stop_watching()
            self._may_watch = False

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch = None

    def _entries(self, among: Iterable[str]) -> Iterator[tuple[str, str]]:
        for folder in among:
            if row := self.ledger.rows.get(folder):
                yield folder, ""
                yield from ((folder, name) for name, origin in row.origins.items() if _is_file(origin))

    def _seen(self) -> Seen:
        return self._watch.seen() if self._watch else None

    def _suspects(self, seen: Seen) -> Iterable[str]:
        return self.ledger.rows if seen is None else {folder for folder, _ in seen}

    def is_untouched(self) -> bool:
        return self._seen() == set()

    def changed_modes(self) -> dict[str, int]:
        return self.copy.changed_modes(self._suspects(self._seen()))

    def was_only_read(self) -> bool:
        """At the cost of the files that were opened, and not of all that their folders hold."""
        if (seen := self._seen()) is None or self._opened(seen):
            return False
        return all(name and self.copy.has_as_left(folder, name) for folder, name in seen)

    def differences(self) -> list[Difference]:
        """What the tool has done so far."""
        seen = self._seen()
        return self.copy.differences(self._suspects(seen), self._opened(seen))[0]

    def _opened(self, seen: Seen) -> set[tuple[str, str]]:
        """The entries whose times cannot be trusted to show a change."""
        if not self._in_memory:
            return set()
        return set(self._entries(self.ledger.rows)) if seen is None else set(seen)

    def _undo(self, suspects: Iterable[str], distrusted: Collection[tuple[str, str]] = ()) -> None:
        self._stale |= self.copy.undo(*self.copy.differences(suspects, distrusted))

    def take_back(self, running: bool = False, spare: Callable[[list[Difference]], None] | None = None) -> None:
        """Undo what the tool did. `spare` may first move some of its files away."""
        seen = self._watch.forget() if self._watch else None
        suspects, distrusted = set(self._suspects(seen)), self._opened(seen)
        if not running:
            distrusted, self._doubtful = distrusted | self._doubtful, set()
            suspects |= {folder for folder, _ in distrusted}
        differences, touched = self.copy.differences(suspects, distrusted)
        if spare:
            spare(differences)
        self._stale |= self.copy.undo(differences, touched)
        self.ledger.save()
        if self._watch and not running:
            self._watch.forget()


def _is_file(origin: tuple[Any, ...] | None) -> bool:
    return origin is not None and origin[0] in (FILE, BLOB, TEXT)
