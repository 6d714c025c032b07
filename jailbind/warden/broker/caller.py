"""A notified call's arguments, copied out of the tool, which may go on changing the originals."""

from __future__ import annotations

import errno
import os

from jailbind.kernel.libc import AT_FDCWD, RESOLVE_NO_MAGICLINKS, open_resolved

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

_PATH_MAX = 4096
_OWN_DESCRIPTORS = (b"/proc/self/fd", b"/proc/thread-self/fd", b"/dev/fd")


class Denied(Exception):
    """The call is refused with EPERM, and counted in the receipt."""


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _peek(notice: Notice, address: int, size: int) -> bytes:
    try:
        fd = os.open(f"/proc/{notice.tid}/mem", os.O_RDONLY)
    except PermissionError:
        raise Denied from None  # Yama at scope 2 or 3, or a tool that is not dumpable.
    try:
        notice.confirm()
        return os.pread(fd, size, address)
    except (OverflowError, OSError):
        raise failure(errno.EFAULT) from None
    finally:
        os.close(fd)


def read_bytes(notice: Notice, index: int, size: int) -> bytes:
    data = _peek(notice, notice.args[index], size) if size else b""
    if len(data) < size:
        raise failure(errno.EFAULT)
    return data


def read_string(notice: Notice, index: int) -> bytes:
    text, end, _ = _peek(notice, notice.args[index], _PATH_MAX).partition(b"\0")
    if not end:
        raise failure(errno.ENAMETOOLONG)
    return text


def _link(notice: Notice, fd: int) -> str:
    return f"/proc/{notice.tid}/cwd" if fd == AT_FDCWD else f"/proc/{notice.tid}/fd/{fd}"


def describe(notice: Notice, fd: int) -> str:
    """What one of the tool's descriptors names, such as `socket:[123]`."""
    try:
        return os.readlink(_link(notice, fd))
    except FileNotFoundError:
        raise failure(errno.EBADF) from None


def open_descriptor(notice: Notice, fd: int) -> int:
    """An O_PATH handle on what one of the tool's descriptors, or its working folder, names."""
    try:
        handle = os.open(_link(notice, fd), os.O_PATH)
    except FileNotFoundError:
        raise failure(errno.EBADF) from None
    try:
        notice.confirm()
    except OSError:
        os.close(handle)
        raise
    return handle


def open_path(notice: Notice, dir_fd: int, path: bytes, follow: bool = True) -> int:
    """An O_PATH handle on what `path` names for the tool."""
    folder, _, name = path.rpartition(b"/")
    if follow and folder in _OWN_DESCRIPTORS and name.isdigit():
        # glibc names descriptors this way. Resolved here, the path would name the warden's.
        return open_descriptor(notice, int(name))
    flags = os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW
    if path[:1] == b"/":
        return open_resolved(path, flags, RESOLVE_NO_MAGICLINKS)
    base = open_descriptor(notice, dir_fd)
    try:
        return open_resolved(path, flags, RESOLVE_NO_MAGICLINKS, base)
    finally:
        os.close(base)


def alias(handle: int) -> bytes:
    """A path that names the handle's file and no other, whatever is renamed meanwhile."""
    return b"/proc/self/fd/%d" % handle


def lies_in(handle: int, roots: list[bytes]) -> bool:
    path = os.readlink(alias(handle)) + b"/"
    return any(path.startswith(root + b"/") for root in roots)
