"""Ending a process tree, as its subreaper."""

from __future__ import annotations

import os
import time

from jailbind.kernel import procfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    import resource
    from collections.abc import Container

SIGKILL = 9
_ANY_KIND = 0x40000000  # __WALL: also a child that has not execed yet.


def kill(child: int) -> None:
    """Kill an unreaped child and its group. Until it is reaped, neither number can be a stranger's."""
    os.kill(child, SIGKILL)
    # Any group but our own lies within a session that a tool's process began.
    if (group := os.getpgid(child)) != os.getpgrp():
        os.killpg(group, SIGKILL)


def reap(child: int) -> tuple[int, resource.struct_rusage]:
    return os.wait4(child, _ANY_KIND)[1:]


def cpu_charged(child: int) -> float:
    """The seconds that RLIMIT_CPU holds against an unreaped child. On a busy host its rusage can be far less."""
    try:
        return time.clock_gettime(~child << 3)  # Its CPUCLOCK_PROF.
    except OSError:
        return 0.0


def exited_child() -> int | None:
    """A child that waits to be reaped; 0 if all still run; None if there are none. Spares are overlooked."""
    try:
        info = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    return info.si_pid if info else 0


def end_children(spares: Container[int] = (), wardens: Container[int] = ()) -> list[resource.struct_rusage]:
    """Kill and reap every child but these. Each death hands us that child's own children."""
    used: list[resource.struct_rusage] = []
    while exited_child() is not None:
        victims = [child for child in procfs.children(os.getpid()) if child not in spares and child not in wardens]
        if wardens and not victims:
            break
        for child in victims:
            kill(child)
        used += [reap(child)[1] for child in victims]
    return used
