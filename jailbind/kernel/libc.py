"""The C library, and the process attributes that Python does not expose."""

import ctypes
import os
import struct

# Calls through CDLL release the GIL, so one that waits for the warden cannot block the warden.
libc = ctypes.CDLL(None, use_errno=True)

_OPENAT2 = 437
_PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 24, 36, 38
_CAPABILITY_V3 = 0x20080522

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_EMPTY_PATH = 0x1000
RESOLVE_NO_MAGICLINKS = 0x02
RESOLVE_NO_SYMLINKS = 0x04


def checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def _prctl(option: int, value: int) -> int:
    zero = ctypes.c_ulong(0)
    result: int = libc.prctl(option, ctypes.c_ulong(value), zero, zero, zero)
    return result


def become_subreaper() -> None:
    checked(_prctl(_PR_SET_CHILD_SUBREAPER, 1))


def set_dumpable(dumpable: bool) -> None:
    """Whether the user's other processes may trace this one, and whatever shares its memory."""
    checked(_prctl(_PR_SET_DUMPABLE, dumpable))


def drop_privileges() -> None:
    """Give up every capability for good. Without no_new_privs, uid 0 would regain them at exec."""
    checked(_prctl(_PR_SET_NO_NEW_PRIVS, 1))
    capability = 0
    while _prctl(_PR_CAPBSET_DROP, capability) == 0:
        capability += 1
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_V3, 0))
    checked(libc.capset(header, bytes(24)))


def open_resolved(path: bytes, flags: int, resolve: int, dir_fd: int = AT_FDCWD) -> int:
    """openat2(2): open with restrictions on how the path is resolved."""
    how = struct.pack("=QQQ", flags | os.O_CLOEXEC, 0, resolve)
    return checked(libc.syscall(_OPENAT2, dir_fd, path, how, ctypes.c_size_t(24)))
