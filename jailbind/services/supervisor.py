"""A binder's services: each is started on first use, lent to calls, started again when it must be, and ended."""

import atexit
import collections
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import cast

from jailbind.errors import JailUnavailable, Refusal, ServiceUnavailable
from jailbind.jail.handle import Cancel
from jailbind.jail.spec import JailSpec
from jailbind.planning.jails import Jails
from jailbind.planning.prepared import PreparedCall
from jailbind.policy.model import Policy, Service, Tool
from jailbind.receipts.recorder import Called, Recorder
from jailbind.services.calls import ServerCall, UsingCall
from jailbind.services.running import Running, ending

MOST_FAILURES, FAILURE_SECONDS = 5, 60
_CANCEL_SECONDS = 0.05


class _Request:
    """One call's need of services."""

    def __init__(self, called: Called, recorder: Recorder, cancel: Cancel | None, draft: str | None) -> None:
        self.called = called
        self.recorder = recorder
        self.cancel = cancel
        # The one content of the draft that a service may run with, if something could leave through it.
        self.draft = draft
        self.notes: list[str] = []
        self.held: dict[str, Running] = {}

    def check_draft(self, digest: str | None) -> None:
        if self.draft and digest not in (None, self.draft):
            raise Refusal("approval_required", "the draft has changed since this call was checked; make it again")


class _Slot:
    """One service, and whichever run of it there is."""

    def __init__(self, service: Service, jails: Jails) -> None:
        self.service = service
        self.running: Running | None = None
        self.closed = False
        # The digest of each tool's schema when it was first called.
        self.schemas: dict[str, str] = {}
        self._jails = jails
        self._changed = threading.Condition()
        self._users = 0
        self._has_caller = False
        self._failures = collections.deque[float](maxlen=MOST_FAILURES)
        self._why_gone: str | None = None

    @contextlib.contextmanager
    def lent(self, request: _Request, to_call: bool = False) -> Iterator[Running]:
        """Any number of calls may connect to a service. One at a time calls its tools, so each gets its own denials."""
        with self._changed:
            # It is not started again under a call that still uses it, unless it has died.
            while (to_call and self._has_caller) or ((why := self._why_unfit()) and self._users and self._is_alive()):
                if request.cancel and request.cancel.cancelled:
                    raise ServiceUnavailable("the call was cancelled while it waited for its turn")
                self._changed.wait(_CANCEL_SECONDS)
            running = self._restart(why, request) if why or not self.running else self.running
            if to_call:
                self._catch_up(running, request)
            elif not self.service.keep_running:
                request.check_draft(running.prepared.view.draft_digest)
            self._users += 1
            self._has_caller |= to_call
        try:
            yield running
        finally:
            with self._changed:
                self._users -= 1
                self._has_caller &= not to_call
                self._changed.notify_all()

    def _catch_up(self, running: Running, request: _Request) -> None:
        """A running server sees its copy at all times, so content that no person has pinned must not get there."""
        if request.draft and (draft := running.prepared.survey.workspace.draft):
            request.check_draft(draft.digest)
        running.catch_up(request.called.mutating)
        try:
            request.check_draft(running.prepared.view.draft_digest)
        except Refusal:
            running.was_interrupted = True
            running.end(grace=False)
            raise

    def _is_alive(self) -> bool:
        return bool(self.running and not self.running.has_died())

    def _why_unfit(self) -> str | None:
        if not self.running:
            return None
        return self.running.why_stale() if self._is_alive() else f"it {ending(self.running.end())}"

    def _restart(self, why: str | None, request: _Request) -> Running:
        service, old = self.service, self.running
        if old:
            if old.has_died() and not old.was_interrupted:
                self._failures.append(time.monotonic())
            old.end()
            self.running, self._why_gone = None, why
        if (
            len(self._failures) == MOST_FAILURES
            and (left := self._failures[0] + FAILURE_SECONDS - time.monotonic()) > 0
        ):
            words = f"has failed {MOST_FAILURES} times, and is not started again for {int(left) + 1} seconds"
            raise ServiceUnavailable(f"{self._name} {words}")
        running = self.running = Running(service, self._jails, [request.held[name] for name in service.uses])
        try:
            if self.closed:
                raise ServiceUnavailable("the binder was closed")
            request.check_draft(running.prepared.view.draft_digest)
            called = request.called._replace(mutating=bool(service.profile.write))
            running.start(request.recorder.for_service(), called, request.cancel)
        except BaseException as error:
            self.running = None
            running.end(grace=False)
            if isinstance(error, ServiceUnavailable) and not (request.cancel and request.cancel.cancelled):
                self._failures.append(time.monotonic())
            raise
        if self._why_gone:
            request.notes.append(
                f"{self._name} was started again, since {self._why_gone}; what it held in memory is gone"
            )
            self._why_gone = None
        return running

    @property
    def _name(self) -> str:
        return "the tool's server" if self.service.protocol else f"the service {self.service.name}"

    def close(self) -> None:
        """Without waiting for the calls that use it, or for its start: they fail."""
        self.closed = True
        if running := self.running:
            running.end()


class Services:
    def __init__(self, policy: Policy, jails: Jails, owner: object) -> None:
        """They end when this is closed, when `owner` is collected, and when the interpreter exits."""
        self._policy = policy
        self._jails = jails
        self._slots = {service.name: _Slot(service, jails) for service in policy.services}
        self._needs = {name: self._needed_by(name) for name in self._slots}
        self.pid = os.getpid()
        atexit.register(self.close)
        # On a thread, because the collector may run while this one holds the log's lock.
        self._finalizer = weakref.finalize(owner, threading.Thread(target=self.close).start)
        self._finalizer.atexit = False

    def _needed_by(self, name: str) -> set[str]:
        return {name}.union(*map(self._needed_by, self._slots[name].service.uses))

    def _hold(self, names: tuple[str, ...], server: str | None, request: _Request, stack: contextlib.ExitStack) -> None:
        # Each after those that it uses, and all calls in one order, so that no two wait for each other.
        needed = set[str]().union(*map(self._needs.__getitem__, names))
        for _, name in sorted((len(self._needs[name]), name) for name in needed):
            request.held[name] = stack.enter_context(self._slots[name].lent(request, to_call=name == server))

    def preparer(self, tool: Tool, recorder: Recorder, cancel: Cancel | None) -> Callable[[JailSpec], PreparedCall]:
        """What builds the jail of a call that needs services. Nothing is started until it is called, past the gate."""

        def prepare(spec: JailSpec) -> PreparedCall:
            called = Called(tool.id, tool.mutating, self._policy.sha256)
            request = _Request(called, recorder, cancel, spec.admitted_draft if tool.leads_out else None)
            call: UsingCall
            try:
                with contextlib.ExitStack() as stack:
                    if remote := tool.remote:
                        self._hold((remote.service,), remote.service, request, stack)
                        slot, server = self._slots[remote.service], request.held.pop(remote.service)
                        call = ServerCall(tool, spec, server, [*request.held.values()], slot.schemas, cancel)
                    else:
                        self._hold(tool.uses, None, request, stack)
                        used = [request.held[name] for name in tool.uses]
                        doors = tuple(door for running in used for door in running.observe().listening)
                        call = UsingCall(
                            stack.enter_context(self._jails.prepare(spec._replace(uses=doors))),
                            [*request.held.values()],
                        )
                    call.take(stack.pop_all(), request.notes)
            except OSError as error:
                raise JailUnavailable(f"the service's jail could not be built: {error.strerror}") from error
            return cast("PreparedCall", call)

        return prepare

    @contextlib.contextmanager
    def started(self, name: str, recorder: Recorder) -> Iterator[Running]:
        """For the operator's own commands, as tool 0. Raises Refusal."""
        request = _Request(Called(0, False, self._policy.sha256), recorder, None, None)
        with contextlib.ExitStack() as stack:
            self._hold((name,), name, request, stack)
            yield request.held[name]

    def close(self) -> None:
        atexit.unregister(self.close)
        self._finalizer.detach()
        if self.pid == os.getpid():  # A forked child must not end its parent's.
            with contextlib.ExitStack() as stack:
                for name in sorted(self._slots, key=lambda name: len(self._needs[name])):
                    stack.callback(self._slots[name].close)
