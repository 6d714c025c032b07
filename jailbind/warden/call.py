"""One call, from its launch to the report of what the kernel said about it."""

from __future__ import annotations

import _thread
import errno
import os
import resource
import time

from jailbind.kernel.seccomp import Notice
from jailbind.protocol import Ask, Chunk, Exceeded, Go, Observation, Progress, Report, Unwatch, Watch
from jailbind.warden import reaping
from jailbind.warden.broker.dispatch import Broker
from jailbind.warden.launch import fork_into

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.protocol import Job, Message
    from jailbind.warden.sandbox import Sandbox
    from jailbind.warden.serve import Warden

_SIGXCPU = 24
# A call that lasts this long is watched by the keeper, and has its orphans reaped at this pace.
_TICK = 0.02
_LARGE_INPUT = 1 << 20


class _Ended(Exception):
    """The call must end now. The arguments are its outcome and the reason."""


class Call:
    def __init__(self, warden: Warden, sandbox: Sandbox, job: Job) -> None:
        self.began = time.monotonic()
        self.warden = warden
        self.sandbox = sandbox
        self.plan = sandbox.plan
        self.job = job
        self.broker = Broker(sandbox, warden.spares)
        self.launched = False
        self.used: list[resource.struct_rusage] = []
        self.watched = False
        self.cpu_charged = 0.0
        self.sending = _thread.allocate_lock()
        self.relays: list[_thread.LockType] = []

    def run(self) -> Report:
        outcome = reason = None
        try:
            self._start()
            self._supervise()
        except _Ended as end:
            outcome, reason = end.args
        except OSError as error:
            outcome, reason = "lost" if self.launched else "setup_failed", error.strerror
        return self._report(outcome, reason)

    def _start(self) -> None:
        sandbox, job = self.sandbox, self.job
        for rule in job.rules:
            sandbox.grant(rule)
        if self.plan.hosts:
            sandbox.announce_proxy(self.broker.loopback().start_proxy(self.plan.hosts))
        argv = sandbox.fill_in(job.argv)
        if sandbox.child:
            sandbox.child.release(argv, sandbox.envp)
        if job.live:
            self._relay_output()
        # The agent writes the `started` receipt meanwhile. Nothing is let through before it says that it has.
        if not self.warden.agent.handle_next({Go: lambda _: None}):
            raise _Ended("cancelled", None)
        self.began = time.monotonic()
        if not sandbox.child:
            sandbox.adopt(fork_into(sandbox, argv))
            self.launched = True

    def _answer(self) -> None:
        try:
            notice = Notice(self.sandbox.listener)
            if self.launched and notice.tid not in self.warden.spares:
                self.broker.decide(notice)
            elif self.plan.filter.names.get(notice.number) != "execve":
                notice.proceed()  # Our own set-up: no tool's code has run in this process yet.
            elif notice.tid == self.sandbox.pid and not self.sandbox.setup_error():
                # The one way for a tool to start: every step of its confinement has succeeded.
                notice.proceed()
                self.launched = True
            else:
                notice.answer(self.sandbox.setup_error() or errno.EPERM)
        except FileNotFoundError:
            pass  # The caller was killed, or interrupted by a signal.

    def _relay_output(self) -> None:
        """Pass output on from threads, so that a slow reader holds up the tool but not its timeout."""

        def relay(number: int, done: _thread.LockType) -> None:
            try:
                self.sandbox.streams[number].relay(lambda data: self._send(Chunk(number + 1, data)))
            except OSError:
                pass
            finally:
                done.release()

        for number in (0, 1):
            self.sandbox.poller.unregister(self.sandbox.streams[number].source)
            done = _thread.allocate_lock()
            done.acquire()
            _thread.start_new_thread(relay, (number, done))
            self.relays.append(done)

    def _supervise(self) -> None:
        sandbox = self.sandbox
        deadline = self.began + (self.plan.timeout or float("inf"))
        wake = min(self.began + _TICK, deadline)
        if self.warden.agent.pending:
            self._hear_agent()
        while True:
            if (now := time.monotonic()) >= wake:
                if now >= deadline:
                    raise _Ended("timeout", None)
                self._tick()
                wake = min(now + _TICK, deadline)
            for fd, _ in sandbox.poller.poll((wake - now) * 1000):
                if fd == sandbox.listener:
                    self._answer()
                elif fd in sandbox.sources:
                    sandbox.sources[fd].read()
                elif fd == sandbox.exited:
                    return
                elif fd == self.warden.agent.fd:
                    self._hear_agent()
                else:
                    self._hear_keeper()

    def _send(self, message: Message) -> None:
        with self.sending:
            self.warden.agent.send(message)

    def _hear_agent(self) -> None:
        if not self.warden.agent.handle_arrived({Ask: self._tell_progress}):
            raise _Ended("cancelled", None)

    def _tell_progress(self, _: Ask) -> None:
        wall_ms = round((time.monotonic() - self.began) * 1000, 3)
        stderr = self.sandbox.streams[1].summary()
        self._send(Progress(Observation("running", wall_ms=wall_ms, stderr=stderr, **self.broker.observed())))

    def _hear_keeper(self) -> None:
        if not self.warden.keeper.handle_arrived({Exceeded: self._heed_verdict}):
            raise _Ended("lost", "the warden's keeper has gone")

    def _heed_verdict(self, verdict: Exceeded) -> None:
        if verdict.call == self.warden.calls:
            raise _Ended("limit", verdict.limit)

    def _tick(self) -> None:
        if not self.watched:
            self.watched = True
            warden, limits = self.warden, self.plan.limits
            room = (limits["scratch_mb"] << 20) + self.job.copy_bytes
            warden.keeper.tell(Watch(warden.calls, limits, self.sandbox.private, room, warden.spares))
        while (orphan := reaping.exited_child()) and orphan != self.sandbox.pid:
            self.used.append(reaping.reap(orphan)[1])

    def _end_tree(self, exited: bool) -> int | None:
        """Leave no process. Returns the tool's wait status, if it ran."""
        status = None
        if self.sandbox.pid:
            if not exited:
                reaping.kill(self.sandbox.pid)
            elif self.watched:
                self.cpu_charged = reaping.cpu_charged(self.sandbox.pid)
            status, used = reaping.reap(self.sandbox.pid)
            self.used.append(used)
        self.used += reaping.end_children(self.warden.spares)
        return status if self.launched and not self.sandbox.setup_error() else None

    def _finish_output(self) -> None:
        """Take what is left in the pipes, now that nothing can write to them."""
        sandbox = self.sandbox
        for stream, relay in zip(sandbox.streams, self.relays, strict=False):
            stream.close_sink()
            relay.acquire()
        while ready := [fd for fd, _ in sandbox.poller.poll(0) if fd in sandbox.sources]:
            for fd in ready:
                sandbox.sources[fd].read()

    def _report(self, outcome: str | None, reason: str | None) -> Report:
        status = self._end_tree(exited=outcome is None)
        wall = time.monotonic() - self.began
        if self.watched:
            self.warden.keeper.tell(Unwatch())
        report = self.broker.close()
        self._finish_output()
        if self.job.collect:
            report["collected"] = self.sandbox.collect(self.job.collect)
        left_in_scratch = self.sandbox.clear_scratch()
        if status is None and not outcome:
            error = self.sandbox.setup_error()
            outcome, reason = "setup_failed", os.strerror(error) if error else "the tool's process was killed"
        if status is not None:
            signal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
            cpu = sum([used.ru_utime + used.ru_stime for used in self.used])
            rss = max([used.ru_maxrss for used in self.used])
            report["exit_code"] = None if signal else os.WEXITSTATUS(status)
            report["signal"], report["cpu_ms"], report["max_rss_kb"] = signal, round(cpu * 1000, 3), rss
            if not outcome:
                reason = self._limit_passed(signal, rss, left_in_scratch)
                outcome = "limit" if reason else "signaled" if signal else "exited"
        report["outcome"] = outcome
        report["limit" if outcome == "limit" else "detail"] = reason
        report["wall_ms"] = round(wall * 1000, 3)
        report["stdout"], report["stderr"] = self.sandbox.streams[0].summary(), self.sandbox.streams[1].summary()
        if 1 in self.sandbox.passed:
            report["stdout"] = None
        # After these the link may hold a message that was meant for this call.
        last = outcome in ("cancelled", "lost", "setup_failed")
        # A warden's peak size shows in every later tool's.
        last |= len(self.job.stdin) > _LARGE_INPUT
        if not self.launched and "programs" in report:
            report["programs"] = []
        return Report(Observation(**report), last)

    def _limit_passed(self, signal: int | None, rss_kb: int, scratch: int) -> str | None:
        """A limit that a tool passed between two samples, or that the kernel enforced."""
        limits = self.plan.limits
        # The signal alone proves nothing, since a tool can raise it.
        if signal in (_SIGXCPU, reaping.SIGKILL) and self.cpu_charged >= limits["cpu_seconds"]:
            return "cpu"
        # A tool starts in our memory, so only a peak above our own is the tool's.
        if rss_kb > limits["memory_mb"] << 10 and rss_kb > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            return "memory"
        return "scratch" if scratch > limits["scratch_mb"] << 20 else None
