"""Making a small folder of jailbind's own hold exactly what it should, although a tool may have changed it."""

import os
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

from jailbind.fs import folders
from jailbind.fs.locations import private_dir

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PARTIAL = ".partial"
# Longer than a call that could still be using what it made.
_SPARED_SECONDS = 600
_MOST_KNOWN = 4096


class File(NamedTuple):
    content: bytes
    mode: int = 0o600
    mtime: int | None = None


class Link(NamedTuple):
    target: str


Tree = dict[str, "File | Link | Tree"]

# The files that were read and found right, so that an unchanged one is not read again.
_known: dict[tuple[int, int, int], File] = {}


def _status(name: str, folder: int) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None


def _remove(name: str, folder: int, status: os.stat_result) -> None:
    if not stat.S_ISDIR(status.st_mode):
        os.unlink(name, dir_fd=folder)
        return
    import shutil

    # It cannot be led astray by a call that still runs. The second step is for what a tool has locked.
    try:
        shutil.rmtree(name, dir_fd=folder)
    except (PermissionError, RecursionError):
        folders.remove(f"/proc/self/fd/{folder}/{name}")


def _is_right(name: str, folder: int, status: os.stat_result, wanted: File | Link) -> bool:
    if isinstance(wanted, Link):
        return stat.S_ISLNK(status.st_mode) and os.readlink(name, dir_fd=folder) == wanted.target
    if _known.get(key := (status.st_dev, status.st_ino, status.st_ctime_ns)) is wanted:
        return True
    looks = status.st_mode, status.st_size, wanted.mtime and status.st_mtime
    if looks != (stat.S_IFREG | wanted.mode, len(wanted.content), wanted.mtime):
        return False
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        if file.read(status.st_size + 1) != wanted.content:
            return False
    if len(_known) > _MOST_KNOWN:
        _known.clear()
    _known[key] = wanted
    return True


def _put(name: str, folder: int, wanted: File | Link) -> None:
    partial = os.urandom(6).hex() + _PARTIAL
    if isinstance(wanted, Link):
        os.symlink(wanted.target, partial, dir_fd=folder)
    else:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            file.write(wanted.content)
            file.flush()
            os.fchmod(file.fileno(), wanted.mode)
            if wanted.mtime is not None:
                os.utime(file.fileno(), (wanted.mtime, wanted.mtime))
    os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)


def _entry(name: str, parent: int, wanted: "File | Link | Tree", spare: Callable[[str], bool] | None = None) -> None:
    status = _status(name, parent)
    if not isinstance(wanted, dict):
        if status and stat.S_ISDIR(status.st_mode):
            _remove(name, parent, status)
        if not (status and _is_right(name, parent, status, wanted)):
            _put(name, parent, wanted)
        return
    if not status or status.st_mode & (stat.S_IRWXU | 0o170000) != stat.S_IRWXU | stat.S_IFDIR:
        if status:
            _remove(name, parent, status)
        try:
            os.mkdir(name, 0o700, dir_fd=parent)
        except FileExistsError:
            pass  # Another call is doing the same.
    folder = os.open(name, _FOLDER, dir_fd=parent)
    try:
        for stray in os.listdir(folder):
            if stray not in wanted and (status := _status(stray, folder)):
                may_stay = stray.endswith(_PARTIAL) or (spare and spare(stray))
                if not (may_stay and time.time() - status.st_ctime < _SPARED_SECONDS):
                    try:
                        _remove(stray, folder, status)
                    except FileNotFoundError:
                        pass
        for inner, content in wanted.items():
            _entry(inner, folder, content)
    finally:
        os.close(folder)


def mirror(path: str, tree: Tree, spare: Callable[[str], bool] | None = None) -> None:
    """No link at or beneath `path` is followed. `spare` names the recent strays at its top that may stay."""
    above, name = os.path.split(path)
    if not os.path.isdir(above):
        private_dir(above)
    parent = os.open(above, os.O_PATH | os.O_DIRECTORY)
    try:
        _entry(name, parent, tree, spare)
    finally:
        os.close(parent)
