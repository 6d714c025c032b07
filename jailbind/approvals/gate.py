"""The calls that need more than a jail: those behind a pin, and those whose changes jailbind puts in place."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from jailbind.approvals.carrying import prepare_carrying
from jailbind.approvals.edits.editor import requested
from jailbind.approvals.outcomes import changed_by, placing
from jailbind.approvals.pin import Pin
from jailbind.approvals.preview import is_stale, present_digest
from jailbind.approvals.spelled import Spelled, spelled_out
from jailbind.approvals.store import Pins
from jailbind.errors import JailbindError, JailUnavailable, Refusal
from jailbind.fs.change import Change
from jailbind.jail import places
from jailbind.jail.spec import JailSpec, Profile
from jailbind.planning.prepared import PreparedCall
from jailbind.policy.binding import Bound
from jailbind.policy.model import Policy
from jailbind.protocol import Observation
from jailbind.receipts.recorder import Called, Recorder, Settled
from jailbind.result import Result
from jailbind.workspace.drafts.store import Draft
from jailbind.workspace.secrets import secrecy
from jailbind.workspace.workspace import Workspace

# Shows a pin to a person. True approves it, False declines it, and None means that nobody answered.
Approver = Callable[[Pin], bool | None]


def _reach_of(profile: Profile) -> list[str]:
    """The ways in which something can leave a jail, or outlast it, in words for a person."""
    return [
        *(f"can write: {path}" for path in profile.write),
        *(f"can reach: {host}" for host in profile.hosts),
        *(f"can reach: this host's port {port}" for port in profile.ports),
        *(f"can use: the credential in {credential.env}" for credential in profile.credentials),
    ]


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

    def __post_init__(self) -> None:
        tool, self._draft, self._pins = self.bound.tool, self.workspace.draft, Pins()
        self._named = [grant for grant in self.bound.spec.grants if grant.access == "write"]
        through = (f"{line} (through a service)" for profile in tool.through for line in _reach_of(profile))
        self._reach = [*_reach_of(tool.profile), *through]
        # In a draft, a tool that writes to its path arguments runs in a copy too.
        self._stages = tool.stages or bool(self._draft and self._named)
        self._spelled = self._spelled_out() if tool.remote and self._stages and not self._draft else None
        self._pin: Pin | None = None
        self._staged: Pin | None = None
        self._notes: tuple[str, ...] = ()
        self._draft_digest: str | None = None

    def call(self, run: Callable[["Gate"], Result] | None = None) -> Result:
        """Raises Refusal if nothing has run. `run` stands in for the plain jail, and must go through `start`."""
        if self.bound.tool.writes:
            return self._edit()
        if self._stages and not self._draft:
            for pin in self._pins.approved(self._describe("diff").subject):
                if not is_stale(pin):
                    return self._place(pin, pin)
        self._pin = self._admit_call()
        result = (run or Gate._run)(self)
        if self._notes:
            result = dataclasses.replace(result, notes=(*result.notes, *self._notes))
        if not ((staged := self._staged) and result.receipt):
            return result
        if self._needs_person(staged) and not self._ask(staged):
            return result
        self.recorder = self.recorder.following()
        try:
            return self._place(staged, staged if self._needs_person(staged) else None)
        except Refusal as refusal:
            return self.recorder.refused(refusal)

    # Deciding.

    def _spelled_out(self) -> Spelled | None:
        tool, root = self.bound.tool, self.workspace.root
        found, hiding = (
            spelled_out(self.bound.values, root, tool.confinement.cwd),
            secrecy(tool.profile.hide, tool.profile.reveal),
        )
        # A pin's id follows from the file's digest, and the model is told the id.
        return found if found and not self.workspace.why_unwritable(f"{root}/{found.path}", hiding) else None

    def _was_shown(self, pin: Pin) -> bool:
        """Whether the approved pin of the call has already shown all of this diff."""
        return bool(self._pin and self._spelled and self._spelled.is_all_of(pin.changes, self._pin))

    def _needs_person(self, pin: Pin) -> bool:
        return (self.bound.tool.gate == "human" and not self._was_shown(pin)) or bool(pin.run_by)

    def _admit_call(self) -> Pin | None:
        """The approved pin that this run needs, or None if it needs none."""
        self._draft_digest = self._draft.digest if self._draft else None
        if self._stages and not (self._reach or (self.bound.tool.ask_first and not self._draft)):
            return None  # It can change only its copy, and what it changes there is reviewed afterwards.
        pin = self._describe("call")
        # What a draft holds unpinned runs only where nothing can leave or last.
        runs_unreviewed = self._reach and self._draft_digest not in (None, Draft.EMPTY)
        return self._admit(pin) if runs_unreviewed or self._needs_person(pin) else None

    def _describe(self, kind: Literal["call", "diff"], changes: Sequence[Change] = ()) -> Pin:
        tool, values, spec = self.bound
        root, declared, is_call = self.workspace.root, tool.args, kind == "call"
        named = [grant.path for grant in spec.grants if is_call and grant.access != "list"]
        spelled = [self._spelled] if self._spelled and is_call else []
        named += [f"{root}/{each.path}" for each in spelled]
        files = {path[len(root) + 1 :]: present_digest(path) for path in named}
        writable = [] if self._stages or not is_call else self._named
        granted = [path.removeprefix("{workspace}/") for path in tool.profile.write if is_call]
        touched = [
            *(change.path for change in changes),
            *(grant.path[len(root) + 1 :] for grant in writable),
            *(path for path in granted if path[0] not in "/~{"),
        ]
        return Pin(
            kind=kind,
            intent=tool.intent,
            tool_id=tool.id,
            args={name: value for name, value in values.items() if value != declared[name].default},
            workspace=root,
            policy_sha256=self.policy.sha256,
            files=files,
            changes=tuple(changes),
            draft=self._draft.name if self._draft else None,
            draft_sha256=self._draft_digest,
            argv=tuple(map(places.show, spec.argv)),
            stdin=spec.stdin.decode(errors="surrogateescape"),
            reach=(
                *self._reach,
                *(f"can write: {g.path}{' (a new file)' * (not g.inode)}" for g in writable),
                *(each.shown(bool(files[each.path])) for each in spelled),
            ),
            run_by={path: runner for path in touched if (runner := self.workspace.run_by(f"{root}/{path}"))},
            policy=self.policy.path,
            receipts=self.recorder.log.path,
            lifetime=self.policy.pin_seconds,
        )

    def _check_writable(self, changes: Iterable[Change]) -> None:
        profile = self.bound.tool.profile
        hiding = secrecy(profile.hide, profile.reveal)
        for change in changes:
            if why := self.workspace.why_unwritable(f"{self.workspace.root}/{change.path}", hiding):
                raise Refusal("path_not_allowed", f"{change.path} is hidden or protected: {why}")

    # Asking.

    def _request(self, pin: Pin) -> Pin:
        try:
            self._pins.request(pin)
        except OSError as error:
            raise JailUnavailable(f"the pin could not be stored: {error.strerror}") from error
        return pin

    def _ask(self, pin: Pin) -> bool | None:
        answer = self.approver(pin) if self.approver else None
        # Only True will do. A coroutine, or the text "no", is truthy too.
        if answer is True:
            # If it has expired or been used meanwhile, claiming it fails, and the call asks anew.
            with contextlib.suppress(JailbindError):
                self._pins.approve(pin)
        return answer if isinstance(answer, bool) else None

    def _admit(self, pin: Pin) -> Pin:
        if self._pins.is_approved(pin):
            return pin
        self._request(pin)
        try:
            answer = self._ask(pin)
        except BaseException:
            self.recorder.refused(_waiting(pin))
            raise
        if not answer:
            raise _waiting(pin, declined=answer is False)
        return pin

    def _using(self, pin: Pin | None, mutating: bool, act: Callable[[Called], Result]) -> Result:
        called = Called(self.bound.tool.id, mutating, self.policy.sha256, pin.id if pin else None)
        if pin is None:
            return act(called)
        if is_stale(pin):
            raise Refusal("approval_required", "a file has changed since the approval; ask again")
        if not (token := self._pins.claim(pin)):
            raise _waiting(self._request(pin))
        used = True
        try:
            result = act(called)
            is_unmade = pin.kind == "diff" and result.error == "write_failed"
            used = not is_unmade and result.outcome != "setup_failed"
            return result
        except Refusal:
            used = False  # Its `started` line could not be written, so nothing has happened.
            raise
        finally:
            self._pins.release(pin, token, used)

    # Running a tool.

    def start(self, draft_digest: str | None, run: Callable[[Called], Result]) -> Result:
        """Call this once the jail is built, so that one that cannot be does not use the pin up.

        `draft_digest` is of the draft as the tool will see it.
        """
        if (self._pin or self._reach) and draft_digest not in (None, self._draft_digest):
            raise Refusal("approval_required", "the draft has changed since this call was checked; make it again")
        # A receipt's `mutating` is about the real workspace.
        stays_in_draft = self._draft and self._stages and not self._reach
        return self._using(self._pin, self.bound.tool.mutating and not stays_in_draft, run)

    def _collect(self, seen: Observation, changes_made: Callable[[], list[Change]]) -> Settled:
        """Take what a tool that `stages` did to its copy."""
        try:
            if seen.outcome != "exited":
                self._notes = ("the tool did not end by itself, so any changes that it made were dropped",)
                return Settled()
            if not (changes := changes_made()):
                return Settled()
            self._check_writable(changes)
            if self._draft:
                self._draft.record(changes)
                return Settled(changed_by(changes))
            streams = {name: out.text() for name, out in (("stdout", seen.stdout), ("stderr", seen.stderr)) if out}
            staged = dataclasses.replace(self._describe("diff", changes), ran={"exit_code": seen.exit_code, **streams})
            self._staged = self._request(staged) if self._needs_person(staged) else staged
            return Settled(refusal=_waiting(staged) if self._needs_person(staged) else None)
        except Refusal as refusal:
            return Settled(refusal=refusal)

    def _run(self) -> Result:
        with self.prepare(self.bound.spec._replace(admitted_draft=self._draft_digest)) as prepared:
            view = prepared.view

            def run(called: Called) -> Result:
                settle = (lambda _, seen: self._collect(seen, view.changes)) if self._stages else None
                return self.recorder.run(prepared, *called[:3], pin=called.pin, settle=settle, **self.options)

            return self.start(view.draft_digest, run)

    # Making changes.

    def _edit(self) -> Result:
        if self._draft:
            return self._edit_draft(self._draft)
        changes, notes = requested(self.bound, self.workspace)
        self._check_writable(changes)
        pin = self._describe("diff", changes)
        return _noting(self._place(pin, self._admit(pin) if self._needs_person(pin) else None), notes)

    def _edit_draft(self, draft: Draft) -> Result:
        called = Called(self.bound.tool.id, False, self.policy.sha256)

        def record() -> Settled:
            try:
                draft.record(changes)
            except Refusal as refusal:
                return Settled(changed_by(()), refusal)
            return Settled(changed_by(changes))

        try:
            # Held from the read to the write, so that edits which race all land, one after another.
            with draft.locked(self.options.get("cancel")):
                changes, notes = requested(self.bound, self.workspace)
                self._check_writable(changes)
                return _noting(self._placed(called, record), notes)
        except Refusal as refusal:
            if refusal.code != "write_failed":
                raise
            # The lock was not to be had. Only a `finished` line can carry that code.
            failed = Settled(changed_by(()), refusal)
            return self._placed(called, lambda: failed)

    def _placed(self, called: Called, place: Callable[[], Settled]) -> Result:
        return self.recorder.placed(called, self.workspace.root, self.bound.tool.profile.name, place)

    def _place(self, diff: Pin, approved: Pin | None) -> Result:
        # Once more, since a path can have become protected while the person was asked.
        self._check_writable(diff.changes)
        place = placing(self.workspace.root, diff.changes, self.options.get("cancel"))
        carry = prepare_carrying(self._pins, approved, self.policy) if approved else None
        shown = self._pin.id if self._pin and not approved and self._was_shown(diff) else None
        result = self._using(
            approved, True, lambda called: self._placed(called._replace(pin=called.pin or shown), place)
        )
        if carry and result.ok:
            carry()
        return dataclasses.replace(result, **diff.ran) if result.ok else result


def _noting(result: Result, notes: tuple[str, ...]) -> Result:
    return dataclasses.replace(result, notes=(*result.notes, *notes)) if result.ok else result


def _waiting(pin: Pin, declined: bool = False) -> Refusal:
    what = "this call" if pin.kind == "call" else "this change, which has not been made"
    if pin.draft:
        what += ", along with what the draft holds now"
    detail = f"a person {'has declined' if declined else 'must approve'} {what} (pin {pin.id})"
    return Refusal("approval_required", detail, approval=pin.id)
