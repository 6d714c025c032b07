"""The steps that a transaction is made of. Each can be taken back, and shows on the disk whether it was taken.

A location is a path relative to the workspace, or an absolute one among jailbind's state. No link is ever followed.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jailbind.kernel import renaming
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved

# Tells one version of a file from any other, and is the same after a rename. None stands for nothing at all.
Identity = str | None


class NotPlaced(Exception):
    """Why a change was not made. A model may read it."""


class Overtaken(NotPlaced):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} has changed since this change was worked out")


@contextmanager
def opened(root: int, location: str, flags: int = os.O_PATH | os.O_DIRECTORY) -> Iterator[int]:
    fd = open_resolved(os.fsencode(location or "."), flags, RESOLVE_NO_SYMLINKS, root)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def entry(root: int, location: str) -> Iterator[tuple[int, str]]:
    """The folder that holds a location, and its name there."""
    folder, _, name = location.rpartition("/")
    with opened(root, folder) as fd:
        yield fd, name


def status_at(root: int, location: str) -> os.stat_result | None:
    try:
        with entry(root, location) as (folder, name):
            return os.lstat(name, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def identity(status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return f"{status.st_ino}/"
    return f"{status.st_ino} {status.st_mtime_ns} {status.st_size}"


def _holds(root: int, location: str, expected: Identity) -> bool:
    if (status := status_at(root, location)) is None:
        return expected is None
    if identity(status) != expected:
        return False
    if not stat.S_ISDIR(status.st_mode):
        return True
    # Folders are moved only when they are empty. Whatever is in one is somebody else's work.
    with opened(root, location, os.O_RDONLY | os.O_DIRECTORY) as fd:
        return not os.listdir(fd)


class Swap(NamedTuple):
    """What is at `path` and what is in `slot` change places."""

    path: str
    slot: str
    outgoing: Identity
    incoming: Identity
    # The file system has only the plain rename, as NFS does.
    plain: bool

    def inverse(self) -> "Swap":
        return self._replace(outgoing=self.incoming, incoming=self.outgoing)

    def is_due(self, root: int) -> bool:
        return _holds(root, self.slot, self.incoming) and _holds(root, self.path, self.outgoing)

    def take(self, root: int) -> None:
        if not self.is_due(root):
            raise Overtaken(self.path)
        self._rename(root)
        # An editor takes no lock. If it saved in the instant after the check, its work is what went out.
        if not _holds(root, self.slot, self.outgoing):
            self.inverse()._rename(root)
            raise Overtaken(self.path)

    def _rename(self, root: int) -> None:
        source, target = (self.slot, self.path) if self.incoming else (self.path, self.slot)
        flags = renaming.EXCHANGE if self.incoming and self.outgoing else 0 if self.plain else renaming.NOREPLACE
        with entry(root, source) as origin, entry(root, target) as destination:
            renaming.rename(*origin, *destination, flags)


class SetMode(NamedTuple):
    path: str
    subject: str
    old: int
    new: int

    def inverse(self) -> "SetMode":
        return self._replace(old=self.new, new=self.old)

    def is_due(self, root: int) -> bool:
        status = status_at(root, self.path)
        return status is not None and (identity(status), stat.S_IMODE(status.st_mode)) == (self.subject, self.old)

    def take(self, root: int) -> None:
        if not self.is_due(root):
            raise Overtaken(self.path)
        with opened(root, self.path, os.O_PATH) as fd:
            os.chmod(f"/proc/self/fd/{fd}", self.new)


class SetFolder(NamedTuple):
    """Removes an empty folder, or makes it again, where it cannot be renamed: as one in a container's image."""

    path: str
    mode: int
    wanted: bool

    def inverse(self) -> "SetFolder":
        return self._replace(wanted=not self.wanted)

    def is_due(self, root: int) -> bool:
        return (status_at(root, self.path) is None) == self.wanted

    def take(self, root: int) -> None:
        with entry(root, self.path) as (folder, name):
            if self.wanted:
                os.mkdir(name, self.mode, dir_fd=folder)
            else:
                os.rmdir(name, dir_fd=folder)


Step = Swap | SetMode | SetFolder
