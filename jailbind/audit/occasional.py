"""Syscalls that a runtime makes in some runs and not in others, by timing or by host. No I/O.

None of them opens a file, starts a program or reaches outside the call. Each is added to a learned profile only
where the tool did the thing that brings it on, so that a tool which starts to do that still shows as drift.
"""

from collections.abc import Set

# The vDSO answers these without the kernel, except on some clock sources.
_ANY_PROGRAM = frozenset({"gettimeofday", "time", "clock_getres", "getcpu"})
# Backing off under contention; Go's preemption, by getpid and tgkill; a new malloc arena; a late worker thread.
_THREADS = frozenset(
    {"nanosleep", "clock_nanosleep", "getpid", "tgkill", "sched_getaffinity", "sigaltstack", "membarrier"}
)
# Waiting for a child that has not finished yet.
_CHILDREN = frozenset({"nanosleep", "clock_nanosleep", "rt_sigsuspend", "poll", "ppoll", "pselect6", "wait4"})
# An event loop waits only when nothing is ready.
_EVENT_LOOP = frozenset({"epoll_ctl", "epoll_wait", "epoll_pwait"})

ALL = _ANY_PROGRAM | _THREADS | _CHILDREN | _EVENT_LOOP


def expected(seen: Set[str], threads: bool, children: bool) -> frozenset[str]:
    found = _ANY_PROGRAM
    if threads:
        found |= _THREADS
    if children:
        found |= _CHILDREN
    if "epoll_ctl" in seen:
        found |= _EVENT_LOOP
    return found
