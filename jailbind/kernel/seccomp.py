"""seccomp: loading a compiled filter, and answering its notifications."""

import ctypes
import errno
import fcntl
import os
import struct

from jailbind.kernel.libc import checked, libc

_SECCOMP, _AUDIT_ARCH = {"x86_64": (317, 0xC000003E), "aarch64": (277, 0xC00000B7)}.get(os.uname().machine, (-1, 0))
_SET_MODE_FILTER = 1
_NEW_LISTENER, _WAIT_KILLABLE_RECV, _RESTART_BEFORE_RECV = 8, 32, 64
# Without WAIT_KILLABLE_RECV a signal could abandon a call that the warden has begun to act on.
_LISTENER_FLAGS = _NEW_LISTENER | _WAIT_KILLABLE_RECV
_RECV, _SEND, _ID_VALID, _ADDFD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_SYNC_WAKE_UP = 1
_CONTINUE = 1
_ADDFD_SETFD, _ADDFD_SEND = 1, 2

_NOTIFICATION = struct.Struct("=QI4xi12x6Q")
_RESPONSE = struct.Struct("=QqiI")
_ZEROED = bytes(_NOTIFICATION.size)

_INSTRUCTION = struct.Struct("=HBBI")
_LOAD, _AND, _JUMP, _IF_EQUAL, _IF_ABOVE, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x05, 0x15, 0x25, 0x35, 0x06
_USER_NOTIF = 0x7FC00000

ALLOW_ALL = _INSTRUCTION.pack(_RETURN, 0, 0, 0x7FFF0000)


def load(bpf: bytes, flags: int = 0) -> int:
    """Put the calling thread, and whatever it starts, under a filter."""
    code = ctypes.create_string_buffer(bpf, len(bpf))
    program = struct.pack("@HP", len(bpf) // 8, ctypes.addressof(code))
    return checked(libc.syscall(_SECCOMP, _SET_MODE_FILTER, flags, program))


def restarts_by_itself() -> bool:
    """Whether this kernel can restart a notified call that a signal interrupts before it is received."""
    # Flags are checked before the program is read.
    libc.syscall(_SECCOMP, _SET_MODE_FILTER, _LISTENER_FLAGS | _RESTART_BEFORE_RECV, None)
    return ctypes.get_errno() == errno.EFAULT


def load_with_listener(bpf: bytes) -> int:
    return load(bpf, _LISTENER_FLAGS | (_RESTART_BEFORE_RECV if restarts_by_itself() else 0))


def wake_in_step(listener: int) -> None:
    """Hand the CPU straight between caller and listener, where the kernel can. It changes speed only."""
    libc.ioctl(listener, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_SYNC_WAKE_UP))


def notifies(bpf: bytes, number: int, args: tuple[int, ...]) -> bool:
    """Whether a filter hands this call to its listener. It knows the few instructions that libseccomp emits."""
    data = memoryview(struct.pack("=II8x6Q", number, _AUDIT_ARCH, *args)).cast("I")
    at = value = 0
    while True:
        code, if_true, if_false, operand = _INSTRUCTION.unpack_from(bpf, at * 8)
        at += 1
        if code == _RETURN:
            return bool(operand == _USER_NOTIF)
        if code == _LOAD:
            value = data[operand // 4]
        elif code == _AND:
            value &= operand
        elif code == _JUMP:
            at += operand
        else:
            tests = {_IF_EQUAL: value == operand, _IF_ABOVE: value > operand, _IF_AT_LEAST: value >= operand}
            at += if_true if tests[code] else if_false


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

    def answer(self, error: int = 0, value: int = 0) -> None:
        """Make the call return `value`, or fail with `error`, without running it."""
        fcntl.ioctl(self.listener, _SEND, _RESPONSE.pack(self.id, value, -error, 0))

    def answer_with(self, fd: int, flags: int, number: int = 0) -> None:
        """Make the call return a copy of `fd`, close-on-exec if `flags` says so, and under `number` if one is given."""
        self._add(_ADDFD_SEND | (_ADDFD_SETFD if number else 0), fd, number, flags)

    def install(self, fd: int, number: int, flags: int = 0) -> None:
        """Give the caller a copy of `fd` under this number, in place of what it had there. It goes on waiting."""
        self._add(_ADDFD_SETFD, fd, number, flags)

    def _add(self, how: int, fd: int, number: int, flags: int) -> None:
        fcntl.ioctl(self.listener, _ADDFD, struct.pack("=QIIII", self.id, how, fd, number, flags & os.O_CLOEXEC))
