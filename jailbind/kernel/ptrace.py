"""ptrace, as far as it takes to put off a signal.

Only the thread that seized a process may use it. A request raises ESRCH once the tracee has been killed.
"""

import ctypes
import os
import struct
from typing import NamedTuple

from jailbind.kernel.libc import checked, libc

_IS_X86 = os.uname().machine == "x86_64"
_PTRACE = 101 if _IS_X86 else 117
_PEEKTEXT, _POKEUSER, _CONT, _SYSCALL = 1, 6, 7, 24
_GETREGSET, _SEIZE, _INTERRUPT, _LISTEN, _GETSIGMASK, _SETSIGMASK = 0x4204, 0x4206, 0x4207, 0x4208, 0x420A, 0x420B
# Mark syscall stops; follow fork, vfork and clone; kill every tracee when the tracer dies.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x100000
_NT_PRSTATUS = 1
_EINTR, _ERESTARTSYS, _ERESTARTNOHAND = (-code & 0xFFFFFFFFFFFFFFFF for code in (4, 512, 514))
_RESULT = 10
_SVC = 0xD4000001

# A stop's status is a signal, with an event in the byte above it.
SYSCALL_STOP = 0x85
EVENT_STOP = 128

_Word = ctypes.c_ulong
_buffer = (_Word * 34)()
_BUFFER = ctypes.addressof(_buffer)


def _request(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    checked(libc.syscall(_PTRACE, _Word(request), _Word(tid), _Word(address), _Word(data)))


def seize(pid: int) -> None:
    """Trace a process and all that it starts, without stopping it."""
    _request(_SEIZE, pid, 0, _OPTIONS)


def resume(tid: int, signal: int = 0) -> None:
    _request(_CONT, tid, 0, signal)


def resume_to_syscall(tid: int, signal: int = 0) -> None:
    """Run until the next syscall begins or ends."""
    _request(_SYSCALL, tid, 0, signal)


def leave_stopped(tid: int) -> None:
    """Let job control's stop take its course: SIGCONT ends it."""
    _request(_LISTEN, tid)


def interrupt(tid: int) -> None:
    _request(_INTERRUPT, tid)


def signal_mask(tid: int) -> int:
    _request(_GETSIGMASK, tid, 8, _BUFFER)
    mask: int = _buffer[0]
    return mask


def set_signal_mask(tid: int, mask: int) -> None:
    _buffer[0] = mask
    _request(_SETSIGMASK, tid, 8, _BUFFER)


class Interrupted(NamedTuple):
    number: int
    args: tuple[int, ...]
    # Whether the thread makes the call again if no handler runs. If not, the call fails with EINTR in any case.
    restarts: bool


def restart_unless_handled(tid: int) -> None:
    """For a call that does not restart. Only x86_64 reports those: aarch64 has lost their first argument."""
    _request(_POKEUSER, tid, _RESULT * 8, _ERESTARTNOHAND)


def interrupted_call(tid: int) -> Interrupted | None:
    """At a signal's stop: the syscall that the signal has cut short."""
    vector = ctypes.create_string_buffer(struct.pack("@PN", _BUFFER, ctypes.sizeof(_buffer)))
    _request(_GETREGSET, tid, _NT_PRSTATUS, ctypes.addressof(vector))
    registers = _buffer[:]
    if _IS_X86:
        result, number = registers[_RESULT], registers[15]
        if result not in (_EINTR, _ERESTARTSYS) or number >= 1 << 31:
            return None
        return Interrupted(number, tuple(registers[at] for at in (14, 13, 12, 7, 9, 8)), result == _ERESTARTSYS)
    # aarch64 has already stepped back to the instruction, and steps on again if a handler asks for EINTR.
    try:
        _request(_PEEKTEXT, tid, registers[32], _BUFFER)
    except OSError:
        return None
    return (
        Interrupted(registers[8] & 0xFFFFFFFF, tuple(registers[:6]), True) if _buffer[0] & 0xFFFFFFFF == _SVC else None
    )
