"""Syscalls that `os` has only if Python was built against a recent C library. conda's and uv's builds were not.

So the whole product makes them here, by number, on every Python.
"""

import ctypes
import os
import struct

from jailbind.kernel.libc import checked, libc

_EVENTFD2, _SIGNALFD4, _MEMFD_CREATE, _SIGACTION = {
    "x86_64": (290, 289, 319, 13),
    "aarch64": (19, 74, 279, 134),
}.get(os.uname().machine, (-1,) * 4)
_PIDFD_OPEN, _CLOSE_RANGE = 434, 436
_MFD_CLOEXEC_AND_SEALING = 3


def pidfd_open(pid: int) -> int:
    """A descriptor that becomes readable when the process has ended."""
    return checked(libc.syscall(_PIDFD_OPEN, pid, 0))


def memfd_create(name: bytes) -> int:
    return checked(libc.syscall(_MEMFD_CREATE, name, _MFD_CLOEXEC_AND_SEALING))


def eventfd() -> int:
    return checked(libc.syscall(_EVENTFD2, 0, os.O_CLOEXEC))


def signalfd(signal: int) -> int:
    """A descriptor that is readable while this signal is pending. Every thread must block the signal."""
    mask = struct.pack("=Q", 1 << signal - 1)
    return checked(libc.syscall(_SIGNALFD4, -1, mask, ctypes.c_size_t(8), os.O_CLOEXEC | os.O_NONBLOCK))


def close_from(first: int) -> None:
    """Close this descriptor and all above it."""
    if libc.syscall(_CLOSE_RANGE, first, ctypes.c_uint(-1), 0) == 0:
        return
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd >= first:
            libc.close(fd)


def default_signal_actions() -> None:
    """Handle and ignore no signal, not even those that the C library keeps from its callers."""
    for signal in range(1, 65):
        libc.syscall(_SIGACTION, signal, bytes(32), None, ctypes.c_size_t(8))
