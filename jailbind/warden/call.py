"""One call, from its launch to the report of what the kernel said about it."""

from __future__ import annotations

import _thread
import os
import select
import time

from jailbind.kernel import procfs
from jailbind.kernel.seccomp import Notice
from jailbind.warden import reaping
from jailbind.warden.broker import Broker
from jailbind.warden.launch import Launch, fork_into

TYPE_CHECKING = False
if TYPE_CHECKING:
    import resource
    from collections.abc import Callable
    from typing import Any

    from jailbind.warden.cell import Cell
    from jailbind.warden.launch import FilterThread
    from jailbind.warden.protocol import Request
    from jailbind.warden.serve import Warden

_SIGCONT, _SIGSTOP, _SIGXCPU = 18, 19, 24
# A call that lasts this long is watched by the keeper, and has its orphans reaped at this pace.
_TICK = 0.02
_LONGEST_START_MS = 30_000


class _Ended(Exception):
    """The call must end now. The arguments are its outcome and the reason."""


class Call:
    def __init__(self, warden: Warden, cell: Cell, threads: FilterThread | None, request: Request) -> None:
        self.warden = warden
        self.cell = cell
        self.plan = cell.plan
        self.threads = threads
        self.request = request
        self.broker = Broker(cell)
        self.pid = 0
        self.launch: Launch | None = None
        self.used: list[resource.struct_rusage] = []
        self.watched = False
        self.relays: list[_thread.LockType] = []
        self.began = time.monotonic()
        self.deadline = self.began + self.plan["timeout"]

    def run(self, meanwhile: Callable[[], None]) -> dict[str, Any]:
        outcome = reason = None
        try:
            self._start()
            meanwhile()
            self._supervise()
        except _Ended as end:
            outcome, reason = end.args
        except OSError as error:
            outcome, reason = "setup_failed", error.strerror
        return self._report(outcome, reason)

    def _start(self) -> None:
        cell, request = self.cell, self.request
        if self.warden.agent.fds:
            cell.feed(self.warden.agent.fds.pop())
        elif request["stdin"]:
            cell.feed_bytes(request["stdin"])
        for rule in request["rules"]:
            cell.grant(rule)
        if self.plan["hosts"]:
            cell.announce_proxy(self.broker.loopback().start_proxy(self.plan["hosts"]))
        argv = cell.fill_in(request["argv"])
        if self.threads:
            self._start_from_thread(self.threads, argv)
        else:
            self.pid = fork_into(cell, argv)
        if request["live"]:
            self._relay_output()

    def _start_from_thread(self, threads: FilterThread, argv: list[bytes]) -> None:
        poller = select.poll()
        poller.register(threads.listener, select.POLLIN)
        poller.register(self.warden.alarm, select.POLLIN)
        names = self.plan["filter"]["names"]
        self.launch = launch = Launch(self.cell, argv)
        threads.start(launch)
        # Until the first execve is let through, only our own code runs under the filter.
        while True:
            ready = poller.poll(_LONGEST_START_MS)
            if not ready or ready[0][0] != threads.listener:
                raise _Ended("setup_failed", launch.error or "the tool's process never reached its program")
            notice = Notice(threads.listener)
            if names.get(notice.number) == "execve":
                break
            notice.proceed()
        self.pid = notice.tid
        try:
            self.cell.limit(self.pid)
        except OSError as error:
            notice.answer(error.errno or 1)
            raise
        if not self.plan["filter"]["signals"]:
            notice.proceed()
            return
        # The launcher shares the tool's Landlock domain, so through it the tool could signal the warden.
        # The tool is stopped at its first instruction, until the launcher has left the kernel.
        os.kill(self.pid, _SIGSTOP)
        notice.proceed()
        self._await_launcher(threads, launch)
        if not launch.error:
            while os.access(f"/proc/self/task/{launch.tid}", os.F_OK):
                os.sched_yield()
            os.kill(self.pid, _SIGCONT)

    def _await_launcher(self, threads: FilterThread, launch: Launch) -> None:
        while not launch.done.acquire(timeout=0.002):
            # After a failed exec the child is stopped, or the launcher waits for us to let it reap.
            if self.pid and procfs.stopped_before_exec(self.pid):
                os.kill(self.pid, _SIGCONT)
            poller = select.poll()
            poller.register(threads.listener, select.POLLIN)
            if poller.poll(0):
                self._answer(threads)
        launch.done.release()

    def _answer(self, threads: FilterThread) -> None:
        try:
            notice = Notice(threads.listener)
            if notice.tid in threads.tids:
                notice.proceed()
            else:
                self.broker.decide(notice)
        except FileNotFoundError:
            pass  # The caller was killed, or interrupted by a signal.

    def _relay_output(self) -> None:
        """Pass output on from threads, so that a slow reader holds up the tool but not its timeout."""
        sending = _thread.allocate_lock()

        def relay(number: int, done: _thread.LockType) -> None:
            def forward(data: bytes) -> None:
                with sending:
                    self.warden.agent.send((number + 1, data))

            try:
                self.cell.streams[number].relay(forward)
            except OSError:
                pass
            finally:
                done.release()

        for number in (0, 1):
            done = _thread.allocate_lock()
            done.acquire()
            _thread.start_new_thread(relay, (number, done))
            self.relays.append(done)

    def _supervise(self) -> None:
        warden, threads = self.warden, self.threads
        streams = {} if self.relays else {stream.source: stream for stream in self.cell.streams}
        listener = threads.listener if threads else -1
        exited = os.pidfd_open(self.pid)
        poller = select.poll()
        for fd in (*streams, exited, warden.agent.fd, warden.keeper.fd):
            poller.register(fd, select.POLLIN)
        if threads:
            poller.register(listener, select.POLLIN)
        wake = min(self.began + _TICK, self.deadline)
        try:
            while True:
                if (now := time.monotonic()) >= wake:
                    self._tick(now)
                    wake = min(now + _TICK, self.deadline)
                for fd, _ in poller.poll((wake - now) * 1000):
                    if threads and fd == listener:
                        self._answer(threads)
                    elif fd in streams:
                        streams[fd].read()
                    elif fd == exited:
                        return
                    elif fd == warden.agent.fd:
                        raise _Ended("cancelled", None)
                    else:
                        self._hear_keeper()
        finally:
            os.close(exited)

    def _hear_keeper(self) -> None:
        while message := self.warden.keeper.receive():
            if message[0] == self.warden.calls:
                raise _Ended("limit", message[1])
            if not self.warden.keeper.pending:
                return
        raise _Ended("lost", "the warden's keeper has gone")

    def _room(self) -> int:
        return (self.plan["limits"]["scratch_mb"] << 20) + self.plan["copy_bytes"]

    def _tell_keeper(self, message: tuple[object, ...]) -> None:
        try:
            self.warden.keeper.send(message)
        except OSError:
            pass  # Its absence shows as the end of the link.

    def _tick(self, now: float) -> None:
        if now >= self.deadline:
            raise _Ended("timeout", None)
        if not self.watched:
            self.watched = True
            self._tell_keeper((self.warden.calls, self.plan["limits"], self.cell.private, self._room()))
        while (orphan := reaping.exited_child()) not in (0, self.pid):
            self.used.append(reaping.reap(orphan)[1])

    def _end_tree(self) -> int | None:
        """Leave no process. Returns the tool's wait status, if it ran."""
        status = None
        if self.launch and self.threads:
            # First, because after a failed exec the launcher reaps the child itself.
            self._await_launcher(self.threads, self.launch)
            if self.launch.error:
                os.eventfd_read(self.warden.alarm)
                self.pid = 0
        if self.pid:
            reaping.kill(self.pid)
            status, used = reaping.reap(self.pid)
            self.used.append(used)
        self.used += reaping.end_children()
        return status

    def _report(self, outcome: str | None, reason: str | None) -> dict[str, Any]:
        status = self._end_tree()
        wall = time.monotonic() - self.began
        if self.watched:
            self._tell_keeper(())
        report = self.broker.close()
        for stream in self.cell.streams:
            stream.close_sink()
        for relay in self.relays:
            relay.acquire()
        for stream in self.cell.streams:
            stream.drain()
        if self.request["collect"]:
            report["collected"] = self.cell.collect(self.request["collect"])
        left_in_scratch = self.cell.clear_scratch()
        if self.launch and self.launch.error:
            outcome, reason = "setup_failed", self.launch.error
        if status is not None:
            signal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
            cpu = sum([used.ru_utime + used.ru_stime for used in self.used])
            rss = max([used.ru_maxrss for used in self.used])
            report["exit_code"] = None if signal else os.WEXITSTATUS(status)
            report["signal"], report["cpu_ms"], report["max_rss_kb"] = signal, round(cpu * 1000, 3), rss
            if not outcome:
                reason = self._limit_passed(signal, cpu, rss, left_in_scratch)
                outcome = "limit" if reason else "signaled" if signal else "exited"
        report["outcome"] = outcome
        report["limit" if outcome == "limit" else "detail"] = reason
        report["wall_ms"] = round(wall * 1000, 3)
        report["stdout"], report["stderr"] = self.cell.streams[0].summary(), self.cell.streams[1].summary()
        report["last"] = outcome in ("cancelled", "lost")
        return report

    def _limit_passed(self, signal: int | None, cpu: float, rss_kb: int, scratch: int) -> str | None:
        """A limit that a tool passed between two samples, or that the kernel enforced."""
        limits = self.plan["limits"]
        # The signal alone proves nothing, since a tool can raise it; the kernel's accounting can lag a little.
        if signal in (_SIGXCPU, reaping.SIGKILL) and cpu >= limits["cpu_seconds"] * 0.9:
            return "cpu"
        if rss_kb > limits["memory_mb"] << 10:
            return "memory"
        return "scratch" if scratch > limits["scratch_mb"] << 20 else None
