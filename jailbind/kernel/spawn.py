"""A child process that is made ahead of its call, and waits just short of its confinement and its exec.

Like posix_spawn's child it shares our memory until it execs, so there is no copy to make or to tear down, and
it must run no Python. It runs a fixed list of raw syscalls instead: each is a call of libc's `syscall`, and
makecontext(3) links each to the next. The list cannot branch, so the child does not stop at a failure. It is
its filter that holds it at the exec, and the warden that checks `error()` before letting it through.

Its signals are blocked up to the exec: a handler would run on a tiny stack, in the middle of our memory.
"""

import ctypes
import os
import struct

from jailbind.kernel.libc import checked, libc

_SETSID, _DUP3, _READ, _CHDIR, _EXECVE, _EXIT_GROUP, _SIGPROCMASK, _MASK_OFFSET, _CONTEXT_BYTES = {
    "x86_64": (112, 292, 0, 80, 59, 231, 14, 296, 1024),
    "aarch64": (157, 24, 63, 49, 221, 94, 135, 40, 4608),
}.get(os.uname().machine, (0,) * 9)
_CLOSE_RANGE, _LANDLOCK_RESTRICT_SELF = 436, 446
# No exit signal until it execs, so a plain wait() overlooks a child that is still waiting.
_CLONE_VM_SETTLS = 0x100 | 0x80000

_STACK_BYTES = 512
_STEP_BYTES = _CONTEXT_BYTES + _STACK_BYTES
_MOST_STEPS = 12
# uc_link and uc_stack, which follow uc_flags on both architectures.
_LINK_AND_STACK = struct.Struct("=QQ8xQ")

_EVERY_SIGNAL = b"\xff" * 8

_Word = ctypes.c_ulong


def _has_shadow_stack() -> bool:
    """With one, a return into a context that was made by hand is a fault."""
    status = _Word()
    if os.uname().machine == "x86_64":
        libc.syscall(158, 0x5005, ctypes.byref(status))  # arch_prctl(ARCH_SHSTK_STATUS)
    else:
        libc.prctl(74, ctypes.byref(status), _Word(), _Word(), _Word())  # PR_GET_SHADOW_STACK_STATUS
    return bool(status.value & 1)


# Only glibc's contexts are known to have the layout above. Where this is false, a process is forked.
SUPPORTED = bool(_SETSID) and hasattr(libc, "gnu_get_libc_version") and not _has_shadow_stack()
if SUPPORTED:
    # These return at once, so they keep the GIL.
    _quick = ctypes.PyDLL(None)
    _makecontext = _quick.makecontext
    _makecontext.argtypes, _makecontext.restype = [_Word, _Word, ctypes.c_int, *[_Word] * 4], None
    _SYSCALL = ctypes.cast(libc.syscall, ctypes.c_void_p).value
    libc.clone.argtypes = [ctypes.c_void_p, _Word, ctypes.c_int, *[_Word] * 4]
    # The child gets thread-local storage of its own, all zeros, with room for errno on either side.
    _quick.pthread_self.restype = _quick.__errno_location.restype = _Word
    _TLS_HALF = (abs(_quick.__errno_location() - _quick.pthread_self()) + 4096) & ~63
    _UNTOUCHED = bytes(2 * _TLS_HALF)
    _blank = ctypes.create_string_buffer(_STEP_BYTES)
    checked(_quick.getcontext(_blank))
    _blank[_MASK_OFFSET : _MASK_OFFSET + 8] = _EVERY_SIGNAL  # type: ignore[call-overload]
    # One more, as the stack that the child starts on.
    _BLANK_STEPS = _blank.raw * (_MOST_STEPS + 1)
    _Steps, _Storage = ctypes.c_char * len(_BLANK_STEPS), ctypes.c_char * len(_UNTOUCHED)


def block_signals() -> None:
    """For the thread that starts children, which inherit its mask. Unlike libc's call, it leaves none out."""
    checked(libc.syscall(_SIGPROCMASK, 0, _EVERY_SIGNAL, None, ctypes.c_size_t(8)))


def strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(items) + 1))(*items)


class Child:
    """Keep this object until the child has execed or been reaped: the child runs on its memory."""

    def __init__(self, stdio: tuple[int, int, int], ruleset: int, cwd: bytes, program: bytes) -> None:
        self.pid = 0
        self._steps = _Steps.from_buffer_copy(_BLANK_STEPS)
        self._base = ctypes.addressof(self._steps)
        self._storage = _Storage()
        self._paths = ctypes.create_string_buffer(b"%s\0%s\0" % (cwd, program))
        self._program = ctypes.addressof(self._paths) + len(cwd) + 1
        self._waiting, self._gate = os.pipe()
        low, high = sorted((ruleset, self._waiting))
        unused = ((3, low - 1), (low + 1, high - 1), (high + 1, 0xFFFFFFFF))
        before_exec = [
            (_SETSID, 0, 0, 0),
            *[(_DUP3, fd, target, 0) for target, fd in enumerate(stdio)],
            # A waiting child must not keep the warden's links, or another call's pipes, from closing.
            *[(_CLOSE_RANGE, first, last, 0) for first, last in unused if first <= last],
            (_READ, self._waiting, self._program + len(program) + 1, 1),
            (_CHDIR, ctypes.addressof(self._paths), 0, 0),
            (_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0),
        ]
        self._exec_step = len(before_exec)
        # Until `release` fills it in, the exec's step is an exit: a warden that dies opens the gate too.
        for index, step in enumerate([*before_exec, *[(_EXIT_GROUP, 125, 0, 0)] * 2]):
            self._set(index, *step)

    def _set(self, index: int, number: int, first: int, second: int, third: int) -> None:
        context = self._base + index * _STEP_BYTES
        stack = context + _CONTEXT_BYTES
        _LINK_AND_STACK.pack_into(self._steps, index * _STEP_BYTES + 8, context + _STEP_BYTES, stack, _STACK_BYTES)
        _makecontext(context, _SYSCALL, 4, number, first, second, third)

    def start(self) -> None:
        """Create the process. It inherits the calling thread's seccomp filter."""
        stack, storage = self._base + len(_BLANK_STEPS), ctypes.addressof(self._storage) + _TLS_HALF
        self.pid = checked(libc.clone(libc.setcontext, stack, _CLONE_VM_SETTLS, self._base, 0, storage, 0))

    def release(self, argv: list[bytes], env: "ctypes.Array[ctypes.c_char_p]") -> None:
        """Let the child enforce its ruleset as that now stands, and ask for its exec."""
        self._vectors = strings(argv), env
        self._set(self._exec_step, _EXECVE, self._program, *map(ctypes.addressof, self._vectors))
        # A program inherits the mask. The warden handles no signal, so from here on each has its default effect.
        struct.pack_into("8x", self._steps, self._exec_step * _STEP_BYTES + _MASK_OFFSET)
        os.write(self._gate, b"\0")

    def rehearse(self) -> None:
        """Let the child take every step but the exec, and exit with 125."""
        os.write(self._gate, b"\0")

    def error(self) -> int:
        """The errno of the last step that failed, or 0. Nothing else writes to the child's storage."""
        storage = self._storage.raw
        return 0 if storage == _UNTOUCHED else max(storage)

    def close(self) -> None:
        os.close(self._waiting)
        os.close(self._gate)
