"""Measuring and removing folders that a tool has filled, however it nested or locked them."""

from __future__ import annotations

import errno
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


def is_at(fd: int, path: str) -> bool:
    """Whether what was opened, and perhaps then locked, still has this name."""
    try:
        return os.path.samestat(os.fstat(fd), os.lstat(path))
    except FileNotFoundError:
        return False


def reopen(handle: int) -> int:
    """Exchange a folder's O_PATH descriptor for one that can list it, unlocking the folder if need be."""
    try:
        if stat.S_ISDIR(mode := os.fstat(handle).st_mode) and mode & 0o700 != 0o700:
            os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(mode) | 0o700)
        return os.open(".", _FOLDER, dir_fd=handle)
    finally:
        os.close(handle)


def _enter(name: str | bytes, parent: int | None) -> int:
    return reopen(os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent))


def strip_attributes(fd: int) -> None:
    """Remove the extended attributes that a tool can set, access control lists among them."""
    try:
        names = os.listxattr(fd)
    except OSError:
        return  # The file system has none.
    for name in names:
        if name.startswith(("user.", "system.posix_acl_")):
            os.removexattr(fd, name)


def remove_entry(name: str, parent: int) -> None:
    """Remove whatever has this name, if anything does."""
    try:
        os.unlink(name, dir_fd=parent)
    except FileNotFoundError:
        return
    except IsADirectoryError:
        remove(name, parent)


def empty(path: str, but: str = "") -> None:
    """Leave a folder as if it were new, and remove anything else that has its name."""
    try:
        fd = _enter(path, None)
    except FileNotFoundError:
        return
    except NotADirectoryError:
        os.unlink(path)
        return
    try:
        os.fchmod(fd, 0o700)
        strip_attributes(fd)
        for name in set(os.listdir(fd)) - {but}:
            remove_entry(name, fd)
    finally:
        os.close(fd)


def remove(path: str | bytes, parent: int | None = None) -> int:
    """Remove a folder, and return the bytes that it held. Raises OSError if a process is moving things in it.

    One descriptor and no recursion, since a tool can nest deeper than either limit allows.
    """
    try:
        os.rmdir(path, dir_fd=parent)
        return 0
    except FileNotFoundError:
        return 0
    except OSError:
        fd = _enter(path, parent)
    total = 0
    trail: list[tuple[str, list[str], int]] = []
    names = os.listdir(fd)
    try:
        while names or trail:
            if not names:
                name, names, inode = trail.pop()
                fd, left = os.open("..", _FOLDER, dir_fd=fd), fd
                os.close(left)
                # Had the folder been moved up meanwhile, the walk would climb out of the tree.
                if os.fstat(fd).st_ino != inode:
                    raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
                os.rmdir(name, dir_fd=fd)
                continue
            name = names.pop()
            status = os.lstat(name, dir_fd=fd)
            total += disk_bytes(status)
            if stat.S_ISDIR(status.st_mode):
                trail.append((name, names, os.fstat(fd).st_ino))
                fd, left = _enter(name, fd), fd
                os.close(left)
                names = os.listdir(fd)
            else:
                os.unlink(name, dir_fd=fd)
    finally:
        os.close(fd)
    os.rmdir(path, dir_fd=parent)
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
