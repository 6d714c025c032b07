"""Lets a tool run a program that it has made in /tmp, where Landlock grants it nothing.

A Landlock rule follows its inode. So each jail may execute a few empty files of the warden's, and the warden puts
one of them in the program's place, with the same content. None can be written but by the warden.
"""

from __future__ import annotations

import os
import stat

from jailbind.kernel import landlock, rights

_COUNT = 12
_LARGEST = 1 << 29
# A handle on each of this warden's unused files, by its path. Its jails share them.
_unused: dict[bytes, int] = {}


def grant(ruleset: int, scratch: bytes) -> list[bytes]:
    """Returns the paths of the files that this jail may execute."""
    for number in range(len(_unused), _COUNT):
        os.mknod(path := b"%s.blank%d" % (scratch, number))
        _unused[path] = os.open(path, os.O_PATH)
    for handle in _unused.values():
        landlock.allow(ruleset, handle, rights.EXECUTE | rights.READ_FILE)
    return list(_unused)


class Blanks:
    def __init__(self, granted: list[bytes]) -> None:
        self._granted = granted
        # The longest in use comes first.
        self._used: list[bytes] = []

    def _open_one(self) -> tuple[bytes, int]:
        for path in self._granted:
            if path in _unused:
                os.close(_unused.pop(path))
                return path, os.open(path, os.O_WRONLY)
        for path in self._used:
            try:
                if os.lstat(path).st_nlink == 1:  # The tool has removed its name for it.
                    os.chmod(path, 0o600)
                    return path, os.open(path, os.O_WRONLY | os.O_TRUNC)
            except OSError:
                continue  # It still runs.
        raise FileNotFoundError

    def substitute(self, folder: int, name: bytes) -> None:
        """Raises OSError if it cannot, and the program is then as it was."""
        status = os.lstat(name, dir_fd=folder)
        if not stat.S_ISREG(status.st_mode) or not status.st_mode & stat.S_IXUSR or status.st_size > _LARGEST:
            return
        if any(os.path.samestat(status, os.lstat(path)) for path in self._used):
            return
        with open(os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as program:
            path, fd = self._open_one()
            self._used = [*(other for other in self._used if other != path), path]
            with open(fd, "wb") as blank:
                while os.sendfile(blank.fileno(), program.fileno(), None, _LARGEST) and blank.tell() < _LARGEST:
                    pass
        os.chmod(path, status.st_mode & 0o777)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.link(path, path + b".new")
        try:
            os.rename(path + b".new", name, dst_dir_fd=folder)
        except OSError:
            os.unlink(path + b".new")
            raise

    def close(self) -> None:
        while self._used:
            os.unlink(self._used.pop())
