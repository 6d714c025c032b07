"""One call, from its launch to the report of what the kernel said about it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import errno
import functools
import math
import os
import resource
import select
import time
from typing import TYPE_CHECKING

from jailbind.kernel.seccomp import Notice
from jailbind.protocol import (
    Ask,
    Chunk,
    Exceeded,
    Go,
    Handlers,
    Job,
    Message,
    Observation,
    Progress,
    Report,
    Unwatch,
    Watch,
)
from jailbind.warden import reaping
from jailbind.warden.broker.dispatch import Broker
from jailbind.warden.handover import Handover
from jailbind.warden.signals import Signals
from jailbind.warden.trace.witness import Witness

if TYPE_CHECKING:
    from collections.abc import Callable

    from jailbind.warden.output import Capture
    from jailbind.warden.sandbox import Sandbox
    from jailbind.warden.serve import Warden

# A call that lasts this long is watched by the keeper.
_UNWATCHED_SECONDS = 0.02
_UNREAD_SECONDS = 0.0005
_SIGNALS_TICK = 0.005
_LONGEST_POLL = 86400
# So that a storm of signals or exits cannot hold up a timeout.
_EVENTS_AT_ONCE = 64
_LARGE_INPUT = 1 << 20


class _Ended(Exception):
    """The call must end now. The arguments are its outcome and the reason, or None twice if the tool has exited."""


def _children_cpu() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


class Call:
    def __init__(self, warden: Warden, sandbox: Sandbox, job: Job) -> None:
        self.began = time.monotonic()
        self.warden = warden
        self.sandbox = sandbox
        self.plan = sandbox.plan
        self.job = job
        self.broker = Broker(sandbox, job, warden.spares, Witness(sandbox))
        self.signals = Signals(self.plan.filter)
        self.launched = False
        self._reaper = reaping.Reaper()
        self._cpu_before = _children_cpu()
        self._cpu_charged = 0.0
        self._input_bytes = len(job.stdin)
        self._handover = Handover() if job.ahead and self.plan.takes_file else None
        self._watched = False
        self._sending = _thread.allocate_lock()
        # The phase: what the agent may say next.
        self._from_agent: Handlers = {Go: self._go}
        # What to do when each descriptor is readable, and what to do at what time.
        self._readers: dict[int, Callable[[], object]] = {}
        self._timers: dict[Callable[[], None], float] = {}

    def run(self) -> Report:
        try:
            self._start()
            while True:
                self._supervise()
        except _Ended as end:
            outcome, reason = end.args
        except OSError as error:
            outcome, reason = "lost" if self.launched else "setup_failed", error.strerror
        return self._report(outcome, reason)

    def listen(self, fd: int, reader: Callable[[], object]) -> None:
        self._readers[fd] = reader
        self.sandbox.poller.register(fd, select.POLLIN)

    def stop_listening(self, fd: int) -> None:
        self.sandbox.poller.unregister(fd)

    def _start(self) -> None:
        sandbox, job, warden = self.sandbox, self.job, self.warden
        for rule in job.rules:
            sandbox.grant(rule)
        if job.proxy:
            proxy, fd = self.broker.attach_proxy(sandbox.passed["proxy"], *job.proxy), sandbox.passed["proxy"]
            self.listen(fd, lambda: None if proxy.hear() else self.stop_listening(fd))
        if job.places:
            sandbox.name_places(job.places)
        sandbox.open_input(job.stdin, later=job.ahead and not self._handover)
        argv = sandbox.fill_in(job.argv)
        if sandbox.pid:
            self._follow()
            sandbox.release(argv)
        self.listen(warden.agent.fd, self._hear_agent)
        self.listen(warden.keeper.fd, self._hear_keeper)
        self.listen(warden.child_events, self._attend_children)
        # The agent writes the `started` receipt meanwhile. Nothing is let through before it says that it has,
        # but for a program that the plan starts ahead, which has no input until then.
        if not job.ahead or warden.agent.pending:
            self._hear_agent()
        if not sandbox.pid:
            sandbox.fork(argv)
            self.launched = sandbox.listener < 0
            self._follow()
        for number, stream in enumerate(sandbox.streams, 1):
            if job.live:
                stream.forward = functools.partial(self._pass_on, number)
            self.listen(stream.source, functools.partial(self._output_began, stream))

    def _follow(self) -> None:
        self.listen(self.sandbox.exited, self._exited)
        if self.sandbox.listener >= 0:
            self.listen(self.sandbox.listener, self._answer)
            if self.warden.host.signals == "ptrace":
                self.sandbox.seize()
                self._reaper = reaping.Reaper(tracing=True)

    def _go(self, go: Go) -> None:
        self._from_agent = {Ask: self._tell_progress}
        self.began = time.monotonic()
        self._timers[self._have_watched] = self.began + _UNWATCHED_SECONDS
        if self.plan.timeout:
            self._timers[self._time_out] = self.began + self.plan.timeout
        if self._handover:
            self.sandbox.take_over({"file": self.warden.agent.fds.pop()})
            self._handover.give(self.sandbox.passed["file"])
        elif self.job.ahead:
            self._input_bytes = len(go.stdin)
            self.sandbox.give_input(go.stdin)

    def _supervise(self) -> None:
        """Wait once, and do what has become due."""
        timers, now = self._timers, time.monotonic()
        if (wake := min(timers.values(), default=math.inf)) <= now:
            for action in [action for action, due in timers.items() if due <= now]:
                del timers[action]
                action()
            return
        for fd, events in self.sandbox.poller.poll(min(wake - now, _LONGEST_POLL) * 1000):
            # A listener whose filter has no users hangs up, and on older kernels a receive would then never return.
            if events & select.POLLIN or fd != self.sandbox.listener:
                self._readers[fd]()

    def _exited(self) -> None:
        raise _Ended(None, None)

    def _time_out(self) -> None:
        raise _Ended("timeout", None)

    def _answer(self) -> None:
        try:
            notice = Notice(self.sandbox.listener)
            self.signals.received(notice.tid)
            name = self.plan.filter.names.get(notice.number)
            if self.launched and notice.tid not in self.warden.spares:
                if not (self._handover and self._handover.hold(notice, name)):
                    self.broker.decide(notice)
            elif name != "execve":
                notice.proceed()  # Our own set-up: no tool's code has run in this process yet.
            elif notice.tid == self.sandbox.pid and not self.sandbox.setup_error():
                # The one way for a tool to start: every step of its confinement has succeeded.
                self.sandbox.install_streams(notice)
                notice.proceed()
                self.launched = True
            else:
                notice.answer(self.sandbox.setup_error() or errno.EPERM)
        except FileNotFoundError:
            pass  # The caller was killed, or interrupted by a signal.

    def _attend_children(self) -> None:
        """Resume tracees that have stopped, and reap whatever has ended."""
        _signal.sigtimedwait((_signal.SIGCHLD,), 0)
        for _ in range(_EVENTS_AT_ONCE):
            if not (event := reaping.next_event()):
                break
            pid, stop = event
            if stop is not None:
                self.signals.resume(pid, stop, self.launched)
            elif pid == self.sandbox.pid:
                self._exited()
            else:
                self._reaper.take(pid, os.WNOHANG)
                self.signals.forget(pid)
        else:
            self._timers[self._attend_children] = time.monotonic() + 0.0001
        if self.signals.delays:
            self._timers.setdefault(self._tick_signals, time.monotonic() + _SIGNALS_TICK)

    def _tick_signals(self) -> None:
        self.signals.tick()
        self._attend_children()

    def _output_began(self, stream: Capture) -> None:
        """Most tools exit just after their first write, and so need no thread to read for them."""
        self.stop_listening(stream.source)
        due = time.monotonic() + (0 if self.job.live else _UNREAD_SECONDS)
        self._timers[functools.partial(stream.follow, self.sandbox.exited)] = due

    def _pass_on(self, number: int, data: bytes) -> None:
        self._send(Chunk(number, data))

    def _send(self, message: Message) -> None:
        with self._sending:
            self.warden.agent.send(message)

    def _hear_agent(self) -> None:
        while self.warden.agent.handle_next(self._from_agent):
            if not self.warden.agent.pending:
                return
        raise _Ended("cancelled", None)

    def _tell_progress(self, _: Ask) -> None:
        wall_ms = round((time.monotonic() - self.began) * 1000, 3)
        self._send(Progress(Observation("running", wall_ms=wall_ms, **self.broker.observed())))

    def _hear_keeper(self) -> None:
        if not self.warden.keeper.handle_arrived({Exceeded: self._heed_verdict}):
            raise _Ended("lost", "the warden's keeper has gone")

    def _heed_verdict(self, verdict: Exceeded) -> None:
        if verdict.call == self.warden.calls:
            raise _Ended("limit", verdict.limit)

    def _have_watched(self) -> None:
        self._watched = True
        warden, limits = self.warden, self.plan.limits
        room = (limits["scratch_mb"] << 20) + self.job.copy_bytes
        warden.keeper.tell(
            Watch(warden.calls, limits, self.sandbox.private, room, warden.spares, not self.plan.timeout)
        )

    def _end_tree(self, exited: bool) -> int | None:
        """Leave no process. Returns the tool's wait status, if it ran."""
        status = None
        if self.sandbox.pid:
            if not exited:
                reaping.kill(self.sandbox.pid)
            elif self._watched:
                self._cpu_charged = reaping.cpu_charged(self.sandbox.pid)
            status = self._reaper.reap([self.sandbox.pid])
        self._reaper.end_children(self.warden.spares)
        return status if self.launched and not self.sandbox.setup_error() else None

    def _report(self, outcome: str | None, reason: str | None) -> Report:
        sandbox = self.sandbox
        status = self._end_tree(exited=outcome is None)
        wall = time.monotonic() - self.began
        if self._watched:
            self.warden.keeper.tell(Unwatch())
        seen = self.broker.close(failed=status != 0 or outcome is not None)
        for stream in sandbox.streams:
            stream.drain()
        left_in_scratch = sandbox.clear_scratch() + self.broker.left_in_tmp
        if status is None and not outcome:
            error = sandbox.setup_error()
            outcome, reason = "setup_failed", os.strerror(error) if error else "the tool's process was killed"
        elif self._handover and not (self._handover.done or outcome):
            status, outcome, reason = None, "setup_failed", "the program ended without opening its file"
        if status is not None:
            signal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
            seen["exit_code"], seen["signal"] = None if signal else os.WEXITSTATUS(status), signal
            seen["cpu_ms"] = round((_children_cpu() - self._cpu_before) * 1000, 3)
            seen["max_rss_kb"] = self._reaper.peak_kb
            if not outcome:
                reason = self._limit_passed(signal, self._reaper.peak_kb, left_in_scratch)
                outcome = "limit" if reason else "signaled" if signal else "exited"
        seen["outcome"], seen["limit" if outcome == "limit" else "detail"] = outcome, reason
        seen["wall_ms"] = round(wall * 1000, 3)
        seen["stdout"] = None if "stdout" in sandbox.passed else sandbox.streams[0].summary()
        seen["stderr"] = sandbox.streams[1].summary()
        if not self.launched and "programs" in seen:
            seen["programs"] = []
        # After these the link may hold a message that was meant for this call.
        out_of_step = outcome in ("cancelled", "lost", "setup_failed") or Go in self._from_agent
        # A warden's peak size shows in every later tool's.
        return Report(Observation(**seen), last=out_of_step or self._input_bytes > _LARGE_INPUT)

    def _limit_passed(self, signal: int | None, rss_kb: int, scratch: int) -> str | None:
        """A limit that a tool passed between two samples, or that the kernel enforced."""
        limits = self.plan.limits
        # The signal alone proves nothing, since a tool can raise it.
        ran_out = self.plan.timeout and self._cpu_charged >= limits["cpu_seconds"]
        if signal in (_signal.SIGXCPU, _signal.SIGKILL) and ran_out:
            return "cpu"
        # A tool starts in our memory, so only a peak above our own is the tool's.
        if rss_kb > limits["memory_mb"] << 10 and rss_kb > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            return "memory"
        return "scratch" if scratch > limits["scratch_mb"] << 20 else None
