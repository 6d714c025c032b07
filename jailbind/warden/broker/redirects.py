"""Files that the warden opens in a tool's place: its private /dev/shm and its terminals."""

from __future__ import annotations

import errno
import os
import stat
from typing import TYPE_CHECKING

from jailbind.kernel import procfs
from jailbind.kernel.libc import AT_FDCWD
from jailbind.warden.broker import caller, paths

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.sandbox import Sandbox

TIOCGPTPEER = 0x5441
# The calls that work on a name in /dev/shm.
PATHS = ("open", "openat", "link", "linkat", "unlink", "unlinkat")

_OPEN_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC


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
    caller.hand_over(notice, fd, flags)


def serve(notice: Notice, name: str, named: tuple[bytes, ...], sandbox: Sandbox) -> bool:
    """Whether the call has been answered."""
    kind, flags = paths.CALLS[name][0], paths.flags_of(notice, name)
    private = [place for path in named if (place := _in_shm(sandbox, path))]
    if len(private) < len(named) or name not in PATHS:
        return False
    if kind == "open":
        _open_shm(notice, private[0], flags, paths.mode_of(notice, name))
        return True
    if kind == "link":
        os.link(private[0], private[1], src_dir_fd=AT_FDCWD, follow_symlinks=False)
    else:
        os.unlink(private[0])
    notice.answer()
    return True


def open_terminal_peer(notice: Notice) -> None:
    """The other side of a pseudo-terminal that the tool made. /dev/pts holds the user's too, so is not granted."""
    index = procfs.terminal_index(notice.tid, notice.int32(0))
    if index is None:
        raise caller.failure(errno.ENOTTY)
    flags = notice.int32(2)
    fd = os.open(f"/dev/pts/{index}", flags & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY)
    # The number could have passed to another's terminal before we opened it. Now it cannot.
    if procfs.terminal_index(notice.tid, notice.int32(0)) != index:
        os.close(fd)
        raise caller.Denied
    caller.hand_over(notice, fd, flags)
