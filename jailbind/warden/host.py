"""What this host can enforce, found by trying it."""

from __future__ import annotations

import _thread
import errno
import os
import time
from _queue import SimpleQueue

from jailbind.kernel import landlock, libc, ptrace, rights, seccomp, spawn
from jailbind.protocol import Host
from jailbind.warden import reaping

_NO_LANDLOCK = {
    errno.ENOSYS: "this kernel has no Landlock, or a container hides it; use Linux 6.1 or later",
    errno.EOPNOTSUPP: "Landlock is switched off; add `landlock` to the kernel's lsm= boot option",
}


def _try_seccomp(answers: SimpleQueue[bool | None]) -> None:
    # On a thread of its own, because a filter cannot be unloaded.
    try:
        os.close(seccomp.load_with_listener(seccomp.ALLOW_ALL))
        answers.put(True)
    except OSError:
        try:
            seccomp.load(seccomp.ALLOW_ALL)
            answers.put(False)
        except OSError:
            answers.put(None)


def _problem(filesystem: int, listener: bool | None) -> str | None:
    if not filesystem & rights.REFER:
        return "Landlock ABI 1 cannot move files between folders; use Linux 6.1 or later"
    if listener is None:
        return "seccomp filters cannot be loaded here; use a kernel or container that allows them"
    if not os.path.exists(f"/proc/self/task/{os.getpid()}"):
        return "/proc is missing or belongs to another PID namespace; mount it"
    return None


def _can_seize(child: int) -> bool:
    try:
        ptrace.seize(child)
    except OSError:
        return False  # Yama, a container's filter, or a debugger that follows our children.
    return True


def _try_launches(offered: tuple[int, int, int]) -> tuple[bool, bool]:
    """Whether a waiting process gets through all of its steps here, and whether a child can be traced."""
    reaper = reaping.Reaper()
    if spawn.SUPPORTED:
        ruleset = landlock.create_ruleset(*offered)
        child = spawn.Child((ruleset,) * 3, ruleset, b"/", b"")
        try:
            child.start()
        except OSError:
            pass
        else:
            traceable = _can_seize(child.pid)
            child.rehearse()
            # If it is traced and faults, it stops rather than ends.
            if os.WIFSTOPPED(status := reaper.take(child.pid, reaping.ANY_KIND)[1]):
                reaping.kill(child.pid)
                reaper.reap([child.pid])
            return status == 125 << 8 and not child.error(), traceable
        finally:
            child.close()
            os.close(ruleset)
    if (pid := os.fork()) == 0:
        time.sleep(10)
        os._exit(0)
    traceable = _can_seize(pid)
    reaping.kill(pid)
    reaper.reap([pid])
    return False, traceable


def probe(folder: str) -> Host:
    answers: SimpleQueue[bool | None] = SimpleQueue()
    _thread.start_new_thread(_try_seccomp, (answers,))
    listener = answers.get()
    while _thread._count():
        os.sched_yield()  # The keeper must be single-threaded when it forks.
    try:
        offered = landlock.probe()
    except OSError as error:
        return Host(_NO_LANDLOCK.get(error.errno or 0, f"Landlock is blocked here ({error.strerror})"))
    if (problem := _problem(offered[0], listener)) or not listener:
        return Host(problem, offered, False, folder, os.getpid())
    waiting, traceable = _try_launches(offered)
    signals = "kernel" if seccomp.restarts_by_itself() else "ptrace" if traceable else None
    # Landlock already keeps tools out of our memory. An outer jail, which has the listener, forbids this.
    libc.set_dumpable(False)
    return Host(None, offered, True, folder, os.getpid(), waiting, signals, traceable)
