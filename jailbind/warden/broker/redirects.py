"""Files that the warden opens in a tool's place: its private /dev/shm, stand-ins and terminals.

Any other path is left to the kernel. That is safe though the tool can change the path meanwhile, because
Landlock then checks it.
"""

from __future__ import annotations

import errno
import os
import stat

from jailbind.kernel import memfd, procfs
from jailbind.kernel.libc import AT_FDCWD
from jailbind.warden.broker import caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.sandbox import Sandbox

TIOCGPTPEER = 0x5441
# The indexes of each call's paths.
PATHS = {"open": (0,), "openat": (1,), "link": (0, 1), "linkat": (1, 3), "unlink": (0,), "unlinkat": (1,)}

_OPEN_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC
# Landlock lets any file be opened for neither reading nor writing and, before ABI 3, a read-only one be emptied.
_UNGOVERNED_OPENS = (os.O_ACCMODE, os.O_ACCMODE | os.O_TRUNC, os.O_RDONLY | os.O_TRUNC)


def _hand_over(notice: Notice, fd: int, flags: int) -> None:
    try:
        notice.answer_with(fd, flags)
    finally:
        os.close(fd)


def _in_shm(sandbox: Sandbox, path: bytes) -> bytes | None:
    folder, _, name = path.rpartition(b"/")
    # One component, directly in scratch, whose own name the tool cannot change: nothing here can be a detour.
    return sandbox.scratch + b"/.shm." + name if sandbox.plan.shm and folder == b"/dev/shm" and name else None


def _open_shm(notice: Notice, path: bytes, flags: int, mode: int) -> None:
    # Without O_NONBLOCK, a FIFO under this name would stall the warden.
    fd = os.open(path, flags & _OPEN_FLAGS | os.O_NOFOLLOW | os.O_NONBLOCK, mode & 0o777)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise caller.failure(errno.EINVAL)
    os.set_blocking(fd, True)
    _hand_over(notice, fd, flags)


def _stand_in(notice: Notice, sandbox: Sandbox, dir_fd: int, path: bytes) -> bytes | None:
    stand_ins = sandbox.plan.stand_ins
    if not any(known.endswith(b"/" + path.rpartition(b"/")[2]) for known in stand_ins):
        return None
    try:
        handle = caller.open_path(notice, dir_fd, path)
    except OSError:
        return None
    try:
        return stand_ins.get(os.readlink(caller.alias(handle)))
    finally:
        os.close(handle)


def _open(notice: Notice, sandbox: Sandbox, at: int, path: bytes) -> bool:
    flags = notice.int32(at + 1)
    if private := _in_shm(sandbox, path):
        _open_shm(notice, private, flags, notice.args[at + 2])
        return True
    content = None if flags & os.O_ACCMODE else _stand_in(notice, sandbox, notice.int32(0) if at else AT_FDCWD, path)
    if content is None:
        return False
    _hand_over(notice, memfd.sealed(content), flags)
    return True


def redirect(notice: Notice, name: str, sandbox: Sandbox) -> None:
    at = PATHS[name][0]
    opens = name.startswith("open")
    if opens and notice.args[at + 1] & (os.O_ACCMODE | os.O_TRUNC) in _UNGOVERNED_OPENS:
        raise caller.Denied
    try:
        paths = [caller.read_string(notice, index) for index in PATHS[name]]
    except caller.Denied:
        notice.proceed()
        return
    private = [place for path in paths if (place := _in_shm(sandbox, path))]
    if opens:
        if not _open(notice, sandbox, at, paths[0]):
            notice.proceed()
    elif len(private) < len(paths):
        notice.proceed()
    else:
        if name.startswith("link"):
            os.link(private[0], private[1], src_dir_fd=AT_FDCWD, follow_symlinks=False)
        else:
            os.unlink(private[0])
        notice.answer()


def open_terminal_peer(notice: Notice) -> None:
    """The other side of a pseudo-terminal that the tool made. /dev/pts holds the user's too, so is not granted."""
    if notice.args[1] & 0xFFFFFFFF != TIOCGPTPEER:
        raise caller.Denied
    index = procfs.terminal_index(notice.tid, notice.int32(0))
    if index is None:
        raise caller.failure(errno.ENOTTY)
    flags = notice.int32(2)
    fd = os.open(f"/dev/pts/{index}", flags & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY)
    # The number could have passed to another's terminal before we opened it. Now it cannot.
    if procfs.terminal_index(notice.tid, notice.int32(0)) != index:
        os.close(fd)
        raise caller.Denied
    _hand_over(notice, fd, flags)
