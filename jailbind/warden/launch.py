"""Making a tool's process: under a filter that is already loaded, or else by a fork that loads its own."""

from __future__ import annotations

import _thread
import os
import select
from _queue import SimpleQueue

from jailbind.kernel import landlock, seccomp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.kernel.spawn import Child
    from jailbind.warden.sandbox import Sandbox


class FilterThread:
    """Loads a filter once, for its children to inherit. Loading takes longer than a small tool runs.

    The thread runs Python under the filter. Whatever it calls while it holds the GIL must be in the filter's
    floor, because the warden needs the GIL to answer a notification.
    """

    def __init__(self, bpf: bytes) -> None:
        self._orders: SimpleQueue[Child] = SimpleQueue()
        self._results: SimpleQueue[int | OSError] = SimpleQueue()
        self._done = os.eventfd(0, os.EFD_CLOEXEC)
        _thread.start_new_thread(self._serve, (bpf,))
        self.listener = self._result()
        seccomp.wake_in_step(self.listener)
        self._poller = select.poll()
        self._poller.register(self._done, select.POLLIN)
        self._poller.register(self.listener, select.POLLIN)

    def _result(self) -> int:
        if isinstance(result := self._results.get(), OSError):
            raise result
        return result

    def _serve(self, bpf: bytes) -> None:
        try:
            self._results.put(seccomp.load_with_listener(bpf))
        except OSError as error:
            self._results.put(error)
            return
        while True:
            try:
                self._orders.get().start()
                self._results.put(0)
            except OSError as error:
                self._results.put(error)
            os.eventfd_write(self._done, 1)

    def start(self, child: Child) -> None:
        """Call it only while no tool runs: all that asks the listener meanwhile is let through."""
        self._orders.put(child)
        while self._poller.poll()[0][0] == self.listener:
            self.let_through()
        os.eventfd_read(self._done)
        self._result()

    def let_through(self) -> None:
        """Answer a set-up call of this thread's or of a waiting child's, which the profile need not grant."""
        try:
            seccomp.Notice(self.listener).proceed()
        except FileNotFoundError:
            pass


def fork_into(sandbox: Sandbox, argv: list[bytes]) -> int:
    """Start the tool under a filter with no listener. Raises OSError if it never ran."""
    # Close-on-exec, so that a tool cannot pass off its own failure as ours.
    report, failure = os.pipe()
    plan = sandbox.plan
    env = dict(word.split(b"=", 1) for word in sandbox.env)
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            for target, fd in enumerate(sandbox.stdio):
                os.dup2(fd, target)
            os.chdir(plan.cwd)
            sandbox.limit(0)
            landlock.enforce(sandbox.ruleset)
            # Last, or every tool would need the calls above granted.
            seccomp.load(plan.filter.bpf)
            os.execve(plan.program, argv, env)
        except BaseException as error:
            os.write(failure, str(getattr(error, "strerror", error)).encode())
        finally:
            os._exit(125)
    os.close(failure)
    with open(report, "rb") as pipe:
        if problem := pipe.read():
            raise OSError(0, problem.decode())
    return pid
