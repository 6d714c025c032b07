"""What this host can enforce, found by trying it."""

from __future__ import annotations

import _thread
import errno
import os
from _queue import SimpleQueue

from jailbind.kernel import landlock, libc, rights, seccomp, spawn
from jailbind.protocol import Host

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
    if not spawn.SUPPORTED:
        return "jailbind needs glibc, on x86_64 or aarch64"
    if listener is None:
        return "seccomp filters cannot be loaded here; use a kernel or container that allows them"
    if not os.path.exists(f"/proc/self/task/{os.getpid()}"):
        return "/proc is missing or belongs to another PID namespace; mount it"
    return None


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
    if listener:
        # Landlock already keeps tools out of our memory. An outer jail, which has the listener, forbids this.
        libc.become_undumpable()
    return Host(_problem(offered[0], listener), offered, bool(listener), folder, os.getpid())
