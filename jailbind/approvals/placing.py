"""The one routine that puts files into the workspace. It works by descriptor, so no link can redirect it."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from jailbind.approvals.change import Change, digest, read_file
from jailbind.errors import Refusal
from jailbind.fs.folders import remove
from jailbind.fs.locations import private_dir, state_dir

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Each waiting file holds a descriptor, and the agent may have only 1,024.
_MOST_OPEN = 256


class NotPlaced(Exception):
    """Why a change was not made. A model may read it."""


@contextmanager
def _open(path: str, flags: int, dir_fd: int | None = None) -> Iterator[int]:
    fd = os.open(path, flags, 0o666, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


class _Target:
    """A path, as the deepest folder on the way to it that exists, and the names that are left."""

    def __init__(self, root: str, path: str, stack: ExitStack) -> None:
        self.folder = stack.enter_context(_open(root, _FOLDER))
        self.names = path.split("/")
        with suppress(FileNotFoundError):
            while len(self.names) > 1:
                self.folder = stack.enter_context(_open(self.names[0], _FOLDER, self.folder))
                del self.names[0]

    def check(self, change: Change) -> os.stat_result | None:
        present = read_file(self.names[0], self.folder) if len(self.names) == 1 else None
        if digest(present) != change.before:
            raise NotPlaced("the file has changed since this change was worked out")
        return None if present is None else os.lstat(self.names[0], dir_fd=self.folder)


def _fill(fd: int, change: Change, old: os.stat_result | None) -> None:
    with open(fd, "wb", closefd=False) as file:
        file.write(change.content or b"")
    if old:
        with suppress(PermissionError):
            os.fchown(fd, old.st_uid, old.st_gid)
    if (mode := old and old.st_mode if change.mode is None else change.mode) is not None:
        os.fchmod(fd, mode & 0o777)
    os.fsync(fd)


def _build(holder: int, names: list[str], unnamed: int | None, change: Change, old: os.stat_result | None) -> None:
    for depth in range(1, len(names)):
        os.mkdir("/".join(names[:depth]), dir_fd=holder)
    path = "/".join(names)
    if unnamed is not None:
        os.link(f"/proc/self/fd/{unnamed}", path, dst_dir_fd=holder)
        return
    with _open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, holder) as fd:
        _fill(fd, change, old)


def _remove(name: str, holder: int) -> None:
    try:
        os.unlink(name, dir_fd=holder)
    except IsADirectoryError:
        remove(f"/proc/self/fd/{holder}/{name}")
    except FileNotFoundError:
        pass


def _publish(target: _Target, staging: int, unnamed: int | None, change: Change, old: os.stat_result | None) -> None:
    """One rename brings in the file, with any folders that it needs.

    Until then they are among jailbind's state where that is on the same mount, so a kill leaves no litter.
    """
    inherits_group = os.fstat(target.folder).st_mode & stat.S_ISGID
    for holder in (target.folder,) if unnamed is None or inherits_group else (staging, target.folder):
        temporary = f".jailbind-{os.urandom(6).hex()}"
        try:
            _build(holder, [temporary, *target.names[1:]], unnamed, change, old)
            os.rename(temporary, target.names[0], src_dir_fd=holder, dst_dir_fd=target.folder)
            return
        except OSError as error:
            if error.errno != errno.EXDEV or holder == target.folder:
                raise
        finally:
            _remove(temporary, holder)


def _unnamed_file(root: str, change: Change, stack: ExitStack) -> int | None:
    """The new content, on the target's file system but under no name. None where that cannot be done."""
    with ExitStack() as folders:
        target = _Target(root, change.path, folders)
        old = target.check(change)
        if change.content is None:
            return None
        try:
            fd = stack.enter_context(_open(".", os.O_WRONLY | os.O_TMPFILE, target.folder))
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP:
                return None
            raise
        _fill(fd, change, old)
        return fd


def _commit(root: str, change: Change, staging: int, unnamed: int | None) -> None:
    with ExitStack() as folders:
        target = _Target(root, change.path, folders)
        old = target.check(change)
        if change.content is None:
            os.unlink(target.names[0], dir_fd=target.folder)
        else:
            _publish(target, staging, unnamed, change, old)
        os.fsync(target.folder)


def place(root: str, changes: Sequence[Change]) -> None:
    """Make the changes. Every file is checked, and the first few hundred written out, before the first takes effect."""
    try:
        with ExitStack() as stack:
            staging = stack.enter_context(_open(private_dir(state_dir(), "staging"), _FOLDER))
            # Between the check of a file and its replacement, no other jailbind may change it.
            fcntl.flock(staging, fcntl.LOCK_EX)
            for left in os.listdir(staging):
                _remove(left, staging)
            unnamed = [_unnamed_file(root, change, stack) for change in changes[:_MOST_OPEN]]
            for change in changes[_MOST_OPEN:]:
                with ExitStack() as folders:
                    _Target(root, change.path, folders).check(change)
            for index, change in enumerate(changes):
                with ExitStack() as late:
                    fd = unnamed[index] if index < _MOST_OPEN else _unnamed_file(root, change, late)
                    _commit(root, change, staging, fd)
    except OSError as error:
        raise NotPlaced(error.strerror) from error
    except Refusal as refusal:
        raise NotPlaced(refusal.detail) from refusal
