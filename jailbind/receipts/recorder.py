"""A call's receipts, around its run. Nothing runs, and nothing is changed, unless its `started` line is in the log."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from jailbind.errors import ReceiptUnwritable, Refusal
from jailbind.fs import snapshots
from jailbind.jail import places
from jailbind.jail.handle import Cancel, OnOutput
from jailbind.planning.prepared import PreparedCall
from jailbind.protocol import Observation, Output
from jailbind.receipts.events import Changes, Command, FinishedFields, RefusedFields, StartedFields, Stream
from jailbind.receipts.log import Log
from jailbind.result import ErrorCode, Outcome, RefusalCode, Result

if TYPE_CHECKING:
    from jailbind.workspace.drafts.store import Draft
from jailbind.workspace.disarming import set_aside

_LONGEST_INTENT = 256
# Of each list of paths, so that a line always fits. The rest are counted.
_MOST_PATHS = 200


class Settled(NamedTuple):
    """What a mutating call came to, once its tool has ended."""

    changed: dict[str, list[str]] | None = None
    refusal: Refusal | None = None


class Called(NamedTuple):
    """What a `started` line says of the call, however it is carried out."""

    tool_id: int
    mutating: bool
    policy_sha256: str
    pin: str | None = None
    patch_sha256: str | None = None


_INTERRUPTED = Settled(refusal=Refusal("write_failed", "the change was interrupted"))


def _stream(output: Output | None) -> Stream | None:
    return output and Stream(bytes=output.size, sha256=output.sha256, truncated=output.omitted > 0)


def _stdin_digest(prepared: PreparedCall) -> str | None:
    return hashlib.sha256(stdin).hexdigest() if (stdin := prepared.spec.stdin) else None


def _command(prepared: PreparedCall, seen: Observation) -> Any:
    """As the log takes it."""
    stdout = _stream(seen.stdout)
    command = Command(
        argv=tuple(map(places.show, prepared.argv)),
        executable=prepared.survey.site.program,
        executable_sha256=prepared.program_sha256,
        stdin_sha256=_stdin_digest(prepared),
        outcome=cast("Outcome", seen.outcome),
        exit_code=seen.exit_code,
        stdout=stdout,
    )
    return vars(command) | {"stdout": stdout and vars(stdout)}


def _shortened(changed: dict[str, list[str]] | None) -> tuple[Changes | None, int]:
    if changed is None:
        return None, 0
    kept = {verb: cast("Any", paths[:_MOST_PATHS]) for verb, paths in changed.items()}
    return Changes(**kept), sum(len(changed[verb]) - len(kept[verb]) for verb in kept)


def changes_since(
    before: snapshots.Snapshot, prepared: PreparedCall
) -> tuple[dict[str, list[str]] | None, Sequence[str]]:
    """What a tool that has ended changed in its write grants, and notes on the new files that were set aside."""
    root, after = prepared.survey.workspace.root, snapshots.snapshot(prepared.writable)
    if renamed := set_aside(root, prepared.writable, after.keys() - before.keys()) if after else ():
        after = snapshots.snapshot(prepared.writable)
    return snapshots.compare(before, after, root), renamed


class Recorder:
    """Writes the lines of one call."""

    def __init__(self, log: Log, calls: Iterator[int], intent: object, draft: "Draft | None" = None) -> None:
        self.log = log
        self._draft = draft
        self._calls = calls
        self._call = next(calls)
        self._intent = intent[:_LONGEST_INTENT] if isinstance(intent, str) else None

    def following(self) -> "Recorder":
        """For a further call that this one leads to."""
        return Recorder(self.log, self._calls, self._intent, self._draft)

    def for_service(self) -> "Recorder":
        """For the start and the end of a service that this call needs."""
        return Recorder(self.log, self._calls, None, self._draft)

    def refused(self, refusal: Refusal) -> Result:
        line = RefusedFields(error=cast("RefusalCode", refusal.code), detail=refusal.detail, approval=refusal.approval)
        try:
            receipt = self.log.append("refused", self._call, self._intent, None, False, vars(line))
        except ReceiptUnwritable as unwritable:
            refusal, receipt = unwritable, {}
        error = cast("ErrorCode", refusal.code)
        return Result(
            receipt=receipt, error=error, detail=refusal.detail, stderr=refusal.stderr, approval=refusal.approval
        )

    def started(self, prepared: PreparedCall, called: Called) -> None:
        """Raises ReceiptUnwritable, and then nothing may run."""
        planned, survey = prepared.planned, prepared.survey
        line = StartedFields(
            argv=tuple(map(places.show, prepared.argv)),
            cwd=prepared.site.cwd,
            workspace=survey.workspace.root,
            profile=survey.confinement.profile.name,
            policy_sha256=called.policy_sha256,
            profile_sha256=planned.profile_sha256,
            filter_sha256=prepared.plan.filter.sha256,
            executable=survey.site.program,
            executable_sha256=prepared.program_sha256,
            stdin_sha256=_stdin_digest(prepared),
            layers=planned.layers,
            pin=called.pin,
            service=prepared.spec.service,
            service_call=prepared.spec.service_call,
            withheld=prepared.withheld[:_MOST_PATHS],
            withheld_unlisted=len(prepared.withheld[_MOST_PATHS:]),
            draft_sha256=prepared.view.draft_digest,
        )
        self._start(line, called)

    def _start(self, line: StartedFields, called: Called) -> None:
        if self._draft:
            line.draft, line.draft_sha256 = self._draft.name, line.draft_sha256 or self._draft.digest
            self._draft.note_log(self.log.path)
        # On the disk first for a write, so that not even a power cut leaves a change without its line.
        mutating = called.mutating
        self.log.append("started", self._call, self._intent, called.tool_id, mutating, vars(line), sync=mutating)

    def run(
        self,
        prepared: PreparedCall,
        tool_id: int,
        mutating: bool,
        policy_sha256: str,
        *,
        pin: str | None = None,
        on_output: OnOutput | None = None,
        cancel: Cancel | None = None,
        settle: Callable[[PreparedCall, Observation], Settled] | None = None,
    ) -> Result:
        """Run the prepared tool. `settle` acts on what it left, before the `finished` line is written."""
        called = Called(tool_id, mutating, policy_sha256, pin)
        if not mutating:
            prepared.send_ahead(live=on_output is not None)
        before = snapshots.snapshot(prepared.writable, settle=True) if mutating else None
        self.started(prepared, called)
        seen, settled = None, Settled()
        notes: Sequence[str] = ()
        try:
            seen = prepared.run(on_output, cancel)
            if settle:
                settled = _INTERRUPTED  # What the receipt says if `settle` never returns.
                settled = settle(prepared, seen)
        finally:
            seen = seen or prepared.abort()
            if before is not None and settled.changed is None:
                changed, notes = changes_since(before, prepared)
                settled = settled._replace(changed=changed)
            result = self.finished(called, seen, settled, prepared.withheld, (*prepared.notes, *notes))
        return result

    def placed(self, called: Called, root: str, profile: str, place: Callable[[], Settled]) -> Result:
        """Record a change that jailbind itself makes. No process runs, so all that describes one is null."""
        line = StartedFields(
            argv=(),
            cwd=root,
            workspace=root,
            profile=profile,
            policy_sha256=called.policy_sha256,
            profile_sha256=None,
            filter_sha256=None,
            executable=None,
            executable_sha256=None,
            stdin_sha256=None,
            layers=(),
            pin=called.pin,
            patch_sha256=called.patch_sha256,
        )
        self._start(line, called)
        settled, began = _INTERRUPTED, time.monotonic()
        try:
            settled = place()
        finally:
            wall_ms = round((time.monotonic() - began) * 1000, 3)
            status = int(settled.refusal is not None)
            seen = Observation("exited", status, wall_ms=wall_ms, denied_syscalls={})
            result = self.finished(called, seen, settled)
        return result

    def finished(
        self,
        called: Called,
        seen: Observation,
        settled: Settled,
        withheld: Sequence[str] = (),
        notes: Sequence[str] = (),
        commands: Sequence[tuple[PreparedCall, Observation]] = (),
    ) -> Result:
        refusal, outcome = settled.refusal, cast("Outcome", seen.outcome)
        changed, unlisted = _shortened(settled.changed)
        observed: Any = seen
        line = FinishedFields(
            outcome=outcome,
            error=cast("ErrorCode | None", refusal and refusal.code),
            exit_code=seen.exit_code,
            signal=seen.signal,
            limit=observed.limit,
            detail=refusal.detail if refusal else seen.detail,
            wall_ms=seen.wall_ms,
            cpu_ms=seen.cpu_ms,
            max_rss_kb=seen.max_rss_kb,
            stdout=_stream(seen.stdout),
            stderr=_stream(seen.stderr),
            denied_syscalls=seen.denied_syscalls,
            denied_paths=observed.denied_paths,
            denials=observed.denials,
            programs=observed.programs,
            destinations=observed.destinations,
            changed=changed,
            changed_unlisted=unlisted,
            approval=refusal.approval if refusal else None,
            trace=seen.trace,
            commands=tuple(_command(*each) for each in commands) if len(commands) > 1 else None,
        )
        fields = vars(line) | {
            name: vars(part) for name in ("stdout", "stderr", "changed") if (part := vars(line)[name])
        }
        try:
            receipt = self.log.append("finished", self._call, self._intent, called.tool_id, called.mutating, fields)
        except ReceiptUnwritable as unwritable:
            refusal, receipt = unwritable, {}
        return Result(
            receipt=receipt,
            error=cast("ErrorCode", refusal.code) if refusal else None,
            detail=refusal.detail if refusal else seen.detail,
            outcome=outcome,
            exit_code=seen.exit_code,
            stdout=seen.stdout.text() if seen.stdout else "",
            stderr=seen.stderr.text() if seen.stderr else "",
            approval=refusal.approval if refusal else None,
            notes=tuple(notes),
            withheld=tuple(withheld),
        )
