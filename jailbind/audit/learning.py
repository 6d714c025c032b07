"""From traced runs to a profile that grants what they used."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from jailbind.audit import occasional, tracing, usage
from jailbind.audit.baseline import Baseline, Record, floor_of
from jailbind.audit.explain.finding import Finding
from jailbind.audit.subject import Subject
from jailbind.audit.usage import Places, Receipt
from jailbind.jail import syscalls
from jailbind.jail.spec import Profile
from jailbind.result import Result
from jailbind.text import printable


def is_whole(result: Result) -> bool:
    """Whether the tool ran, traced, to an end of its own."""
    return result.outcome == "exited" and bool(result.receipt.get("trace"))


def observe(subject: Subject, runs: int = 1, announce: Callable[[str], object] = str) -> list[Result]:
    """Run it fully traced, and then as often as is needed with only the unseen syscalls traced."""
    profile = subject.profile
    results = [subject.run(tracing.full_trace(profile))]
    if not (subject.repeatable and is_whole(results[0])):
        return results
    further = [(False, f"run {number} of {runs}") for number in range(2, runs + 1)]
    if not further and results[0].exit_code and results[0].receipt["trace"]["missed"]:
        further.append((False, "again with less tracing, since signals interrupted traced calls and it failed"))
    if profile.cache and profile.scratch:
        further.append((True, "again without its build cache, as on a new machine"))
    for cold, reason in further:
        announce(reason)
        seen = usage.counts(result.receipt for result in results)
        results.append(subject.run(tracing.drift_trace(profile, seen.keys()), cold))
        if not is_whole(results[-1]):
            break
    return results


def _needed(granted: frozenset[str], receipts: Sequence[Receipt]) -> frozenset[str]:
    seen = frozenset(usage.counts(receipts))
    children = any(map(usage.started_children, receipts))
    threads = any(receipt["trace"]["threads"] for receipt in receipts)
    needed = seen | occasional.expected(seen, threads, children) | (syscalls.FORKS if children else set())
    return needed & granted


def _narrowed(profile: Profile, names: frozenset[str]) -> Profile:
    # A baseline is a profile's file of its own, and only a policy can declare a credential.
    profile = replace(profile, syscalls=names | floor_of(names), credentials=())
    # The loader refuses a network without sockets, and hosts without a network.
    return profile if "socket" in names else replace(profile, network="none", hosts=(), ports=())


def _power_of_two(amount: float) -> int:
    return 1 << int(amount).bit_length()


def _summarised(entries: Iterable[str]) -> tuple[str, ...]:
    by_access: dict[str, list[str]] = {}
    for access, _, path in (entry.partition(" ") for entry in entries):
        by_access.setdefault(access, []).append(path)
    return tuple(f"{access} {path}" for access in sorted(by_access) for path in usage.summarise(by_access[access]))


def _record(label: str, receipts: Sequence[Receipt], findings: Iterable[Finding], places: Places) -> Record:
    traces = [receipt["trace"] for receipt in receipts]
    serious = [finding for finding in findings if not finding.harmless]
    used = [(access, path) for trace in traces for access, paths in (trace["paths"] or {}).items() for path in paths]
    return Record(
        learned_from=(printable(os.path.basename(label)),),
        programs=tuple(places.program_pattern(row["path"]) for trace in traces for row in trace["programs"]),
        denied=tuple(name for receipt in receipts for name in receipt["denied_syscalls"]),
        # The last run's, since an earlier one may have failed only because it was traced. A failure that the jail
        # may have caused is not the tool's own status, and would let a broken tool pass `audit check`.
        exit_codes=() if serious else tuple(filter(None, [receipts[-1]["exit_code"]])),
        paths=tuple(f"{access} {places.portable(path)}" for access, path in used if access != "execute"),
        destinations=tuple(
            printable(to["address"]) for receipt in receipts for to in receipt["destinations"] if to["allowed"]
        ),
        peak={
            "memory_mb": _power_of_two(max(receipt["max_rss_kb"] for receipt in receipts) / 1024),
            "cpu_seconds": _power_of_two(max(receipt["cpu_ms"] for receipt in receipts) / 1000),
        },
        suggestions=tuple(finding.summary(places.portable) for finding in serious),
    )


def _joined(new: Record, old: Record) -> Record:
    lists: dict[str, Any] = {k: tuple(sorted({*vars(old)[k], *item})) for k, item in vars(new).items() if k != "peak"}
    peak = {key: max(amount, old.peak.get(key, 0)) for key, amount in new.peak.items()}
    return replace(Record(**lists), paths=_summarised(lists["paths"]), peak=peak)


def learn(
    subject: Subject, receipts: Sequence[Receipt], findings: Iterable[Finding], places: Places, old: Baseline | None
) -> Baseline:
    """What was denied goes into the record alone. The other keys of `old` are kept: a person may have set them."""
    profile, names = subject.profile, _needed(subject.profile.syscalls, receipts)
    record = _joined(_record(subject.label, receipts, findings, places), (old and old.record) or Record())
    if old is None:
        return Baseline(_narrowed(profile, names), record)
    kept = old.profile
    if "socket" not in kept.syscalls:
        kept = replace(kept, network=profile.network, hosts=profile.hosts, ports=profile.ports)
    return Baseline(_narrowed(kept, names | kept.syscalls), record, old.remarks)
