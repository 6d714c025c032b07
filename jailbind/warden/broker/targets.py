"""Calls aimed at a process by its number. They go ahead only if it belongs to this call."""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING

from jailbind.kernel import procfs
from jailbind.warden.broker import caller

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

# The index of each call's target.
CALLS = {
    "kill": 0,
    "tkill": 0,
    "tgkill": 0,
    "rt_sigqueueinfo": 0,
    "rt_tgsigqueueinfo": 0,
    "prlimit64": 0,
    "setpriority": 1,
    "sched_setaffinity": 0,
    "sched_setattr": 0,
    "sched_setparam": 0,
    "sched_setscheduler": 0,
}


def is_ours(target: int, spares: set[int]) -> bool:
    """Whether a process or thread lies beneath the warden, and is none of those that wait for later calls."""
    warden, pid = os.getpid(), procfs.process_of(target)
    if not pid:
        raise caller.failure(errno.ESRCH)
    if pid == warden:
        return False
    while pid not in (0, 1, warden) and pid not in spares:
        pid = procfs.parent(pid)
    return pid == warden


def _is_our_group(group: int, spares: set[int]) -> bool:
    # A group lies within one session, and the call's sessions hold nothing else. A spare may still be in the warden's.
    if any(procfs.group(pid) == group for pid in procfs.descendants(os.getpid()) if pid not in spares):
        return True
    os.kill(-group, 0)  # Sends nothing; raises ESRCH for a group that has gone, as the tool expects.
    return False


def aim(notice: Notice, name: str, spares: set[int]) -> None:
    target = notice.int32(CALLS[name])
    if abs(target) in spares or (name == "setpriority" and notice.int32(0) != os.PRIO_PROCESS):
        raise caller.Denied
    is_group = name == "kill" and target < -1
    if not (_is_our_group(-target, spares) if is_group else target > 0 and is_ours(target, spares)):
        raise caller.Denied
    notice.proceed()  # The target is a register.
