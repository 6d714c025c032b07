"""A warden serves one call at a time, so every process beneath it, but for its spares, belongs to that call."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import select
from typing import TYPE_CHECKING

from jailbind.kernel import calls, libc
from jailbind.protocol import Ask, Exceeded, Observation, Report, Request
from jailbind.warden import reaping
from jailbind.warden.call import Call
from jailbind.warden.launch import FilterThread
from jailbind.warden.sandbox import Blueprint, Sandbox

if TYPE_CHECKING:
    from jailbind.protocol import Filter, Host, Link


def _handle_no_signal() -> None:
    """A waiting process would inherit a handler, and a tool whatever is ignored. Each launch clears the mask."""
    _signal.pthread_sigmask(_signal.SIG_SETMASK, (_signal.SIGCHLD, _signal.SIGPIPE, _signal.SIGXFSZ))
    calls.default_signal_actions()


class Warden:
    def __init__(self, agent: Link, keeper: Link, host: Host, scratch_prefix: str) -> None:
        self.agent = agent
        self.keeper = keeper
        self.host = host
        self.calls = 0
        self.child_events = calls.signalfd(_signal.SIGCHLD)
        # The processes of the sandboxes that are built for later calls. No tool may touch them.
        self.spares: set[int] = set()
        self._scratch_prefix = os.fsencode(scratch_prefix)
        self._built = 0
        self._reusable = True
        self._blueprints: dict[int, Blueprint] = {}
        self._threads: dict[str, FilterThread] = {}
        self._listeners: dict[int, FilterThread] = {}
        self._poller = select.poll()

    def serve(self) -> None:
        libc.become_subreaper()
        _handle_no_signal()
        self._poller.register(self.keeper.fd, select.POLLIN)
        self._poller.register(self.agent.fd, select.POLLIN)
        try:
            while self._serve_next():
                pass
        except ConnectionError:
            pass
        finally:
            for blueprint in self._blueprints.values():
                self._retire(blueprint)
            reaping.Reaper().end_children()

    def _serve_next(self) -> bool:
        fd = self._poller.poll()[0][0]
        if fd == self.agent.fd:
            # A question that comes now has crossed the report that answers it.
            return self.agent.handle_next({Request: self._serve_call, Ask: lambda _: None}) and self._reusable
        if fd == self.keeper.fd:
            # A verdict that comes now is on a call that has ended.
            return self.keeper.handle_arrived({Exceeded: lambda _: None})
        self._listeners[fd].let_through()
        return True

    def _serve_call(self, request: Request) -> None:
        self.calls += 1
        self._reusable = False
        try:
            blueprint = self._blueprint(request)
            sandbox = self._take_spare(blueprint) or self._sandbox(blueprint)
        except OSError as error:
            self.agent.send(Report(Observation("setup_failed", detail=error.strerror), last=True))
            return
        sandbox.take_over({name: self.agent.fds.pop(0) for name in request.descriptors})
        try:
            report = Call(self, sandbox, request.job).run()
            self.agent.send(report)
        finally:
            sandbox.close()
        self._reusable = not report.last
        if self._reusable:
            try:
                blueprint.spare = self._sandbox(blueprint)
                self.spares |= {blueprint.spare.pid} - {0}
            except OSError:
                pass  # The next call tries again, and reports it.

    def _take_spare(self, blueprint: Blueprint) -> Sandbox | None:
        sandbox, blueprint.spare = blueprint.spare, None
        if sandbox:
            self.spares.discard(sandbox.pid)
            if sandbox.has_died():
                sandbox.discard()
                return None
        return sandbox

    def _retire(self, blueprint: Blueprint) -> None:
        if sandbox := self._take_spare(blueprint):
            sandbox.discard()
        blueprint.close()

    def _blueprint(self, request: Request) -> Blueprint:
        number = request.plan_number
        if request.plan:
            if old := self._blueprints.pop(number, None):
                self._retire(old)
            self._blueprints[number] = Blueprint(request.plan)
        return self._blueprints[number]

    def _filter_thread(self, wanted: Filter) -> FilterThread | None:
        if self.host.waiting_processes and wanted.sha256 not in self._threads:
            thread = self._threads[wanted.sha256] = FilterThread(wanted.bpf)
            self._listeners[thread.listener] = thread
            self._poller.register(thread.listener, select.POLLIN)
        return self._threads.get(wanted.sha256)

    def _sandbox(self, blueprint: Blueprint) -> Sandbox:
        self._built += 1
        scratch = b"%s%x" % (self._scratch_prefix, self._built)
        return Sandbox(blueprint, self._filter_thread(blueprint.plan.filter), scratch)
