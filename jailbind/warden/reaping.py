"""Ending a process tree, as its subreaper."""

import os
import time
from collections.abc import Container

from jailbind.kernel import procfs

SIGKILL = 9
ANY_KIND = 0x40000000  # __WALL: also a child that has not execed yet.


def kill(child: int) -> None:
    """Kill an unreaped child and its group. Until it is reaped, neither number can be a stranger's."""
    os.kill(child, SIGKILL)
    # Any group but our own lies within a session that a tool's process began.
    if (group := os.getpgid(child)) != os.getpgrp():
        os.killpg(group, SIGKILL)


def cpu_charged(child: int) -> float:
    """The seconds that RLIMIT_CPU holds against an unreaped child. On a busy host its rusage can be far less."""
    try:
        return time.clock_gettime(~child << 3)  # Its CPUCLOCK_PROF.
    except OSError:
        return 0.0


def has_children() -> bool:
    """Tracees count, and waiting processes do not."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def next_event() -> tuple[int, int | None] | None:
    """A child or tracee that has ended, with None; or a tracee that has stopped, with its status. It stays so."""
    try:
        info = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    return info and (info.si_pid, info.si_status if info.si_code == os.CLD_TRAPPED else None)


class Reaper:
    """Waits for processes, and keeps the size of the largest. A warden's is `tracing`."""

    def __init__(self, tracing: bool = False) -> None:
        self.peak_kb = 0
        self._tracing = tracing

    def take(self, pid: int, flags: int = 0) -> tuple[int, int]:
        pid, status, used = os.wait4(pid, flags)
        self.peak_kb = max(self.peak_kb, used.ru_maxrss)
        return pid, status

    def reap(self, children: list[int]) -> int:
        """Wait for children that have ended or been killed. Returns the wait status of the last."""
        left, result = set(children), 0
        while left:
            # A traced process ends only once its tracer has waited for each of its threads.
            pid, status = self.take(-1) if self._tracing else self.take(min(left), ANY_KIND)
            if pid in left and not os.WIFSTOPPED(status):
                left.remove(pid)
                result = status
        return result

    def end_children(self, spares: Container[int] = (), wardens: Container[int] = ()) -> None:
        """Kill and reap every child but these. Each death hands us that child's own children."""
        while has_children():
            victims = [pid for pid in procfs.children(os.getpid()) if pid not in spares and pid not in wardens]
            if wardens and not victims:
                break
            for child in victims:
                kill(child)
            self.reap(victims)
