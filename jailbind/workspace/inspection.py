"""The rules for hiding that look at a file itself: its content, its mode, and what git knows of it."""

import functools
import os
import re
import stat
import time
from collections.abc import Callable

from jailbind.fs.listing import Folder, is_settled
from jailbind.workspace import autorun, secrets
from jailbind.workspace.git.checkouts import Checkout, Checkouts
from jailbind.workspace.names import shipped
from jailbind.workspace.secrets import Reason, Secrecy

_HEAD_BYTES, _SHORTEST_KEY = 8192, 24
_BY_OTHERS = stat.S_IRGRP | stat.S_IROTH
_BEFORE_TEXT = b"\xef\xbb\xbf \t\r\n"


@functools.cache
def _key_start() -> Callable[[bytes], object]:
    return re.compile("|".join(shipped("secrets")["private_keys"]).encode()).match


def _starts_with_key(path: str, fd: int | None = None) -> bool:
    try:
        opened = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY) if fd is None else fd
        try:
            return bool(_key_start()(os.pread(opened, _HEAD_BYTES, 0).lstrip(_BEFORE_TEXT)))
        finally:
            if fd is None:
                os.close(opened)
    except OSError:
        return False  # Then no tool can read it either.


def _mode(path: str) -> int | None:
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return None
    return None if stat.S_ISLNK(mode) else mode


def _umask() -> int:
    with open("/proc/self/status", "rb") as file:
        return next((int(line[6:], 8) for line in file if line.startswith(b"Umask:")), 0)


class Inspector:
    """Judges files of one workspace, at one moment. Paths are resolved and lie in it."""

    def __init__(self, root: str, checkouts: Checkouts, secrecy: Secrecy) -> None:
        self._root = root
        self._checkouts = checkouts
        self._secrecy = secrecy
        self._around: dict[str, Checkout | None] = {}
        # The verdicts hold for as long as these are current.
        self.consulted: set[Checkout] = set()
        self.baseline: bool | None = None
        self.files_read = 0

    def checkout(self, folder: str) -> Checkout | None:
        if folder in self._around:
            return self._around[folder]
        passed, found = [], None
        while folder and folder not in self._around and not (found := self._checkouts.at(folder)):
            passed.append(folder)
            folder = folder.rpartition("/")[0]
        if found := found or self._around.get(folder):
            self.consulted.add(found)
        self._around.update(dict.fromkeys((*passed, folder), found))
        return found

    def is_tracked(self, path: str) -> bool:
        checkout = self.checkout(os.path.dirname(path))
        return bool(checkout and checkout.tracks(path))

    def _is_dependency(self, folder: str) -> bool:
        if secrets.dependencies().of(f"{folder}/"[len(self._root) + 1 :]):
            return True
        # A marker that came with the checkout could lay bare the secrets beside it.
        return not all(map(self._came_with_checkout, autorun.markers_above(folder, self._root)))

    def _came_with_checkout(self, marker: str) -> bool:
        checkout = self.checkout(os.path.dirname(marker))
        return bool(checkout and (checkout.tracks(marker) or (os.path.isdir(marker) and checkout.sample(marker))))

    def others_can_read(self) -> bool:
        """Whether a file that only its owner can read stands out. Under umask 077 every file is so."""
        if self.baseline is None:
            self.baseline = self._sample_modes()
        return self.baseline

    def _sample_modes(self) -> bool:
        checkout = self.checkout(self._root)
        if checkout and (sample := checkout.sample(self._root)):
            shared = [bool(mode & _BY_OTHERS) for mode in map(_mode, sample) if mode]
            return 2 * sum(shared) >= len(shared)
        top = Folder(self._root)
        modes = [_mode(f"{self._root}/{name}") for name in (*top.files, *top.folders)]
        return bool(_BY_OTHERS & ~_umask()) and any(mode and mode & _BY_OTHERS for mode in modes)

    def _confirms_doubt(self, path: str, fd: int | None = None) -> bool:
        checkout = self.checkout(folder := os.path.dirname(path))
        return not self._is_dependency(folder) and not (checkout and checkout.is_as_committed(path, fd))

    def _stands_out(self, path: str, status: os.stat_result, is_key: bool) -> Reason | None:
        if not is_key and (status.st_mode & _BY_OTHERS or not status.st_size):
            return None
        if self._secrecy.reveals(path[len(self._root) + 1 :]) or self._is_dependency(os.path.dirname(path)):
            return None
        if not (is_key or self.others_can_read()):
            return None
        # Not merely staged: `git add -A` takes in a key as readily as any other file.
        if (checkout := self.checkout(os.path.dirname(path))) and checkout.has_committed(path):
            return None
        return Reason.PRIVATE_KEY if is_key else Reason.OWNER_ONLY

    def judge(self, path: str, status: os.stat_result, fd: int | None = None) -> Reason | None:
        """One regular file."""
        reason = self._secrecy.by_name(path[len(self._root) + 1 :])
        if reason is Reason.DOUBTFUL:
            return reason if self._confirms_doubt(path, fd) else None
        return reason or self._stands_out(path, status, status.st_size >= _SHORTEST_KEY and _starts_with_key(path, fd))

    def unvouched(self, path: str, folder: Folder) -> list[str]:
        """The files of a folder that their content or mode could hide."""
        parent = path.rpartition("/")[0]
        if parent in self._around and not any(
            ".git" in names for names in (folder.files, folder.folders, folder.links)
        ):
            self._around[path] = self._around[parent]
        if not folder.files or secrets.dependencies().of(f"{path}/"[len(self._root) + 1 :]):
            return []
        checkout = self.checkout(path)
        return checkout.unvouched(path, folder.files) if checkout else [*folder.files]

    def judge_folder(
        self, path: str, folder: Folder, by_name: dict[str, Reason], unvouched: list[str]
    ) -> dict[str, Reason]:
        """The hidden ones of a folder's files, given what their names say."""
        found = {
            name: reason
            for name, reason in by_name.items()
            if reason is not Reason.DOUBTFUL or (name in folder.files and self._confirms_doubt(f"{path}/{name}"))
        }
        now = time.time_ns()
        for name in unvouched if unvouched and not self._is_dependency(path) else ():
            if name in by_name:
                continue
            try:
                status = os.lstat(file := f"{path}/{name}")
            except OSError:
                continue
            is_key = False
            if folder.seen.get(name) != status.st_ctime_ns and status.st_size >= _SHORTEST_KEY:
                self.files_read += 1
                if not (is_key := _starts_with_key(file)) and is_settled(status, now):
                    folder.seen[name] = status.st_ctime_ns
            if (is_key or not status.st_mode & _BY_OTHERS) and (reason := self._stands_out(file, status, is_key)):
                found[name] = reason
        return found
