"""Ending a process tree, as its subreaper."""

from __future__ import annotations

import os

from jailbind.kernel import procfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    import resource
    from collections.abc import Container

SIGKILL = 9
_ANY_KIND = 0x40000000  # __WALL: also children that exit with a signal other than SIGCHLD.


def kill(child: int) -> None:
    """Kill an unreaped child and the group that it leads. Until it is reaped, its number is no stranger's."""
    os.kill(child, SIGKILL)
    try:
        os.killpg(child, SIGKILL)
    except ProcessLookupError:
        pass


def reap(child: int) -> tuple[int, resource.struct_rusage]:
    return os.wait4(child, _ANY_KIND)[1:]


def exited_child() -> int:
    """A child that waits to be reaped, or 0. Raises ChildProcessError when there is no child at all."""
    info = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | _ANY_KIND)
    return info.si_pid if info else 0


def end_children(spare: Container[int] = ()) -> list[resource.struct_rusage]:
    """Kill and reap children until only `spare` are left. Each death hands us that child's own children."""
    used: list[resource.struct_rusage] = []
    while True:
        try:
            exited_child()
        except ChildProcessError:
            return used
        victims = [child for child in procfs.children(os.getpid()) if child not in spare]
        if spare and not victims:
            return used
        for child in victims:
            kill(child)
        used += [reap(child)[1] for child in victims]
