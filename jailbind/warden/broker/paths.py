"""The syscalls that name files, and the paths that they name."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from jailbind.kernel.libc import AT_FDCWD, RESOLVE_NO_MAGICLINKS, open_resolved
from jailbind.warden.broker import caller

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

# What each call does, and the index of each of its paths. In a call named *at, a folder's descriptor comes just
# before each path. Its other arguments follow the last path.
CALLS: dict[str, tuple[str, tuple[int, ...]]] = {
    "open": ("open", (0,)),
    "openat": ("open", (1,)),
    "creat": ("open", (0,)),
    "mkdir": ("mkdir", (0,)),
    "mkdirat": ("mkdir", (1,)),
    "mknod": ("mknod", (0,)),
    "mknodat": ("mknod", (1,)),
    "symlink": ("symlink", (1,)),
    "symlinkat": ("symlink", (2,)),
    "link": ("link", (0, 1)),
    "linkat": ("link", (1, 3)),
    "rename": ("rename", (0, 1)),
    "renameat": ("rename", (1, 3)),
    "renameat2": ("rename", (1, 3)),
    "unlink": ("unlink", (0,)),
    "unlinkat": ("unlink", (1,)),
    "rmdir": ("unlink", (0,)),
    "truncate": ("truncate", (0,)),
}
AT_REMOVEDIR = 0x200
_RELATIVE = frozenset("openat mkdirat mknodat symlinkat linkat renameat renameat2 unlinkat".split())
_FLAGS_AT = {"open": 1, "openat": 2, "linkat": 4, "renameat2": 4, "unlinkat": 2}
_FIXED_FLAGS = {"creat": os.O_CREAT | os.O_WRONLY | os.O_TRUNC, "rmdir": AT_REMOVEDIR}
_MODE_AT = {"open": 2, "openat": 3, "creat": 1, "mkdir": 1, "mkdirat": 2, "mknod": 1, "mknodat": 2}


def flags_of(notice: Notice, name: str) -> int:
    return notice.args[_FLAGS_AT[name]] & 0x7FFFFFFF if name in _FLAGS_AT else _FIXED_FLAGS.get(name, 0)


def mode_of(notice: Notice, name: str) -> int:
    return notice.args[_MODE_AT[name]] & 0xFFFF


def absolute(notice: Notice, path: bytes, folder: int = AT_FDCWD) -> bytes:
    """The path from the root, with nothing in it resolved. It is empty if it can name no file."""
    if path[:1] in (b"/", b""):
        return path
    start = caller.describe(notice, folder)
    return os.fsencode(start.rstrip("/")) + b"/" + path if start[:1] == "/" else b""


def named(notice: Notice, name: str) -> tuple[bytes, ...]:
    found: tuple[bytes, ...] = ()
    for at in CALLS[name][1]:
        path = caller.read_string(notice, at)
        if path[:1] != b"/":
            path = absolute(notice, path, notice.int32(at - 1) if name in _RELATIVE else AT_FDCWD)
        found += (path,)
    return found


def resolved(path: bytes) -> bytes:
    """Where an absolute path leads. It is empty if nothing is there."""
    try:
        handle = handle_on(path)
    except OSError:
        return b""
    try:
        return caller.real_path(handle)
    finally:
        os.close(handle)


def handle_on(path: bytes, follow: bool = True) -> int:
    """An O_PATH handle on an absolute path. A link in /proc is not followed: it would lead to the warden's files."""
    return open_resolved(path, os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW, RESOLVE_NO_MAGICLINKS)
