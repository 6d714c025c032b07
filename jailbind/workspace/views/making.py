"""Making one entry of a copy from its origin."""

import contextlib
import errno
import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator

from jailbind.workspace.drafts.overlay import join, parents
from jailbind.workspace.views.source import BLOB, DIR, FILE, LINK, SEALED, TEXT, Origin, Source
from jailbind.workspace.views.times import SECOND, Times

# A file above the first size is cloned where the file system can. Otherwise it is copied if git tracks it, or if it
# is within the second size and the copy within the third. Any other is linked read-only.
ALWAYS_COPIED, LARGEST_COPIED, _ROOMY = 1 << 20, 64 << 20, 1 << 30
_FICLONE = 0x40049409
_COARSE_CLOCK = 5
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class BlobGone(Exception):
    """The draft has changed since its list was read."""


def _coarse_time() -> int:
    return time.clock_gettime_ns(_COARSE_CLOCK)


def settle(ctime: int, clock: Callable[[], int] = _coarse_time) -> None:
    """Wait until any further change to a file would give it a later ctime than this one.

    Since Linux 6.13, a file system's own `clock` can be past it without waiting for the kernel's next tick.
    """
    later = ctime + (1 if ctime % SECOND else SECOND)
    # A time that is far ahead comes from another machine's clock.
    while 0 < later - clock() <= SECOND + SECOND // 10:
        time.sleep(0.0005)


def clone(old: int, new: int) -> bool:
    try:
        fcntl.ioctl(new, _FICLONE, old)
    except OSError:
        return False
    return True


def send(old: int, new: int, size: int) -> None:
    while size > 0 and (sent := os.sendfile(new, old, None, size)):
        size -= sent


def _unlike(real: str, size: int, mtime: int) -> int:
    """`mtime`, unless git would then take new content of this size for the workspace's file."""
    with contextlib.suppress(OSError):
        if (status := os.lstat(real)).st_size == size and status.st_mtime_ns // SECOND == mtime // SECOND:
            return (mtime // SECOND + 1) * SECOND
    return mtime


class Maker:
    """Fills one folder of the copy, given by its descriptor. A tool may still be running there."""

    def __init__(self, source: Source, folder: str, fd: int, copy_size: int, times: Times) -> None:
        self._times = times
        self._source = source
        self._folder = folder
        self._fd = fd
        self._room = _ROOMY - copy_size
        self._real: int | None = None

    def close(self) -> None:
        if self._real is not None:
            os.close(self._real)

    def make(self, name: str, to: str, origin: Origin, earlier: int, restoring: bool) -> bool:
        """Make the entry `name` under the name `to`. False if its file has gone from the workspace.

        `earlier` is the mtime that the entry last had, or 0. `restoring` says that its origin is the same.
        """
        kind, real = origin[0], f"{self._source.real(self._folder)}/{name}"
        if kind == DIR:
            os.mkdir(to, 0o700, dir_fd=self._fd)
        elif kind == LINK:
            os.symlink(origin[1], to, dir_fd=self._fd)
        elif kind == SEALED:
            with self._new(to, origin[3], origin[2]) as new:
                os.ftruncate(new, origin[1])
        elif kind == TEXT:
            mtime = earlier if restoring else _unlike(real, len(origin[1]), self._times.of_draft(0, earlier))
            with self._new(to, origin[2], mtime) as new, open(new, "wb", closefd=False) as file:
                file.write(origin[1])
        elif kind == BLOB:
            self._copy_blob(real, to, origin, earlier, restoring)
        elif kind == FILE:
            return self._copy_file(name, to, earlier, restoring)
        return True

    @contextlib.contextmanager
    def _new(self, name: str, mode: int, mtime: int) -> Iterator[int]:
        new = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._fd)
        try:
            yield new
            os.fchmod(new, mode & 0o777)
            os.utime(new, ns=(mtime, mtime))
        finally:
            os.close(new)

    def _copy_blob(self, real: str, to: str, origin: Origin, earlier: int, restoring: bool) -> None:
        try:
            old = os.open(self._source.overlay.blob(origin[1]), _READ)
        except FileNotFoundError:
            raise BlobGone from None
        try:
            status = os.fstat(old)
            mtime = _unlike(real, status.st_size, self._times.of_draft(status.st_mtime_ns, earlier))
            with self._new(to, origin[2], earlier if restoring else mtime) as new:
                send(old, new, status.st_size)
        finally:
            os.close(old)

    def _copy_file(self, name: str, to: str, earlier: int, restoring: bool) -> bool:
        real = f"{self._source.real(self._folder)}/{name}"
        try:
            self._real = self._source.open_real(self._folder) if self._real is None else self._real
            old = os.open(name, _READ, dir_fd=self._real)
        except PermissionError:
            os.symlink(real, to, dir_fd=self._fd)
            return True
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.ENXIO):
                return False
            raise
        try:
            if not stat.S_ISREG((status := os.fstat(old)).st_mode):
                return False
            # Or a write in the same tick as the last could come after the copying, and never be noticed.
            settle(status.st_ctime_ns)
            size = os.fstat(old).st_size
            with self._new(to, status.st_mode, earlier if restoring else self._time(name, status, earlier)) as new:
                is_copied = self._copy_content(old, new, size, real)
        finally:
            os.close(old)
        if not is_copied:
            os.unlink(to, dir_fd=self._fd)
            os.symlink(real, to, dir_fd=self._fd)
        return True

    def _time(self, name: str, status: os.stat_result, earlier: int) -> int:
        path, mtime = join(self._folder, name), self._times.of_file(status.st_mtime_ns, earlier)
        # What was built in the workspace must not come to look newer than its sources.
        if mtime != status.st_mtime_ns and any(map(self._source.shape.is_kept, (path, *parents(path)[:-1]))):
            return mtime if self._source.tracking.is_tracked(self._source.real(path)) else status.st_mtime_ns
        return mtime

    def _copy_content(self, old: int, new: int, size: int, real: str) -> bool:
        if size > ALWAYS_COPIED:
            if clone(old, new):
                return True
            if size > min(LARGEST_COPIED, self._room) and not self._source.tracking.is_tracked(real):
                return False
            self._room -= size
        send(old, new, size)
        return True
