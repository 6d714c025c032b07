"""Keeps tracing from breaking shell scripts.

A signal that arrives while a call waits for the warden fails that call with EINTR, unless its handler has
SA_RESTART. dash and BusyBox catch SIGCHLD without it, and do not expect stat or dup2 to be interrupted. So the
flag is added as they set the handler. bash sets it itself. It cannot delay them: they wait in sigsuspend, which
is never restarted. Other programs are left alone, since they may count on being interrupted.
"""

from __future__ import annotations

import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

_SHELLS = ("dash", "ash", "sh", "busybox")
_SIGCHLD, _SIG_IGN, _SA_RESTART = 17, 1, 0x10000000
# The start of the kernel's struct sigaction: the handler and its flags.
_ACTION = struct.Struct("=QQ")


def restart_after_sigchld(notice: Notice) -> None:
    """For a notified rt_sigaction. It changes libc's copy of the action, on the shell's stack."""
    address = notice.args[1]
    if notice.int32(0) != _SIGCHLD or not address:
        return
    if os.path.basename(os.readlink(f"/proc/{notice.tid}/exe")) not in _SHELLS:
        return
    memory = os.open(f"/proc/{notice.tid}/mem", os.O_RDWR)
    try:
        notice.confirm()
        handler, flags = _ACTION.unpack(os.pread(memory, _ACTION.size, address))
        if handler > _SIG_IGN:
            os.pwrite(memory, _ACTION.pack(handler, flags | _SA_RESTART), address)
    finally:
        os.close(memory)
