"""seccomp: loading a compiled filter, and answering its notifications."""

import ctypes
import errno
import fcntl
import os
import struct

from jailbind.kernel.libc import checked, libc

_SECCOMP = {"x86_64": 317, "aarch64": 277}.get(os.uname().machine, -1)
_SET_MODE_FILTER = 1
_NEW_LISTENER, _WAIT_KILLABLE_RECV, _RESTART_BEFORE_RECV = 8, 32, 64
_RECV, _SEND, _ID_VALID, _ADDFD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_SYNC_WAKE_UP = 1
_CONTINUE = 1
_ADDFD_SEND = 2

_NOTIFICATION = struct.Struct("=QI4xi12x6Q")
_RESPONSE = struct.Struct("=QqiI")
_ZEROED = bytes(_NOTIFICATION.size)

ALLOW_ALL = struct.pack("=HBBI", 0x06, 0, 0, 0x7FFF0000)


def load(bpf: bytes, flags: int = 0) -> int:
    """Put the calling thread, and whatever it starts, under a filter."""
    code = ctypes.create_string_buffer(bpf, len(bpf))
    program = struct.pack("@HP", len(bpf) // 8, ctypes.addressof(code))
    return checked(libc.syscall(_SECCOMP, _SET_MODE_FILTER, flags, program))


def load_with_listener(bpf: bytes) -> int:
    # Without WAIT_KILLABLE_RECV a signal could abandon a call that the warden has begun to act on.
    flags = _NEW_LISTENER | _WAIT_KILLABLE_RECV
    try:
        return load(bpf, flags | _RESTART_BEFORE_RECV)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return load(bpf, flags)


def wake_in_step(listener: int) -> None:
    """Hand the CPU straight between caller and listener, where the kernel can. It changes speed only."""
    libc.ioctl(listener, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_SYNC_WAKE_UP))


class Notice:
    """A syscall that waits for an answer. Each method raises ENOENT once its caller is gone."""

    __slots__ = ("args", "id", "listener", "number", "tid")

    def __init__(self, listener: int) -> None:
        fields = _NOTIFICATION.unpack(fcntl.ioctl(listener, _RECV, _ZEROED))
        self.listener = listener
        self.id: int = fields[0]
        self.tid: int = fields[1]
        self.number: int = fields[2]
        self.args: tuple[int, ...] = fields[3:]

    def int32(self, index: int) -> int:
        """An `int` argument as the kernel reads it: the register's high half is ignored."""
        return ((self.args[index] & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000

    def confirm(self) -> None:
        """Check that the caller still waits, so that its tid has not passed to a stranger."""
        fcntl.ioctl(self.listener, _ID_VALID, struct.pack("=Q", self.id))

    def proceed(self) -> None:
        fcntl.ioctl(self.listener, _SEND, _RESPONSE.pack(self.id, 0, 0, _CONTINUE))

    def answer(self, error: int = 0) -> None:
        """Make the call return 0, or fail with `error`, without running it."""
        fcntl.ioctl(self.listener, _SEND, _RESPONSE.pack(self.id, 0, -error, 0))

    def answer_with(self, fd: int, flags: int) -> None:
        """Make the call return a copy of `fd`, close-on-exec if `flags` says so."""
        request = struct.pack("=QIIII", self.id, _ADDFD_SEND, fd, 0, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.listener, _ADDFD, request)
