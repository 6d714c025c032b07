"""One call of a built-in tool. Each command that it takes runs in the tool's jail, between one pair of receipts."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from jailbind.cuts import PAGE_BYTES, omitted
from jailbind.errors import Refusal
from jailbind.jail.facts import Supply
from jailbind.jail.handle import Cancel, OnOutput
from jailbind.jail.places import Text
from jailbind.jail.spec import Confinement, JailSpec, Layer
from jailbind.planning.prepared import PreparedCall
from jailbind.policy.binding import Bound
from jailbind.policy.paths import open_checked
from jailbind.protocol import Observation
from jailbind.receipts.recorder import Called, Recorder, Settled
from jailbind.result import Result
from jailbind.tools import observations, paging
from jailbind.workspace.secrets import Secrecy, secrecy
from jailbind.workspace.workspace import Workspace

T = TypeVar("T")
# A command's output is paged here, so the warden must keep more of it than a model gets. Half of this is its start.
_OUTPUT_KB = 64 * 1024
_LONGEST_ERROR = 3000
TOO_LARGE = "the output is over 64 MB, and only its first 32 MB can be paged through; ask for less"


class Ran(NamedTuple):
    """One command. `output` is its stdout, or the start of it where `ending` holds the end."""

    seen: Observation
    errors: str
    output: bytes
    ending: bytes = b""

    @property
    def status(self) -> int | None:
        return self.seen.exit_code


class Failed(Exception):
    """Ends the call as this command ended."""

    def __init__(self, seen: Observation) -> None:
        self.seen = seen


class Answer(NamedTuple):
    stdout: str
    withheld: Iterable[str] = ()
    exit_code: int = 0


@functools.lru_cache(256)
def _confinement(base: Confinement, program: str, git: Callable[[], Supply] | None, handed: bool) -> Confinement:
    """The same object each time, since plans are kept by it."""
    profile = replace(base.profile, limits=replace(base.profile.limits, output_kb=_OUTPUT_KB))
    return replace(base, program=program, profile=profile, git=git, takes_file=handed)


@functools.lru_cache(64)
def _streaming(base: Confinement, program: str) -> Confinement:
    return replace(base, program=program)


class Call:
    def __init__(
        self,
        bound: Bound,
        workspace: Workspace,
        prepare: Callable[[JailSpec], PreparedCall],
        recorder: Recorder,
        called: Called,
        cancel: Cancel | None,
    ) -> None:
        self.bound = bound
        self.values = bound.values
        self.workspace = workspace
        self.notes: list[str] = []
        self._layer: Layer = "both"
        # Set if a pipe or a person takes the output, which is then neither paged nor clipped.
        self.on_output: OnOutput | None = None
        # The bytes for `on_output`, where they are not simply the result's text.
        self.unchanged: bytes | None = None
        self._prepare = prepare
        self._recorder = recorder
        self._called = called
        self._cancel = cancel
        # The command whose output is the answer, if that is not the last.
        self.main: Ran | None = None
        self._commands: list[tuple[PreparedCall, Observation]] = []
        self._errors = ""

    @property
    def secrecy(self) -> Secrecy:
        profile = self.bound.tool.profile
        return secrecy(profile.hide, profile.reveal)

    @property
    def drafted(self) -> frozenset[str]:
        """The paths that the draft changes, if there is one."""
        return self.workspace.draft.overlay().paths if self.workspace.draft else frozenset()

    @contextlib.contextmanager
    def seeing(self, layer: Layer) -> Iterator[None]:
        earlier, self._layer = self._layer, layer
        try:
            yield
        finally:
            self._layer = earlier

    def attempt(self, argv: Sequence[Text], *, stdin: bytes = b"", git: Callable[[], Supply] | None = None) -> Ran:
        """Run a command, whatever its exit status. Raises Failed if it did not exit by itself."""
        spec = self.bound.spec
        confinement = _confinement(spec.confinement, str(argv[0]), git, False)
        return self._attempt(JailSpec(confinement, list(argv), spec.grants, stdin, layer=self._layer))

    def cat(self, word: str) -> Ran:
        """The file of the one path argument. A descriptor outlasts a save by rename, and lets cat start ahead."""
        spec, draft = self.bound.spec, self.workspace.draft
        (grant,) = spec.grants
        path = grant.path[len(self.workspace.root) + 1 :]
        if not (draft and draft.overlay().touches(path)):
            file: int | None = open_checked(grant, self.workspace, self.secrecy)
        else:
            file = None if self.workspace.why_hidden(grant.path, self.secrecy) else draft.overlay().open(path)
        if file is None:
            return self.run(["cat", "--", word])
        confinement = _confinement(spec.confinement, "cat", None, True)
        try:
            return self.accept(self._attempt(JailSpec(confinement, ["cat", "--", word], stdin_fd=file)))
        finally:
            os.close(file)

    def stream(self, argv: Sequence[Text]) -> Result:
        """Run the call's only command, whose output needs no check, straight into `on_output`."""
        spec = self.bound.spec
        confinement = _streaming(spec.confinement, str(argv[0]))
        with self._prepare(JailSpec(confinement, list(argv), spec.grants)) as prepared:
            on_output, self.on_output = self.on_output, None  # Nothing is left to pass on afterwards.
            called, cancel = self._called, self._cancel
            return self._recorder.run(prepared, *called[:3], pin=called.pin, on_output=on_output, cancel=cancel)

    def _attempt(self, spec: JailSpec) -> Ran:
        with self._prepare(spec) as prepared:
            prepared.send_ahead(live=False)
            if not self._commands:
                self._recorder.started(prepared, self._called)
            seen = None
            try:
                seen = prepared.run(None, self._cancel)
            finally:
                seen = seen or prepared.abort()
                self._commands.append((prepared, seen))
        if seen.outcome != "exited" or not (output := seen.stdout):
            raise Failed(seen)
        errors = seen.stderr.text() if seen.stderr else ""
        parts = (output.head, output.tail) if output.omitted else (output.head + output.tail, b"")
        return Ran(seen, errors, *parts)

    def accept(self, ran: Ran, statuses: tuple[int, ...] = (0,)) -> Ran:
        """Raises Failed for any other exit status. The command's warnings become part of the result."""
        if ran.status not in statuses:
            raise Failed(ran.seen)
        self.warn(ran.errors)
        return ran

    def warn(self, errors: str) -> None:
        if errors not in self._errors:
            self._errors += errors

    def run(self, argv: Sequence[Text]) -> Ran:
        return self.accept(self.attempt(argv))

    def clipped(self, line: str, longest: int, start: int = 0) -> str:
        return line if self.on_output else paging.clipped(line, longest, start)

    def fill(self, lines: Iterable[str]) -> paging.Page:
        return paging.fill(lines, sys.maxsize if self.on_output else PAGE_BYTES)

    def page(self, lines: Sequence[T], render: Callable[[T], str] = str) -> str:
        """What fits from the call's `offset` on, with a note of where that is."""
        offset = self.values["offset"]
        page = self.fill(map(render, lines[offset - 1 :]))
        self.notes += paging.position(offset, page.lines, len(lines))
        return page.text

    def finish(self, ending: Answer | Failed | Refusal) -> Result:
        """Write the call's last receipt."""
        refusal = ending if isinstance(ending, Refusal) else None
        if refusal and not self._commands:
            return replace(self._recorder.refused(refusal), notes=tuple(self.notes))
        every = [seen for _, seen in self._commands]
        main = self.main.seen if self.main and isinstance(ending, Answer) else every[-1]
        seen = observations.together(ending.seen if isinstance(ending, Failed) else main, every)
        result = self._recorder.finished(self._called, seen, Settled(refusal=refusal), commands=self._commands)
        notes = tuple(dict.fromkeys(self.notes))
        if isinstance(ending, Answer) and not result.error:
            stdout, withheld, exit_code = ending.stdout, tuple(sorted(set(ending.withheld))), ending.exit_code
            errors = _brief(self._errors)
            return replace(result, stdout=stdout, stderr=errors, exit_code=exit_code, notes=notes, withheld=withheld)
        # Without the output, which nothing has checked for what must be withheld.
        self.unchanged = None
        if refusal:
            return replace(result, stdout="", stderr="", exit_code=0, notes=notes)
        return replace(result, stdout="", stderr=_brief(result.stderr), notes=notes)

    def abandon(self) -> None:
        """After an exception such as KeyboardInterrupt, so that no `started` line is left without its end."""
        if self._commands:
            self.finish(Failed(self._commands[-1][1]))


def _brief(errors: str) -> str:
    if len(errors) <= _LONGEST_ERROR:
        return errors
    half = _LONGEST_ERROR // 2
    return f"{errors[:half]}\n{omitted(len(errors) - 2 * half)}\n{errors[-half:]}"
