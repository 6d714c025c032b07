"""Measuring and removing folders that a tool has filled, however it nested or locked them."""

from __future__ import annotations

import fcntl
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# An empty file still uses an inode and an entry.
_LEAST_BYTES = 512


def disk_bytes(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, _LEAST_BYTES)


def try_lock(fd: int, shared: bool = False) -> bool:
    try:
        fcntl.flock(fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _enter(name: str | bytes, parent: int | None) -> int:
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if os.fstat(handle).st_mode & 0o700 != 0o700:
            os.chmod(f"/proc/self/fd/{handle}", 0o700)
        return os.open(".", _FOLDER, dir_fd=handle)
    finally:
        os.close(handle)


def remove(path: str | bytes) -> int:
    """Remove a folder that no process is changing, and return the bytes that it held.

    One descriptor and no recursion, since a tool can nest deeper than either limit allows.
    """
    try:
        os.rmdir(path)
        return 0
    except FileNotFoundError:
        return 0
    except OSError:
        fd = _enter(path, None)
    total = 0
    trail: list[tuple[str, list[str]]] = []
    names = os.listdir(fd)
    try:
        while names or trail:
            if not names:
                name, names = trail.pop()
                fd, left = os.open("..", _FOLDER, dir_fd=fd), fd
                os.close(left)
                os.rmdir(name, dir_fd=fd)
                continue
            name = names.pop()
            status = os.lstat(name, dir_fd=fd)
            total += disk_bytes(status)
            if stat.S_ISDIR(status.st_mode):
                trail.append((name, names))
                fd, left = _enter(name, fd), fd
                os.close(left)
                names = os.listdir(fd)
            else:
                os.unlink(name, dir_fd=fd)
    finally:
        os.close(fd)
    os.rmdir(path)
    return total


def sizes(roots: list[bytes]) -> Iterator[int]:
    """The size of each entry under `roots`, while a tool goes on changing them."""
    waiting, seen = list(roots), set()
    while waiting:
        try:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except OSError:
                        continue
                    if stat.S_ISDIR(status.st_mode):
                        waiting.append(entry.path)
                    # A file that is linked twice, or moved during the walk, counts once.
                    yield 0 if status.st_ino in seen else disk_bytes(status)
                    seen.add(status.st_ino)
        except OSError:
            continue
