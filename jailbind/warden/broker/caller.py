"""A notified call's arguments, copied out of the tool, which may go on changing the originals."""

from __future__ import annotations

import contextlib
import errno
import os
from typing import TYPE_CHECKING

from jailbind.kernel import procfs
from jailbind.kernel.libc import AT_FDCWD, RESOLVE_NO_MAGICLINKS, open_resolved

if TYPE_CHECKING:
    from collections.abc import Iterable

    from jailbind.kernel.seccomp import Notice

_USUAL_PATH, _PATH_MAX = 256, 4096
_MOST_MEMORIES = 64
_OWN_DESCRIPTORS = (b"/proc/self/fd", b"/proc/thread-self/fd", b"/dev/fd")
_STREAMS = {b"/dev/stdin": 0, b"/dev/stdout": 1, b"/dev/stderr": 2}
# The memory of the running call's threads, by their numbers.
_memories: dict[int, int] = {}


class Denied(Exception):
    """The call is refused with EPERM, and counted in the receipt."""


class Unreachable(OSError):
    """A destination is refused. The tool gets `code`; or, if that is 0, is told that `sent` was sent."""

    def __init__(self, destination: str, code: int, sent: int = 0) -> None:
        super().__init__(code, os.strerror(code))
        self.destination, self.code, self.sent = destination, code, sent


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _open_memory(notice: Notice, flags: int) -> int:
    try:
        return _confirmed(notice, os.open(f"/proc/{notice.tid}/mem", flags))
    except PermissionError:
        raise Denied from None  # Yama at scope 2 or 3, or a tool that is not dumpable.


def _confirmed(notice: Notice, fd: int) -> int:
    """A descriptor that was opened by the caller's number, once that is known not to have passed to a stranger."""
    try:
        notice.confirm()
    except OSError:
        os.close(fd)
        raise
    return fd


def forget_memories() -> None:
    """Call it at each exec, after which a vfork child's descriptor would show its parent, and when a call ends."""
    while _memories:
        os.close(_memories.popitem()[1])


def _peek(notice: Notice, address: int, size: int) -> bytes:
    """Up to `size` bytes. Opening the memory for each path would double the cost of a brokered open."""
    try:
        if (fd := _memories.get(notice.tid)) and (data := os.pread(fd, size, address)):
            return data
    except (OverflowError, OSError):
        pass
    if notice.tid in _memories or len(_memories) >= _MOST_MEMORIES:
        forget_memories()
    fd = _memories[notice.tid] = _open_memory(notice, os.O_RDONLY)
    try:
        return os.pread(fd, size, address)
    except (OverflowError, OSError):
        raise failure(errno.EFAULT) from None


def read_at(notice: Notice, address: int, size: int) -> bytes:
    data = _peek(notice, address, size) if size else b""
    if len(data) < size:
        raise failure(errno.EFAULT)
    return data


def read_bytes(notice: Notice, index: int, size: int) -> bytes:
    return read_at(notice, notice.args[index], size)


def read_string(notice: Notice, index: int) -> bytes:
    for size in (_USUAL_PATH, _PATH_MAX):
        text, end, _ = _peek(notice, notice.args[index], size).partition(b"\0")
        if end:
            return text
    raise failure(errno.ENAMETOOLONG)


def write_at(notice: Notice, address: int, data: bytes) -> None:
    """Fill in a result, as the kernel would have."""
    fd = _open_memory(notice, os.O_WRONLY)
    try:
        os.pwrite(fd, data, address)
    except (OverflowError, OSError):
        raise failure(errno.EFAULT) from None
    finally:
        os.close(fd)


def hand_over(notice: Notice, fd: int, flags: int) -> None:
    """Make the call return `fd`, which the warden then closes."""
    try:
        notice.answer_with(fd, flags)
    finally:
        os.close(fd)


def answer_late(notice: Notice, code: int) -> None:
    """From a thread, by when the caller may have gone."""
    with contextlib.suppress(OSError):
        notice.answer(code)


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
    return _confirmed(notice, handle)


def descriptor_named(path: bytes) -> int | None:
    folder, _, name = path.rpartition(b"/")
    return int(name) if folder in _OWN_DESCRIPTORS and name.isdigit() else _STREAMS.get(path)


def open_path(notice: Notice, dir_fd: int, path: bytes, follow: bool = True) -> int:
    """An O_PATH handle on what `path` names for the tool."""
    if follow and (fd := descriptor_named(path)) is not None:
        # glibc names descriptors this way. Resolved here, the path would name the warden's.
        return open_descriptor(notice, fd)
    flags = os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW
    if path[:1] == b"/":
        return open_resolved(path, flags, RESOLVE_NO_MAGICLINKS)
    base = open_descriptor(notice, dir_fd)
    try:
        return open_resolved(path, flags, RESOLVE_NO_MAGICLINKS, base)
    finally:
        os.close(base)


def name_of(fd: int) -> str:
    """What `describe` says of the tool's copy of one of the warden's sockets."""
    return f"socket:[{os.fstat(fd).st_ino}]"


def held() -> set[str]:
    """What the descriptors of all the call's processes name."""
    return {name for pid in procfs.descendants(os.getpid()) for name in procfs.descriptors(pid).values()}


def alias(handle: int) -> bytes:
    """A path that names the handle's file and no other, whatever is renamed meanwhile."""
    return b"/proc/self/fd/%d" % handle


def real_path(handle: int) -> bytes:
    return os.readlink(alias(handle))


def lies_in(handle: int, roots: Iterable[bytes]) -> bool:
    path = real_path(handle) + b"/"
    return any(path.startswith(root + b"/") for root in roots)
