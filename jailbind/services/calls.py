"""Calls that need services. Each stands in for a prepared call, so the gate and the recorder treat it as one."""

import contextlib
import functools
import hashlib
import json
import re
import time
from collections.abc import Sequence
from typing import Any, Self

from jailbind.errors import Refusal, ServiceUnavailable
from jailbind.fs import programs
from jailbind.jail import places
from jailbind.jail.handle import Cancel, OnOutput
from jailbind.jail.spec import JailSpec
from jailbind.planning.prepared import PreparedCall
from jailbind.policy.model import Tool
from jailbind.protocol import Observation, Output
from jailbind.services import schemas
from jailbind.services.interrupted import Interrupted
from jailbind.services.running import Running, ending
from jailbind.services.since import since
from jailbind.services.watching import cancelled_after

# After a longer pause, what a server was denied meanwhile is set aside first, as no part of the next call.
_PAUSE_SECONDS = 0.01
_NAMES_A_PATH = re.compile(r"(?i)(path|dir|directory|folder|file|filename|root|repo|cwd|source|destination)s?$").search
_NOTHING = Output(b"", b"", 0, hashlib.sha256().hexdigest())


class UsingCall:
    """A jailed program that may connect to services."""

    def __init__(self, prepared: PreparedCall, used: Sequence[Running]) -> None:
        """`used` are the services that it connects to, and those that they connect to in turn."""
        self._prepared = prepared
        self._used = used
        self._held = contextlib.ExitStack()
        self.notes: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._prepared, name)

    def take(self, held: contextlib.ExitStack, notes: Sequence[str]) -> None:
        """`held` is let go when the call is closed."""
        self._held, self.notes = held, (*self._prepared.notes, *notes)

    def _run(self, on_output: OnOutput | None, cancel: Cancel | None) -> Observation:
        return self._prepared.run(on_output, cancel)

    def run(self, on_output: OnOutput | None = None, cancel: Cancel | None = None) -> Observation:
        if not self._used:
            return self._run(on_output, cancel)
        with cancelled_after(lambda: any(running.has_died() for running in self._used), cancel) as own:
            seen = self._run(on_output, own)
        for running in () if cancel and cancel.cancelled else self._used:
            if running.observe().outcome != "running":
                # Whatever the tool made of it, its result is not one of the code under test.
                detail = f"the service {running.service.name} {ending(running.end())} during the call"
                self.notes += (detail,)
                seen = seen._replace(outcome="lost", detail=detail)
        return seen

    def close(self) -> None:
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _output(data: bytes, keep: int) -> Output:
    head, tail = (data, b"") if len(data) <= keep else (data[: keep // 2], data[len(data) - keep // 2 :])
    return Output(head, tail, len(data), hashlib.sha256(data).hexdigest())


def _filled(value: Any, root: str) -> Any:
    if isinstance(value, str):
        return places.show(places.fill(places.parse(value, ("workspace",)), {"workspace": root}))
    if isinstance(value, dict):
        return {key: _filled(inner, root) for key, inner in value.items()}
    return [_filled(inner, root) for inner in value] if isinstance(value, list) else value


@functools.lru_cache(256)
def _fixed(text: str, root: str) -> dict[str, Any]:
    return dict(_filled(json.loads(text), root))


class ServerCall(UsingCall):
    """One tool of an MCP server that is already running in its jail."""

    def __init__(
        self,
        tool: Tool,
        spec: JailSpec,
        running: Running,
        used: Sequence[Running],
        earlier: dict[str, str],
        cancel: Cancel | None,
    ) -> None:
        """`earlier` has the digests of the schemas that this binder has seen. Raises Refusal."""
        assert tool.remote and running.client
        super().__init__(running.prepared, used)
        self._tool, self._remote, self._running, self._client = tool, tool.remote, running, running.client
        self.spec = spec._replace(service=running.service.name, service_call=tool.remote.name)
        self._began: float | None = None
        self._before = running.seen
        # Not every server announces a change. Asking before each of many quick reads would double their time.
        if self._client.pipes.tools_changed or tool.mutating or time.monotonic() > running.next_listing:
            running.list_tools(time.monotonic() + running.service.start_timeout, cancel)
        if running.checked.get(tool.id) is not running.listing:
            if schemas.differences(tool, running.listing, earlier.get(tool.remote.name)):
                raise ServiceUnavailable("this tool no longer takes what the policy says; `jailbind doctor` explains")
            earlier[tool.remote.name] = schemas.digest(running.listing[tool.remote.name].schema)
            running.checked[tool.id] = running.listing

    def send_ahead(self, live: bool) -> None:
        """The server hears nothing of a call before its `started` receipt."""

    def _moved(self, value: Any) -> Any:
        """A model knows the workspace by its real path, and the server by its copy's."""
        if isinstance(value, list):
            return list(map(self._moved, value))
        return self._prepared.view.moved(value) if isinstance(value, str) and value[:1] == "/" else value

    def _arguments(self) -> dict[str, Any]:
        renames = dict(self._remote.renames)
        given = {renames.get(name, name): value for name, value in json.loads(self.spec.stdin).items()}
        if self._prepared.view.is_copy:
            given = {name: self._moved(value) if _NAMES_A_PATH(name) else value for name, value in given.items()}
        return given | _fixed(self._remote.fixed, self._prepared.site.root)

    def _run(self, on_output: OnOutput | None, cancel: Cancel | None) -> Observation:
        running, tool, garbled = self._running, self._tool, self._client.pipes.garbled_lines
        if cancel and cancel.cancelled:
            return Observation("cancelled")
        if time.monotonic() - running.seen_at > _PAUSE_SECONDS:
            self._before = running.observe()
        git = self._git_stamps()
        self._began = time.monotonic()
        try:
            deadline = self._began + (tool.confinement.timeout or 0)
            reply = self._client.call(self._remote.name, self._arguments(), deadline, cancel)
        except Interrupted as stop:
            if garbled := self._client.pipes.garbled_lines - garbled:
                self.notes += (f"the tool's server sent {garbled} line(s) that are not MCP",)
            return self._interrupted(stop.outcome, stop.why)
        text = reply.text.replace(self._prepared.site.root, self._prepared.survey.workspace.root)
        if reply.is_error:
            running.next_listing = 0  # The cause may be that the tool has changed.
            # Servers name the tool in their errors, and the model knows it only by its intent.
            name = re.escape(self._remote.name)
            naming = rf"((?i:\btool(?: name)?):? ['\"`]?){name}\b|\b{name}(?=Arguments\b)"
            text = re.sub(naming, lambda found: (found[1] or "") + tool.intent, text)
        self.notes += reply.notes
        stdout = _output(text.encode(errors="replace"), tool.profile.limits.output_kb << 10)
        seen = self._during(running.observe(), outcome="exited", exit_code=int(reply.is_error), stdout=stdout)
        self._note_writes()
        if git != self._git_stamps():
            running.is_soiled = True
            # Even `git status` rewrites the index, so this cannot tell whether anything of substance was lost.
            self.notes += ("no tool can change git's index, commits or branches, so any change to them was dropped",)
        if on_output and seen.stdout and seen.stdout.size:
            on_output(1, seen.stdout.text().encode())
        return seen

    def _git_stamps(self) -> list[programs.Stamp]:
        """git replaces its files by renaming, so these folders of a copy's own git data show any change to it."""
        view = self._prepared.view
        folders = (".git", ".git/refs/heads", ".git/refs/tags") if view.is_writable and self._tool.mutating else ()
        return [programs.stamp(f"{view.git_top or view.root}/{folder}") for folder in folders]

    def _note_writes(self) -> None:
        if self._prepared.view.is_writable:
            try:
                wrote = bool(self._prepared.view.changes())
            except Refusal:
                wrote = True
            self._running.is_soiled, self._running.has_written = wrote, wrote and self._tool.mutating
            if wrote and not self._tool.mutating:
                self.notes += ("this tool may not change files, so what it wrote was dropped",)

    def _during(self, now: Observation, **fields: Any) -> Observation:
        wall_ms = round((time.monotonic() - (self._began or 0)) * 1000, 3)
        seen = since(self._before, now, wall_ms=wall_ms, **{"stderr": _NOTHING, **fields})
        return self._prepared.masked(seen)

    def _interrupted(self, outcome: str, why: str | None) -> Observation:
        """The server is ended, or work that the receipt calls over could go on, and change the view."""
        self._running.was_interrupted = outcome != "lost"
        end = self._running.end(grace=outcome != "timeout" and not why)
        detail = f"the tool's server {why or ending(end)}"
        self.notes += (detail,)
        if outcome != "lost" or why:
            return self._during(end, outcome=outcome, detail=detail, stdout=_NOTHING)
        fields = {"exit_code": end.exit_code, "signal": end.signal, "limit": end.limit}
        return self._during(end, outcome="limit" if end.limit else "lost", detail=detail, stdout=_NOTHING, **fields)

    def abort(self) -> Observation:
        return Observation("cancelled") if self._began is None else self._interrupted("cancelled", None)
