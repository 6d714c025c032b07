"""An index of the names under a folder, kept true between calls without walking it again."""

import os
import time

from jailbind.fs.listing import Folder
from jailbind.kernel import inotify
from jailbind.workspace.secrets import enters_git

# git names these itself, and they are most of a repository's folders.
_GIT_BULK = ("objects", "refs", "logs", "lfs", "rr-cache")
# inotify says nothing of a new mount, so the ctimes are checked this often all the same.
_RECHECK_SECONDS = 30


class Tree:
    """`version` changes whenever a name or an inode under `root` has. The caller holds a lock."""

    def __init__(self, root: str, skip: frozenset[str], in_git: bool = False) -> None:
        self.root = root
        self.folders: dict[str, Folder] = {}
        self.version = 0
        self._skip = skip
        self._in_git = in_git
        self._inotify: int | None = None
        self._may_watch = True
        self._watched: dict[int, str] = {}
        # The monotonic clock starts at boot, so 0 could pass for a moment ago.
        self._checked = float("-inf")

    def refresh(self) -> None:
        if not self.folders:
            # A process that makes one call never pays for watches.
            self._scan(self.root)
            return
        if self._may_watch:
            self._start_watching()
        events = {inotify.OVERFLOW} if self._inotify is None else inotify.changed(self._inotify)
        stale = [self._watched[number] for number in events if number in self._watched]
        if inotify.OVERFLOW in events or time.monotonic() - self._checked > _RECHECK_SECONDS:
            self._checked = time.monotonic()
            stale += [path for path, folder in self.folders.items() if not folder.is_current(path)]
        elif not self.folders[self.root].is_current(self.root):
            stale.append(self.root)  # Nothing announces that another folder has taken the root's name.
        for path in sorted(stale):
            if path in self.folders:
                self._scan(path)

    def _scan(self, top: str) -> None:
        waiting = [top]
        while waiting:
            path = waiting.pop()
            # Before the listing, so that no change falls between the two.
            self._watch(path)
            old, new = self.folders.get(path), Folder(path)
            if new.readable and new.device != self.folders.get(self.root, new).device:
                self._check_mount(path)
            if old and old.listing() == new.listing():
                old.stamp = new.stamp
                continue
            self.folders[path] = new
            self.version += 1
            before = old.folders if old else {}
            for name, inode in before.items():
                if new.folders.get(name) != inode:
                    self._forget(f"{path}/{name}")
            is_git = "HEAD" in new.files and (self._in_git or enters_git(path[len(self.root) :]))
            for name in new.folders:
                child = f"{path}/{name}"
                if child not in self.folders and child not in self._skip and not (is_git and name in _GIT_BULK):
                    waiting.append(child)

    def _forget(self, top: str) -> None:
        waiting = [top]
        while waiting:
            path = waiting.pop()
            if folder := self.folders.pop(path, None):
                waiting += [f"{path}/{name}" for name in folder.folders]

    def _check_mount(self, path: str) -> None:
        if not inotify.announces_changes(path):
            self.close()

    def _start_watching(self) -> None:
        self._may_watch = False
        try:
            # The budget is the user's, and their editor needs most of it.
            if inotify.announces_changes(self.root) and len(self.folders) <= inotify.watch_budget() // 4:
                self._inotify = inotify.create()
        except OSError:
            return
        for path in self.folders:
            self._watch(path)

    def _watch(self, path: str) -> None:
        if self._inotify is not None:
            try:
                self._watched[inotify.watch(self._inotify, path)] = path
            except (FileNotFoundError, NotADirectoryError):
                pass  # Its parent announces that.
            except OSError:
                self.close()

    def close(self) -> None:
        """Stop watching. From now on every folder's ctime is checked."""
        self._may_watch = False
        if self._inotify is not None:
            os.close(self._inotify)
            self._inotify = None

    __del__ = close
