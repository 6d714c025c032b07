"""A call's receipts, around its run. Nothing runs unless its `started` line is in the log."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jailbind.errors import ReceiptUnwritable, Refusal
from jailbind.fs import snapshots
from jailbind.jail.spec import Observation, Output
from jailbind.planning.prepared import Cancel, OnOutput, PreparedCall
from jailbind.receipts.log import Log
from jailbind.result import Result

_LONGEST_INTENT = 256


class Settled(NamedTuple):
    """What a mutating call came to, once its tool has ended."""

    changed: dict[str, list[str]] | None = None
    refusal: Refusal | None = None


def _stream(output: Output | None) -> dict[str, Any] | None:
    return output and {"bytes": output.size, "sha256": output.sha256, "truncated": output.omitted > 0}


class Recorder:
    """Writes the lines of one call."""

    def __init__(self, log: Log, calls: Iterator[int], intent: object) -> None:
        self.log = log
        self._calls = calls
        self._call = next(calls)
        self._intent = intent[:_LONGEST_INTENT] if isinstance(intent, str) else None

    def following(self) -> "Recorder":
        """For a further call that this one leads to."""
        return Recorder(self.log, self._calls, self._intent)

    def refused(self, refusal: Refusal) -> Result:
        fields = {"error": refusal.code, "detail": refusal.detail, "approval": refusal.approval}
        try:
            receipt = self.log.append("refused", self._call, self._intent, None, False, fields)
        except ReceiptUnwritable as unwritable:
            refusal, receipt = unwritable, {}
        return Result(receipt=receipt, error=refusal.code, detail=refusal.detail, approval=refusal.approval)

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
        """Run the prepared's tool. `settle` acts on what it left, before the `finished` line is written."""
        layout, stdin = prepared.layout, prepared.spec.stdin
        if not mutating:
            prepared.send_ahead(live=on_output is not None)
        started = {
            "argv": prepared.shown_argv,
            "cwd": prepared.cwd,
            "workspace": layout.workspace.root,
            "profile": layout.profile.name,
            "policy_sha256": policy_sha256,
            "profile_sha256": layout.profile_sha256,
            "filter_sha256": prepared.plan.filter.sha256,
            "executable": layout.program,
            "executable_sha256": layout.program_sha256,
            "stdin_sha256": hashlib.sha256(stdin).hexdigest() if stdin else None,
            "layers": list(layout.layers),
            "pin": pin,
        }
        before = snapshots.snapshot(prepared.writable, settle=True) if mutating else None
        # On the disk first for a write, so that not even a power cut leaves a change without its line.
        self.log.append("started", self._call, self._intent, tool_id, mutating, started, sync=mutating)
        seen, settled = None, Settled()
        try:
            seen = prepared.run(on_output, cancel)
            if settle:
                # What the receipt says if `settle` never returns.
                settled = Settled(refusal=Refusal("write_failed", "the change was interrupted"))
                settled = settle(prepared, seen)
        finally:
            seen = seen or prepared.abort()
            if before is not None and settled.changed is None:
                after = snapshots.snapshot(prepared.writable)
                settled = settled._replace(changed=snapshots.compare(before, after, layout.workspace.root))
            result = self._finished(tool_id, mutating, seen, settled)
        return result

    def _finished(self, tool_id: int, mutating: bool, seen: Observation, settled: Settled) -> Result:
        refusal = settled.refusal
        finished = {
            "outcome": seen.outcome,
            "error": refusal and refusal.code,
            "exit_code": seen.exit_code,
            "signal": seen.signal,
            "limit": seen.limit,
            "detail": refusal.detail if refusal else seen.detail,
            "wall_ms": seen.wall_ms,
            "cpu_ms": seen.cpu_ms,
            "max_rss_kb": seen.max_rss_kb,
            "stdout": _stream(seen.stdout),
            "stderr": _stream(seen.stderr),
            "denied_syscalls": seen.denied_syscalls,
            "denied_paths": seen.denied_paths,
            "programs": seen.programs,
            "destinations": seen.destinations,
            "changed": settled.changed,
            "approval": refusal and refusal.approval,
            "trace": seen.trace,
        }
        try:
            receipt = self.log.append("finished", self._call, self._intent, tool_id, mutating, finished)
        except ReceiptUnwritable as unwritable:
            refusal, receipt = unwritable, {}
        return Result(
            receipt=receipt,
            error=refusal.code if refusal else None,
            detail=refusal.detail if refusal else seen.detail,
            outcome=seen.outcome,
            exit_code=seen.exit_code,
            stdout=seen.stdout.text() if seen.stdout else "",
            stderr=seen.stderr.text() if seen.stderr else "",
            approval=refusal.approval if refusal else None,
        )
