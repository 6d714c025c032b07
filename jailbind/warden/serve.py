"""A warden serves one call at a time, so every process beneath it belongs to that call."""

from __future__ import annotations

import os
import select

from jailbind.kernel import libc
from jailbind.warden import reaping
from jailbind.warden.call import Call
from jailbind.warden.cell import Blueprint, Cell
from jailbind.warden.launch import FilterThread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.warden.protocol import Filter, Link, Request


class Warden:
    def __init__(self, agent: Link, keeper: Link, scratch_prefix: str) -> None:
        self.agent = agent
        self.keeper = keeper
        # A launcher that fails before its child has a pid has no other way to wake us.
        self.alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.calls = 0
        self._scratch_prefix = os.fsencode(scratch_prefix)
        self._cells = 0
        self._blueprints: dict[int, Blueprint] = {}
        self._threads: dict[str, FilterThread] = {}

    def serve(self) -> None:
        libc.become_subreaper()
        poller = select.poll()
        poller.register(self.agent.fd, select.POLLIN)
        poller.register(self.keeper.fd, select.POLLIN)
        try:
            while True:
                if poller.poll()[-1][0] == self.keeper.fd:
                    # A verdict on a call that has ended since, or the keeper's farewell.
                    if self.keeper.receive() is None:
                        return
                elif (request := self.agent.receive()) is None or not self._serve_one(request):
                    return
        except ConnectionError:
            pass
        finally:
            reaping.end_children()
            for blueprint in self._blueprints.values():
                blueprint.close()

    def _serve_one(self, request: Request) -> bool:
        self.calls += 1
        try:
            blueprint = self._blueprint(request)
            threads = self._filter_thread(blueprint.plan["filter"])
            cell, blueprint.spare = blueprint.spare or self._cell(blueprint), None
        except OSError as error:
            self.agent.send({"outcome": "setup_failed", "detail": error.strerror, "last": True})
            return False
        call = Call(self, cell, threads, request)
        try:
            report = call.run(lambda: self._prepare(blueprint, threads))
            self.agent.send(report)
        finally:
            cell.close()
        return not report["last"]

    def _blueprint(self, request: Request) -> Blueprint:
        slot = request["slot"]
        if request["plan"]:
            if old := self._blueprints.pop(slot, None):
                old.close()
            self._blueprints[slot] = Blueprint(request["plan"])
        return self._blueprints[slot]

    def _filter_thread(self, wanted: Filter) -> FilterThread | None:
        if wanted["listener"] and wanted["sha256"] not in self._threads:
            self._threads[wanted["sha256"]] = FilterThread(wanted["bpf"], self.alarm)
        return self._threads.get(wanted["sha256"])

    def _cell(self, blueprint: Blueprint) -> Cell:
        self._cells += 1
        return Cell(blueprint, b"%s%x" % (self._scratch_prefix, self._cells))

    def _prepare(self, blueprint: Blueprint, threads: FilterThread | None) -> None:
        """Build the next call's cell while this call's tool runs."""
        if not blueprint.plan["copy"]:
            try:
                blueprint.spare = self._cell(blueprint)
            except OSError:
                pass  # The next call tries again, and reports it.
        if threads:
            threads.prepare()
