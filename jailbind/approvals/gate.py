"""The calls that need more than a jail: those behind a pin, and those whose changes jailbind puts in place."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from jailbind.approvals import change as changing
from jailbind.approvals.change import Change
from jailbind.approvals.pin import Pin
from jailbind.approvals.placing import NotPlaced, place
from jailbind.approvals.preview import is_stale, present_digest
from jailbind.approvals.staging import Stage
from jailbind.approvals.store import Pins
from jailbind.errors import JailbindError, JailUnavailable, Refusal
from jailbind.fs import snapshots
from jailbind.jail.spec import Confinement, JailSpec, Observation
from jailbind.planning.prepared import PreparedCall
from jailbind.policy import templates
from jailbind.policy.binding import Bound
from jailbind.policy.load import load_profile
from jailbind.policy.model import STAGED, WRITER_ARGV, Policy
from jailbind.receipts.recorder import Recorder, Settled
from jailbind.result import Result
from jailbind.workspace.secrets import secrecy
from jailbind.workspace.workspace import Workspace

# Shows a pin to a person. True approves it, False declines it, and None means that nobody answered.
Approver = Callable[[Pin], bool | None]


@dataclasses.dataclass
class Gate:
    """Takes one call through."""

    bound: Bound
    policy: Policy
    workspace: Workspace
    prepare: Callable[[JailSpec], PreparedCall]
    recorder: Recorder
    approver: Approver | None
    options: dict[str, Any]
    pins: Pins = dataclasses.field(default_factory=Pins)

    def call(self) -> Result:
        """Raises Refusal if nothing has run."""
        tool = self.bound.tool
        if tool.writes:
            changes = (changing.requested(self.bound, self.workspace.root),)
            return self._write(changes, self._admit(self._pin("diff", changes)), self.bound.spec.confinement)
        if not tool.stages:
            return self._run(self._admit(self._pin("call")))
        for pin in self.pins.approved(self._pin("diff").subject) if tool.gate == "human" else ():
            if not is_stale(pin):
                return self._write(pin.changes, pin, self._writer())
        # What a tool does beyond its copy cannot be shown afterwards and taken back.
        return self._stage(self._admit(self._pin("call")) if tool.profile.write or tool.profile.hosts else None)

    def _pin(self, kind: Any, changes: Sequence[Change] = ()) -> Pin:
        tool, values, spec = self.bound
        root, declared = self.workspace.root, tool.args
        named = [grant.path for grant in spec.grants if kind == "call" and grant.access != "list"]
        writable = [*tool.profile.write, *(grant.path for grant in spec.grants if grant.access == "write")]
        new = {grant.path for grant in spec.grants if not grant.inode}
        return Pin(
            kind=kind,
            intent=tool.intent,
            tool_id=tool.id,
            args={name: value for name, value in values.items() if value != declared[name].default},
            workspace=root,
            policy_sha256=self.policy.sha256,
            files={path[len(root) + 1 :]: present_digest(path) for path in named},
            changes=tuple(changes),
            argv=tuple(templates.show((word,)) for word in spec.argv),
            stdin=spec.stdin.decode(errors="replace"),
            reach=(
                *(f"can write: {templates.show((path,))}{' (a new file)' * (path in new)}" for path in writable),
                *(f"can reach: {host}" for host in tool.profile.hosts),
            ),
            policy=self.policy.path,
            receipts=self.recorder.log.path,
            lifetime=self.policy.pin_seconds,
        )

    def _request(self, pin: Pin) -> Pin:
        try:
            self.pins.request(pin)
        except OSError as error:
            raise JailUnavailable(f"the pin could not be stored: {error.strerror}") from error
        return pin

    def _ask(self, pin: Pin) -> bool | None:
        answer = self.approver(pin) if self.approver else None
        # Only True will do. A coroutine, or the text "no", is truthy too.
        if answer is True:
            # If it has expired or been used meanwhile, claiming it fails, and the call asks anew.
            with contextlib.suppress(JailbindError):
                self.pins.approve(pin)
        return answer if isinstance(answer, bool) else None

    def _admit(self, pin: Pin) -> Pin | None:
        """The approved pin for this call, or None if the operator has opened the gate."""
        if self.bound.tool.gate == "open":
            return None
        if self.pins.is_approved(pin):
            return pin
        pin = self._request(pin)
        try:
            answer = self._ask(pin)
        except BaseException:
            self.recorder.refused(_waiting(pin))
            raise
        if not answer:
            raise _waiting(pin, declined=answer is False)
        return pin

    def _start(self, prepared: PreparedCall, pin: Pin | None, **options: Any) -> Result:
        # Claimed last, so that a jail that cannot be built does not use the pin up.
        if pin and is_stale(pin):
            raise Refusal("approval_required", "a file has changed since the approval; ask again")
        if pin and not self.pins.claim(pin):
            raise _waiting(self._request(pin))
        tool = self.bound.tool
        return self.recorder.run(
            prepared, tool.id, tool.mutating, self.policy.sha256, pin=pin.id if pin else None, **options
        )

    def _run(self, pin: Pin | None) -> Result:
        with self.prepare(self.bound.spec) as prepared:
            return self._start(prepared, pin, **self.options)

    def _writer(self) -> Confinement:
        shipped = dataclasses.replace(self.policy, profiles=())
        return Confinement(
            name="writer", profile=load_profile("writer", shipped)[0], program=WRITER_ARGV[0], timeout=60
        )

    def _write(self, changes: Sequence[Change], pin: Pin | None, writer: Confinement) -> Result:
        root, profile = self.workspace.root, self.bound.tool.profile
        paths = [f"{root}/{change.path}" for change in changes]
        if any(self.workspace.refuses_write(path, secrecy(profile.hide, profile.reveal)) for path in paths):
            raise Refusal("path_not_allowed", "the change touches a hidden or protected path")
        content = b"".join(change.content or b"" for change in changes)

        def put_in_place(_: PreparedCall, seen: Observation) -> Settled:
            before, failure = snapshots.snapshot(paths), None
            try:
                if (seen.outcome, seen.exit_code) != ("exited", 0) or seen.collected != content:
                    raise NotPlaced("the content could not be staged")
                place(root, changes)
            except NotPlaced as error:
                failure = Refusal("write_failed", str(error))
            return Settled(snapshots.compare(before, snapshots.snapshot(paths), root), failure)

        with self.prepare(JailSpec(writer, list(WRITER_ARGV), stdin=content, collect=STAGED)) as prepared:
            return self._start(prepared, pin, settle=put_in_place, cancel=self.options.get("cancel"))

    def _stage(self, pin: Pin | None) -> Result:
        is_open = self.bound.tool.gate == "open"
        staged: list[Pin] = []

        def collect(_: PreparedCall, seen: Observation) -> Settled:
            try:
                if (seen.outcome, seen.exit_code) == ("exited", 0) and (changes := stage.changes()):
                    diff = self._pin("diff", changes)
                    staged.append(diff if is_open else self._request(diff))
            except Refusal as refusal:
                return Settled(refusal=refusal)
            return Settled(refusal=_waiting(staged[0]) if staged and not is_open else None)

        with self.prepare(self.bound.spec) as prepared:
            stage = Stage(prepared)
            result = self._start(prepared, pin, settle=collect, **self.options)
        if not (staged and result.receipt and (is_open or self._ask(staged[0]))):
            return result
        self.recorder = self.recorder.following()
        try:
            applied = self._write(staged[0].changes, None if is_open else staged[0], self._writer())
        except Refusal as refusal:
            return self.recorder.refused(refusal)
        return dataclasses.replace(applied, stdout=result.stdout, stderr=result.stderr)


def _waiting(pin: Pin, declined: bool = False) -> Refusal:
    what = "this call" if pin.kind == "call" else "this change, which has not been made"
    detail = f"a person {'has declined' if declined else 'must approve'} {what} (pin {pin.id})"
    return Refusal("approval_required", detail, approval=pin.id)
