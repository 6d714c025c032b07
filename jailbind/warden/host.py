"""What this host can enforce, found by trying it."""

from __future__ import annotations

import _thread
import errno
import os
from _queue import SimpleQueue

from jailbind.kernel import landlock, libc, rights, seccomp, spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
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


def probe(folder: str) -> Host:
    host: Host = {
        "problem": None,
        "landlock": (0, 0, 0),
        "listener": False,
        "folder": folder,
        "pid": os.getpid(),
    }
    answers: SimpleQueue[bool | None] = SimpleQueue()
    _thread.start_new_thread(_try_seccomp, (answers,))
    listener = answers.get()
    while _thread._count():
        os.sched_yield()  # The keeper must be single-threaded when it forks.
    host["listener"] = bool(listener)
    try:
        host["landlock"] = landlock.probe()
    except OSError as error:
        host["problem"] = _NO_LANDLOCK.get(error.errno or 0, f"Landlock is blocked here ({error.strerror})")
        return host
    if not host["landlock"][0] & rights.REFER:
        host["problem"] = "Landlock ABI 1 cannot move files between folders; use Linux 6.1 or later"
    elif not spawn.SUPPORTED:
        host["problem"] = "jailbind needs glibc, on x86_64 or aarch64"
    elif listener is None:
        host["problem"] = "seccomp filters cannot be loaded here; use a kernel or container that allows them"
    elif not os.path.exists(f"/proc/self/task/{os.getpid()}"):
        host["problem"] = "/proc is missing or belongs to another PID namespace; mount it"
    elif listener:
        # Landlock already keeps tools out of our memory. An outer jail, which has the listener, forbids this.
        libc.become_undumpable()
    return host
