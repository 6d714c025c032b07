"""What a log must show to pass. Decisions only: the receipts come from a reader."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from jailbind.errors import JailbindError
from jailbind.receipts.form import Receipt, quote
from jailbind.receipts.reader import Problems

Numbered = tuple[int, Receipt]
# A line number, the call's first receipt, and then the same for its `finished` receipt if it has one.
Pair = tuple[Numbered, Numbered | None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """None leaves a check out. An empty `allowed_ids` allows no tool."""

    allowed_ids: frozenset[int] | None = None
    run: str | None = None
    policy_sha256: str | None = None
    patch_sha256: str | None = None
    fail_on_denied: bool = False
    fail_on_mutation: bool = False


def checked_digest(name: str, value: str | None) -> str | None:
    """An unset CI variable arrives as "", which must be an error and not a check left out."""
    if value is not None and not (isinstance(value, str) and re.fullmatch("[0-9a-fA-F]{64}", value)):
        raise JailbindError(f"{name} must be a SHA-256 digest of 64 hex digits, not {value!r}")
    return value and value.lower()


def pair_up(receipts: Iterable[Numbered], problems: Problems) -> Iterator[Pair]:
    """Each call as it ends, then those that never did. Only calls in flight are held."""
    running: dict[tuple[str, int], Numbered] = {}
    for numbered in receipts:
        number, receipt = numbered
        event = receipt["event"]
        if event == "refused":
            yield numbered, None
            continue
        key = (receipt["run"], receipt["call"])
        earlier = running.pop(key, None)
        if event == "started":
            running[key] = numbered
            if earlier:
                problems.add(number, f"{_name(receipt)} was already started on line {earlier[0]}")
                yield earlier, None
        elif earlier is None:
            problems.add(number, f"{_name(receipt)} finished but was never started")
        else:
            start = earlier[1]
            if (
                start["tool_id"] != receipt["tool_id"]
                or start["mutating"] != receipt["mutating"]
                or start["intent"] != receipt["intent"]
            ):
                problems.add(number, f"intent, tool_id or mutating differs from the start on line {earlier[0]}")
            yield earlier, numbered
    for numbered in running.values():
        yield numbered, None


def judge(calls: Iterable[Pair], rules: Rules, problems: Problems) -> tuple[int, int]:
    """Add each breach to `problems`. Returns how many of the calls judged ran, and how many were refused."""
    ran = refused = 0
    exported = set()
    for (number, first), end in calls:
        if rules.run is not None and first["run"] != rules.run:
            continue
        if first["event"] == "refused":
            refused += 1
            if first["error"] == "unknown_intent":
                problems.add(number, f"unknown intent {quote(first['intent'])} (unknown_intent)")
            continue
        ran += 1
        if first.get("patch_sha256") and first["executable"] is None and not first["mutating"]:
            exported.add(first["patch_sha256"])
        elif rules.allowed_ids is not None and first["tool_id"] not in rules.allowed_ids:
            problems.add(number, f"tool id {first['tool_id']} is outside the allowlist: {_name(first)}")
        if rules.policy_sha256 is not None and first["policy_sha256"] != rules.policy_sha256:
            problems.add(number, f"{_name(first)} ran under another policy, {quote(first['policy_sha256'])}")
        if rules.fail_on_mutation and first["mutating"]:
            problems.add(number, f"{_name(first)} ran the mutating tool id {first['tool_id']}")
        if end is None:
            problems.add(number, f"{_name(first)} never finished")
            continue
        number, last = end
        is_draft_only = first.get("draft") is not None and not first["mutating"]
        if rules.fail_on_mutation and not is_draft_only and last["changed"] and any(last["changed"].values()):
            problems.add(number, f"{_name(last)} changed files: {quote(last['changed'])}")
        if rules.fail_on_denied and (denial := _denial(last)):
            problems.add(number, f"{_name(last)} {denial}")
    if rules.run is not None and not ran + refused:
        problems.add(None, f"the log has no call of run {quote(rules.run)}")
    if rules.patch_sha256 is not None and rules.patch_sha256 not in exported:
        problems.add(None, f"the log records no export of this patch, whose SHA-256 is {rules.patch_sha256}")
    return ran, refused


def _denial(finished: Receipt) -> str | None:
    if finished["denied_syscalls"] is None:
        return "may have had syscalls denied: they were not observed"
    if finished["denied_syscalls"]:
        return f"had syscalls denied: {quote(finished['denied_syscalls'])}"
    if finished["denied_paths"]:
        return f"had paths denied: {quote(finished['denied_paths'])}"
    for destination in finished["destinations"] or ():
        if not isinstance(destination, dict) or destination.get("allowed") is not True:
            return f"had a connection denied: {quote(destination)}"
    return None


def _name(receipt: Receipt) -> str:
    return f"call {receipt['call']} ({'exec' if receipt['intent'] is None else quote(receipt['intent'])})"
