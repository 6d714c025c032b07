"""Mode, owner, time and attribute changes, which Landlock does not govern.

The warden opens the target, checks that it lies in a write grant, and acts on that handle.
"""

from __future__ import annotations

import ctypes
import errno
import os
import resource
from typing import TYPE_CHECKING

from jailbind.kernel.libc import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, checked, libc
from jailbind.warden.broker import caller

if TYPE_CHECKING:
    from collections.abc import Callable

    from jailbind.kernel.seccomp import Notice

_XATTR_SIZE_MAX = 65536


def _mode(notice: Notice, at: int, target: bytes) -> None:
    os.chmod(target, notice.args[at] & 0o7777)


def _owner(notice: Notice, at: int, target: bytes) -> None:
    checked(libc.chown(target, notice.int32(at), notice.int32(at + 1)))


def _times(notice: Notice, at: int, size: int) -> bytes | None:
    return caller.read_bytes(notice, at, size) if notice.args[at] else None


def _seconds(notice: Notice, at: int, target: bytes) -> None:
    checked(libc.utime(target, _times(notice, at, 16)))


def _microseconds(notice: Notice, at: int, target: bytes) -> None:
    checked(libc.utimes(target, _times(notice, at, 32)))


def _nanoseconds(notice: Notice, at: int, target: bytes) -> None:
    checked(libc.utimensat(AT_FDCWD, target, _times(notice, at, 32), 0))


def _set_attribute(notice: Notice, at: int, target: bytes) -> None:
    if notice.args[at + 2] > _XATTR_SIZE_MAX:
        raise caller.failure(errno.E2BIG)
    value = caller.read_bytes(notice, at + 1, notice.args[at + 2])
    os.setxattr(target, caller.read_string(notice, at), value, notice.int32(at + 3))


def _remove_attribute(notice: Notice, at: int, target: bytes) -> None:
    os.removexattr(target, caller.read_string(notice, at))


def set_length(notice: Notice, at: int, target: bytes) -> None:
    # The kernel would go by the warden's limit.
    if 0 <= resource.prlimit(notice.tid, resource.RLIMIT_FSIZE)[0] < notice.args[at] < 1 << 63:
        raise caller.failure(errno.EFBIG)
    checked(libc.truncate(target, ctypes.c_int64(notice.args[at])))


# How each call names its target, the index of its AT_ flags if it has any, and what it changes.
CALLS: dict[str, tuple[str, int | None, Callable[[Notice, int, bytes], None]]] = {
    "chmod": ("path", None, _mode),
    "fchmod": ("fd", None, _mode),
    "fchmodat": ("at", None, _mode),
    "chown": ("path", None, _owner),
    "lchown": ("link", None, _owner),
    "fchown": ("fd", None, _owner),
    "fchownat": ("at", 4, _owner),
    "utime": ("path", None, _seconds),
    "utimes": ("path", None, _microseconds),
    "futimesat": ("at", None, _microseconds),
    "utimensat": ("at", 3, _nanoseconds),
    "setxattr": ("path", None, _set_attribute),
    "lsetxattr": ("link", None, _set_attribute),
    "fsetxattr": ("fd", None, _set_attribute),
    "removexattr": ("path", None, _remove_attribute),
    "lremovexattr": ("link", None, _remove_attribute),
    "fremovexattr": ("fd", None, _remove_attribute),
    "truncate": ("path", None, set_length),
}


def open_target(notice: Notice, name: str) -> int:
    form, flags_at, _ = CALLS[name]
    if form in ("path", "link"):
        return caller.open_path(notice, AT_FDCWD, caller.read_string(notice, 0), follow=form == "path")
    if form == "fd" or not notice.args[1]:
        if notice.int32(0) == AT_FDCWD:
            raise caller.failure(errno.EBADF if form == "fd" else errno.EFAULT)
        return caller.open_descriptor(notice, notice.int32(0))
    flags = 0 if flags_at is None else notice.args[flags_at]
    path = caller.read_string(notice, 1)
    if not path and flags & AT_EMPTY_PATH:
        return caller.open_descriptor(notice, notice.int32(0))
    return caller.open_path(notice, notice.int32(0), path, follow=not flags & AT_SYMLINK_NOFOLLOW)


def change(notice: Notice, name: str, may_change: Callable[[int], bool]) -> None:
    form, _, act = CALLS[name]
    handle = open_target(notice, name)
    try:
        if not may_change(handle):
            raise caller.Denied
        act(notice, 2 if form == "at" else 1, caller.alias(handle))
    finally:
        os.close(handle)
    notice.answer()
