"""One run of a service, from its `started` receipt to its `finished` one."""

import contextlib
import itertools
import threading
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from jailbind.errors import JailUnavailable, ServiceUnavailable
from jailbind.fs import snapshots
from jailbind.jail import places
from jailbind.jail.handle import Cancel
from jailbind.jail.spec import JailSpec
from jailbind.planning.jails import Jails
from jailbind.policy.model import Service
from jailbind.protocol import Door, Observation
from jailbind.receipts.recorder import Called, Recorder, Settled, changes_since
from jailbind.services.interrupted import Interrupted
from jailbind.services.watching import Watcher

if TYPE_CHECKING:
    from jailbind.services.client import Client
    from jailbind.services.schemas import Listed

NEEDS_MCP = "an MCP server needs the mcp extra; install jailbind again with [mcp]"
_SURVEY_SECONDS = 1
_LISTING_SECONDS = 2
_WATCH_SECONDS = 0.25
_CALLS_TO_A_REFRESH = 32
_POLL_SECONDS = 0.005
# For a server whose input has ended to save what it holds, and for one whose output has ended to be seen to exit.
_GRACE_SECONDS = 0.25


def ending(seen: Observation) -> str:
    """How a service ended, as words that follow its name."""
    return {
        "exited": f"exited with status {seen.exit_code}",
        "signaled": f"was killed by signal {seen.signal}",
        "limit": f"passed its {seen.limit} limit",
        "setup_failed": f"could not be started ({seen.detail})",
    }.get(seen.outcome, "was stopped")


class Running:
    """One thread starts it. Any thread may end it."""

    def __init__(self, service: Service, jails: Jails, used: "Sequence[Running]") -> None:
        """Builds its jail. Raises Refusal."""
        self.service = service
        self.used = used
        self._jails = jails
        doors = tuple(door for other in used for door in other.doors)
        spec = JailSpec(
            service.confinement,
            [*map(places.join, service.argv)],
            service=service.name,
            serves=service.port,
            uses=doors,
        )
        self.prepared = jails.prepare(spec)
        self._planned = self.prepared.planned
        self._next_survey = 0.0
        self.doors: Sequence[Door] = ()
        self.client: Client | None = None
        self.listing: Mapping[str, Listed] = {}
        # When to ask for its tools again, though it has announced no change.
        self.next_listing = 0.0
        self._watcher: Watcher | None = None
        # What had been seen of it, and when.
        self.seen, self.seen_at = Observation("running"), 0.0
        # Whether its last call was to change files, so that the next change to its view is probably that one.
        self.has_written = False
        # Whether its copy holds what it wrote, which has to be undone before the next call.
        self.is_soiled = False
        self._calls = itertools.count()
        # By tool id, the listing that the tool was last found to fit.
        self.checked: dict[int, object] = {}
        self.is_over = False
        # Whether it was ended for a call's timeout or cancellation, which is no failure of its own.
        self.was_interrupted = False
        self._lock = threading.RLock()
        self._record: tuple[Recorder, Called] | None = None
        self._before: snapshots.Snapshot | None = None

    def start(self, recorder: Recorder, called: Called, cancel: Cancel | None) -> None:
        """Returns once it is ready. Raises Refusal; end it then."""
        with self._lock:
            if self.is_over:
                raise ServiceUnavailable("the binder was closed")
            self._launch(recorder, called)
        deadline = time.monotonic() + self.service.start_timeout
        if self.client:
            self.list_tools(deadline, cancel)
        while self.service.port and not self.observe().listening:
            if self.has_died():
                raise self._not_ready(ending(self.end()))
            if time.monotonic() > deadline or (cancel and cancel.cancelled):
                raise self._not_ready(f"did not listen on port {self.service.port} in time")
            time.sleep(_POLL_SECONDS)

    def _launch(self, recorder: Recorder, called: Called) -> None:
        prepared = self.prepared
        if self.service.protocol == "mcp":
            try:
                from jailbind.services.client import Client
            except ImportError:
                raise JailUnavailable(NEEDS_MCP) from None
            self.client = Client()
            prepared.spec = prepared.spec._replace(stdin_fd=self.client.pipes.stdin)
        self._before = snapshots.snapshot(prepared.writable, settle=True) if called.mutating else None
        recorder.started(prepared, called)
        self._record = recorder, called
        prepared.send_ahead(live=False, stdout_fd=self.client.pipes.stdout if self.client else None)
        if self.client:
            self.client.pipes.handed_over()
        prepared.handle.go()
        if self.client:
            self._watcher = Watcher(_WATCH_SECONDS, self._end_if_stuck)

    def _end_if_stuck(self) -> None:
        if self.client and self.client.pipes.is_stuck():
            self.prepared.handle.abort()

    def list_tools(self, deadline: float, cancel: Cancel | None) -> None:
        assert self.client
        try:
            self.listing = self.client.list_tools(deadline, cancel)
            self.next_listing = time.monotonic() + _LISTING_SECONDS
        except Interrupted as stop:
            why = stop.why or (ending(self.end()) if stop.outcome == "lost" else "did not list its tools in time")
            raise self._not_ready(why) from None

    def _not_ready(self, why: str) -> ServiceUnavailable:
        seen = self.end(grace=False)
        output = "".join(stream.text() for stream in (seen.stdout, seen.stderr) if stream)
        # It may be the project's own code that failed, which the model can mend. An MCP server's words are not for it.
        name = "the tool's server" if self.client else f"the service {self.service.name}"
        return ServiceUnavailable(f"{name} {why}", output, is_for_model=not self.client)

    def observe(self) -> Observation:
        """What has been seen since it started."""
        with self._lock:
            if not self.is_over:
                self.seen, self.seen_at = self.prepared.handle.observe(), time.monotonic()
                self.doors = self.seen.listening
            return self.seen

    def has_died(self) -> bool:
        with self._lock:
            return self.is_over or self.prepared.handle.has_ended()

    def why_stale(self) -> str | None:
        """Its grants were fixed at its start. What has changed since, that only a new start can take in."""
        prepared, service = self.prepared, self.service
        if any(other.is_over for other in self.used):
            return "a service that it uses was"
        planned = self._planned
        # What is hidden is checked before every call. A whole survey would take as long as a server's answer.
        if not self.client or time.monotonic() > self._next_survey or not planned.survey.has_same_restrictions():
            planned, self._next_survey = self._jails.planned(service.confinement), time.monotonic() + _SURVEY_SECONDS
        if planned is not self._planned:
            now, then = planned.survey.facts, prepared.survey.facts
            if (now.hidden, now.protected) != (then.hidden, then.protected):
                return "what is hidden or protected has changed"
            # One branch's code must not write to another's cache.
            if now.cache != then.cache:
                return "another branch is checked out"
            # A copy is granted whole. In the workspace itself, a rule holds on to the file that had its name.
            plan = planned.plan(prepared.site)
            plan = plan._replace(rules=prepared.plan.rules) if prepared.view.is_copy else plan
            if plan != prepared.plan and not service.keep_running:
                return "its settings, or files that it may read, have changed"
            self._planned = planned
        if not (service.keep_running or self.has_written) and prepared.view.is_behind():
            return "files in the workspace have changed"
        return None

    def catch_up(self, is_mutating: bool) -> None:
        """Before a call, hear a server out, and make its copy as the workspace is."""
        if self.client:
            self.client.pipes.catch_up()
            # Now and then even if it is, since each file that was read meanwhile makes looking for changes slower.
            is_due = next(self._calls) % _CALLS_TO_A_REFRESH == 0
            if (
                is_mutating
                or is_due
                or self.is_soiled
                or (self.service.keep_running and self.prepared.view.is_behind())
            ):
                self.prepared.view.refresh()
            self.is_soiled = self.has_written = False

    def end(self, grace: bool = True) -> Observation:
        """Leave no process, and write the `finished` receipt. It may be called again."""
        with self._lock, contextlib.ExitStack() as stack:
            if self.is_over:
                return self.seen
            self.is_over, prepared = True, self.prepared
            stack.callback(prepared.close)
            try:
                if self.client:
                    self.client.pipes.close()
                    deadline = time.monotonic() + _GRACE_SECONDS
                    while (
                        grace
                        and prepared.handle.sent
                        and not prepared.handle.has_ended()
                        and time.monotonic() < deadline
                    ):
                        time.sleep(_POLL_SECONDS)
            finally:
                if self._watcher:
                    self._watcher.stop()
                self.seen = prepared.abort()
                if self._record:
                    changed = None if self._before is None else changes_since(self._before, prepared)[0]
                    self._record[0].finished(self._record[1], self.seen, Settled(changed))
            return self.seen
