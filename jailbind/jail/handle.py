"""One launch, as the agent's process holds it. A tool call waits on its handle, and a service keeps it."""

import os
import select
from _thread import RLock, allocate_lock
from collections.abc import Callable, Hashable
from typing import Self

from jailbind.jail.pool import Pool, WardenLink
from jailbind.protocol import HANDED_FILE, Ask, Chunk, Go, Handlers, Job, Observation, Plan, Progress, Report, Request

# Called with 1 for stdout or 2 for stderr, and the bytes as they come.
OnOutput = Callable[[int, bytes], object]


class Cancel:
    """Ends calls from another thread. One that has not begun yet ends as soon as it does."""

    def __init__(self) -> None:
        self.cancelled = False
        self._lock = allocate_lock()
        self._running: set[WardenLink] = set()

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            for warden in self._running:
                warden.link.finish()

    def attach(self, warden: WardenLink) -> None:
        with self._lock:
            self._running.add(warden)
            if self.cancelled:
                warden.link.finish()

    def detach(self, warden: WardenLink) -> bool:
        """Whether the warden can serve another call."""
        with self._lock:
            self._running.discard(warden)
            return not self.cancelled


class Handle:
    """A warden, set aside for one launch. Close it in any case. Any thread may observe or abort it.

    The order is `send_ahead`, the `started` receipt, `go`, and then `wait` or `abort`.
    `tool` is whatever stays the same between the calls of one tool: a process is kept waiting for each.
    """

    def __init__(self, pool: Pool, tool: Hashable) -> None:
        self._pool = pool
        self._tool = tool
        self._warden = pool.acquire(tool)
        self.host = self._warden.host
        self.sent = False
        # What was seen, once the launch has ended.
        self.seen: Observation | None = None
        self._progress: Observation | None = None
        self._on_output: OnOutput | None = None
        self._reusable = True
        self._closed = False
        self._go = Go()
        self._file: list[int] = []
        # The launch to start ahead when this one has ended.
        self._next: tuple[object, Plan, Job] | None = None
        self._hearing = RLock()

    def send_ahead(
        self, plan: Plan, job: Job, stdin_fd: int | None = None, stdout_fd: int | None = None, **others: int
    ) -> None:
        """Let the warden finish the jail while the receipt is written. Nothing of the job is used before `go`.

        The warden gets copies of the descriptors; keep them open until `go`.
        Output that goes to `stdout_fd` is not observed.
        """
        passed = {name: fd for name, fd in dict(others, stdin=stdin_fd, stdout=stdout_fd).items() if fd is not None}
        if plan.takes_file:
            job = job._replace(argv=[*job.argv[:-1], HANDED_FILE if plan.start_ahead else b"-"])
            if plan.start_ahead:
                self._file = [passed.pop("stdin")]
        if self._file or (plan.start_ahead and not (passed or job.rules)):
            self._go, job = Go(job.stdin), job._replace(stdin=b"", ahead=True)
            self._next = self._tool, plan, job
        self.sent, self._reusable = True, False
        started, self._warden.ahead = self._warden.ahead, None
        if started and not (started == self._next and self._warden.is_alive()):
            # Its program was started for another plan, or has ended.
            self._warden.dismiss()
            self._warden, started = self._pool.acquire(), None
        if not started:
            self._request(plan, job, passed)

    def _request(self, plan: Plan, job: Job, passed: dict[str, int]) -> None:
        request = Request(*self._warden.number_for(self._tool, plan), job, tuple(passed))
        self._warden.link.tell(request, [*passed.values()])

    def go(self) -> None:
        self._warden.link.tell(self._go, self._file)

    def wait(self, on_output: OnOutput | None = None, cancel: Cancel | None = None) -> Observation:
        """Wait until the launch has ended. After an exception, such as KeyboardInterrupt, call `abort`."""
        self._on_output = on_output
        if cancel:
            cancel.attach(self._warden)
        try:
            with self._hearing:
                while self.seen is None:
                    self._hear()
            return self.seen
        finally:
            if cancel:
                self._reusable &= cancel.detach(self._warden)

    def has_ended(self) -> bool:
        """For a launch that no thread waits on. If it has ended, `seen` says how."""
        if self.seen:
            return True
        poller = select.poll()
        poller.register(self._warden.link.fd, select.POLLIN)
        with self._hearing:
            while self.seen is None and (self._warden.link.pending or poller.poll(0)):
                self._hear()
        return self.seen is not None

    def observe(self) -> Observation:
        """What has been seen since `go`, with the outcome "running"; or the last word, if the launch has ended."""
        with self._hearing:
            self._progress = None
            if self.seen is None:
                self._warden.link.tell(Ask())
            while (seen := self.seen or self._progress) is None:
                self._hear()
        # The question may have crossed the report, and would then come out of turn.
        self._reusable = False
        return seen

    def abort(self) -> Observation:
        """End the launch, and wait until its processes are gone."""
        if not self.sent:
            return Observation("cancelled")
        self._warden.link.finish()
        try:
            return self.wait()
        except (EOFError, TypeError, ValueError, IndexError):
            # The interrupt fell between reading part of a message and keeping it. The link's end is as good.
            while os.read(self._warden.link.fd, 1 << 16):
                pass
            return Observation("cancelled")
        finally:
            self._reusable = False

    def _hear(self) -> None:
        handlers: Handlers = {Chunk: self._take_chunk, Progress: self._take_progress, Report: self._take_report}
        if not self._warden.link.handle_next(handlers):
            self.seen = Observation("lost", detail="the warden died")

    def _take_chunk(self, chunk: Chunk) -> None:
        if self._on_output:
            self._on_output(chunk.stream, chunk.data)

    def _take_progress(self, progress: Progress) -> None:
        self._progress = progress.seen

    def _take_report(self, report: Report) -> None:
        self.seen, self._reusable = report.seen, not report.last

    def close(self) -> None:
        """Give the warden back. A launch that still runs is ended, without waiting for it."""
        if not self._closed:
            self._closed = True
            if self.sent and not self.seen:
                self.seen = Observation("cancelled")
            if self._next and self._reusable:
                self._request(*self._next[1:], {})
                self._warden.ahead = self._next
            self._pool.release(self._warden, self._reusable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
