"""An index of the names under a folder, kept true between calls without walking it again."""

import itertools
import os

from jailbind.fs.listing import Folder, StoredFolder
from jailbind.kernel import inotify
from jailbind.workspace import stored
from jailbind.workspace.secrets import enters_git

# git names these itself, and they are most of a repository's folders.
_GIT_BULK = ("objects", "refs", "logs", "lfs", "rr-cache")
_MOST_REMEMBERED = 100_000
# For each folder: whether it has pointers, then what makes a StoredFolder.
_Records = dict[str, tuple[bool, tuple[int, int], int, dict[str, int], bytes]]
# One series for all journals, so that a mark from a tree that was dropped is older than any tree made since.
_marks = itertools.count(1)


class Journal:
    """Paths in the order of their last change."""

    def __init__(self) -> None:
        self._marks: dict[str, int] = {}
        self.lose_track()

    def lose_track(self) -> None:
        self._marks.clear()
        self.mark = self._first = next(_marks)

    def add(self, path: str) -> None:
        if len(self._marks) >= _MOST_REMEMBERED:
            self.lose_track()
        self._marks.pop(path, None)
        self.mark = self._marks[path] = next(_marks)

    def since(self, mark: int | None) -> set[str] | None:
        """None if that is not known."""
        if mark is None or mark < self._first:
            return None
        return set(itertools.takewhile(lambda path: self._marks[path] > mark, reversed(self._marks)))


def _has_pointers(folder: Folder) -> bool:
    names = folder.files
    return bool(folder.links) or "HEAD" in names or ".git" in names or ".git" in folder.folders or not folder.readable


class Tree:
    """The caller holds a lock. Folders with a name in `deferred` are entered only once the whole tree is asked for."""

    def __init__(
        self, root: str, skip: frozenset[str], in_git: bool = False, deferred: frozenset[str] = frozenset()
    ) -> None:
        self.root = root
        self.folders: dict[str, Folder] = {}
        # The folders that can decide what is hidden elsewhere: with links or git's files, or closed to a listing.
        self.with_pointers: set[str] = set()
        # The folders whose entries changed, and the entries that changed in name, content or mode.
        self.relisted, self.touched = Journal(), Journal()
        self._skip = skip
        self._in_git = in_git
        self._deferred = deferred
        self._unentered: set[str] = set()
        self._watches: inotify.Watches | None = None
        self._may_watch = True
        self._root_inode = 0, 0
        self._stored: _Records = {}
        self._unstored = 0

    @property
    def version(self) -> int:
        """Changes whenever a name or an inode has."""
        return self.relisted.mark

    def refresh(self, whole: bool = True) -> None:
        waiting = []
        if whole and self._deferred:
            waiting = [path for path in self._unentered if self._is_listed(path)]
            self._deferred = frozenset()
            self.touched.lose_track()
        if not self.folders:
            # A process that makes one call never pays for watches.
            self._stored, waiting = stored.load(self.root), [self.root]
        else:
            for path in sorted(self._stale()):
                if path in self.folders:
                    self._scan([path])
        if waiting:
            self._scan([path for path in waiting if path == self.root or self._is_listed(path)])
            self.relisted.lose_track()
            if not whole:
                self.store()

    def _is_listed(self, path: str) -> bool:
        parent, _, name = path.rpartition("/")
        return parent in self.folders and name in self.folders[parent].folders

    def _stale(self) -> set[str]:
        changes = self._watches.changes() if self._watches else None
        if changes is None or not self._is_same_root():
            if self._may_watch:
                self._start_watching()
            self.touched.lose_track()
            return {path for path, folder in self.folders.items() if not folder.is_current(path)}
        folders, entries = changes
        for path in entries:
            self.touched.add(path)
        # A folder's mode decides whether it can be listed.
        return folders | (entries & self.folders.keys())

    def _is_same_root(self) -> bool:
        """Nothing announces that another folder has taken the root's name."""
        try:
            status = os.lstat(self.root)
        except OSError:
            return False
        known, self._root_inode = self._root_inode, (status.st_dev, status.st_ino)
        return known == self._root_inode and self.folders[self.root].readable

    def _list(self, path: str) -> tuple[Folder, bool]:
        if record := self._stored.get(path):
            folder: Folder = StoredFolder(*record[1:])
            if folder.is_current(path):
                return folder, record[0]
        folder = Folder(path)
        if path not in self.folders:
            self._unstored += 1 + len(folder.files)
        return folder, _has_pointers(folder)

    def _scan(self, waiting: list[str]) -> None:
        folders, is_first = self.folders, not self.folders
        while waiting:
            path = waiting.pop()
            if self._watches:
                # Before the listing, so that no change falls between the two.
                self._watch(path)
            old, (new, has_pointers) = folders.get(path), self._list(path)
            if self._watches and new.readable and new.device != folders[self.root].device:
                self._check_mount(path)
            if old:
                if old.listing() == new.listing():
                    old.stamp = new.stamp
                    continue
                self.with_pointers.discard(path)
                new.seen = {name: ctime for name, ctime in old.seen.items() if name in new.files}
                for name, inode in old.folders.items():
                    if new.folders.get(name) != inode:
                        self._forget(f"{path}/{name}")
            folders[path] = new
            if not is_first:
                self.relisted.add(path)
            if has_pointers:
                self.with_pointers.add(path)
            is_git = has_pointers and "HEAD" in new.files and (self._in_git or enters_git(path[len(self.root) :]))
            for name in new.folders:
                child = f"{path}/{name}"
                if name in self._deferred:
                    self._unentered.add(child)
                elif child not in folders and child not in self._skip and not (is_git and name in _GIT_BULK):
                    waiting.append(child)
                    if not is_first:
                        # It was not watched yet, and may have been filled meanwhile.
                        self.touched.add(child)

    def _forget(self, top: str) -> None:
        waiting = [top]
        while waiting:
            path = waiting.pop()
            if folder := self.folders.pop(path, None):
                self.relisted.add(path)
                self.with_pointers.discard(path)
                waiting += [f"{path}/{name}" for name in folder.folders]

    def store(self, files_read: int = 0) -> None:
        """For the next process, if that would save it enough."""
        self._unstored += files_read
        if self._unstored >= stored.WORTH_STORING:
            self._unstored = 0
            # What lies in a folder that this process has not entered may serve the next one.
            unentered = tuple(f"{path}/" for path in self._unentered if self._deferred)
            records = {path: record for path, record in self._stored.items() if f"{path}/".startswith(unentered)}
            for path, folder in self.folders.items():
                if folder.stamp:
                    pointers = path in self.with_pointers
                    records[path] = pointers, folder.stamp, folder.device, folder.folders, folder.packed()
            stored.save(self.root, records)
        if not self._deferred:
            self._stored = {}

    def _check_mount(self, path: str) -> None:
        if not inotify.announces_changes(path):
            self.close()

    def _start_watching(self) -> None:
        self._may_watch = False
        mounts = {folder.device: path for path, folder in self.folders.items() if folder.readable}
        try:
            # The budget is the user's, and their editor needs most of it.
            if (
                all(map(inotify.announces_changes, mounts.values()))
                and len(self.folders) <= inotify.watch_budget() // 2
            ):
                status = os.lstat(self.root)
                self._root_inode = status.st_dev, status.st_ino
                self._watches = inotify.Watches()
        except OSError:
            return
        for path in self.folders:
            self._watch(path)

    def _watch(self, path: str) -> None:
        if self._watches:
            try:
                self._watches.add(path)
            except (FileNotFoundError, NotADirectoryError):
                pass  # Its parent announces that.
            except OSError:
                if os.access(path, os.R_OK):
                    self.close()

    def close(self) -> None:
        """Stop watching. From now on every folder's ctime is checked."""
        self._may_watch = False
        self.touched.lose_track()
        if self._watches:
            self._watches.close()
            self._watches = None
