"""Making a tool's process: ahead of its call, under a filter that is already loaded; or else by a fork."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import errno
import mmap
import os
import resource
import select
from _queue import SimpleQueue

from jailbind.kernel import calls, landlock, libc, seccomp, spawn
from jailbind.protocol import Link, Listener, Plan

_ONE = (1).to_bytes(8, "little")

# Which limit, then its soft and hard values.
Rlimit = tuple[int, tuple[int, int]]


def set_limits(pid: int, limits: list[Rlimit]) -> None:
    for kind, values in limits:
        resource.prlimit(pid, kind, values)


class FilterThread:
    """Loads a filter once, for its children to inherit. Loading takes longer than a small tool runs.

    The thread runs Python under the filter. Whatever it calls while it holds the GIL must be in the filter's
    floor, because the warden needs the GIL to answer a notification.
    """

    def __init__(self, bpf: bytes) -> None:
        self._orders: SimpleQueue[spawn.Child] = SimpleQueue()
        self._results: SimpleQueue[int | OSError] = SimpleQueue()
        self._done = calls.eventfd()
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
            spawn.block_signals()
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
            os.write(self._done, _ONE)

    def start(self, child: spawn.Child) -> None:
        """Call it only while no tool runs: all that asks the listener meanwhile is let through."""
        self._orders.put(child)
        while self._poller.poll()[0][0] == self.listener:
            self.let_through()
        os.read(self._done, 8)
        self._result()

    def let_through(self) -> None:
        """Answer a set-up call of this thread's or of a waiting child's, which the profile need not grant."""
        try:
            seccomp.Notice(self.listener).proceed()
        except FileNotFoundError:
            pass


class ForkedChild:
    """The launch that works wherever Python does. It is made only when its tool may run, and takes 3 ms or so."""

    def __init__(self, plan: Plan, stdio: tuple[int, int, int], ruleset: int, limits: list[Rlimit]) -> None:
        self.pid = 0
        # -1 under a filter that has none.
        self.listener = -1
        self._plan, self._stdio, self._ruleset, self._limits = plan, stdio, ruleset, limits
        # Shared until the exec, so that a tool cannot pass off its own failure as ours.
        self._error = mmap.mmap(-1, 1)

    def start(self, argv: list[bytes], env: list[bytes]) -> None:
        link, far = Link.pair()
        try:
            if (pid := os.fork()) == 0:
                self._become_tool(argv, env, far)
            self.pid = pid
        finally:
            os.close(far)
            # The link ends at the exec, or with a child that has failed.
            if link.receive() is not None:
                self.listener = link.fds.pop()
            link.close()
        if self.listener >= 0:
            seccomp.wake_in_step(self.listener)
            set_limits(self.pid, self._limits)

    def _become_tool(self, argv: list[bytes], env: list[bytes], link: int) -> None:
        try:
            if self._plan.filter.listener:
                libc.set_dumpable(True)  # So that the warden can trace it. The exec would do the same.
            variables = dict(word.split(b"=", 1) for word in env)
            os.setsid()
            for target, fd in enumerate(self._stdio):
                os.dup2(fd, target)
            os.chdir(self._plan.cwd)
            landlock.enforce(self._ruleset)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
            # The filter comes last, or every tool would need the calls above granted.
            if self._plan.filter.listener:
                self._load_and_send_listener(Link(link))
            else:
                set_limits(0, self._limits)
                seccomp.load(self._plan.filter.bpf)
            os.execve(self._plan.program, argv, variables)
        except BaseException as error:
            self._error[0] = getattr(error, "errno", None) or errno.EINVAL
        finally:
            os._exit(125)

    def _load_and_send_listener(self, link: Link) -> None:
        """Another thread sends it: under the filter, a send would wait for the listener. The exec ends that thread.

        The warden sets the limits meanwhile, since a low one on descriptors would leave no room for the listener.
        """
        listeners: SimpleQueue[int] = SimpleQueue()
        sent: SimpleQueue[None] = SimpleQueue()

        def send() -> None:
            try:
                link.send(Listener(), [listeners.get()])
            except BaseException:
                os._exit(125)
            sent.put(None)

        _thread.start_new_thread(send, ())
        listeners.put(seccomp.load_with_listener(self._plan.filter.bpf))
        sent.get()

    def error(self) -> int:
        return self._error[0]

    def close(self) -> None:
        self._error.close()
        if self.listener >= 0:
            os.close(self.listener)
