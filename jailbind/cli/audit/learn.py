"""`jailbind audit learn`."""

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jailbind.cli import verdict
from jailbind.cli.audit import subject as audit_subject
from jailbind.cli.render import emit_json, paint, say, shorten, table
from jailbind.errors import JailbindError

if TYPE_CHECKING:
    from jailbind.audit.baseline import Baseline
    from jailbind.audit.subject import Subject
    from jailbind.audit.usage import Receipt

_MOST_RUNS = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=run)
    parser.epilog = "The jail is the tool's usual one. What it denies is listed as suggestions, and never granted."
    audit_subject.add_options(parser, "--out FILE ")
    parser.add_argument("--out", required=True, metavar="FILE", help="the .toml profile to write")
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="run it N times (default: 1)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--merge", action="store_true", help="add to what FILE has learned already")
    add("--force", action="store_true", help="replace FILE")


def _earlier(args: argparse.Namespace, subject: "Subject") -> "Baseline | None":
    from jailbind.audit import output, sources

    sources.check_suffix(args.out)
    output.check_free(args.out, args.merge or args.force, "--merge adds to it, and --force replaces it")
    if not (args.merge and os.path.exists(args.out)):
        return None
    old = sources.read_baseline(args.out, subject.binder.policy)
    if old.record is None:
        raise JailbindError(f"{args.out}: was not written by `audit learn`, so --merge would lose its layout")
    return old


def _summary(subject: "Subject", receipts: Sequence["Receipt"], learned: "Baseline") -> dict[str, Any]:
    from jailbind.audit import surface, usage

    counts, first = usage.counts(receipts), receipts[0]
    granted = surface.of_profile(subject.profile).syscalls
    return {
        "runs": len(receipts),
        "exit_code": receipts[-1]["exit_code"],
        "syscalls": counts,
        "processes": {name: usage.makers(receipts, name) for name in counts},
        "granted_before": len(granted),
        "granted_now": len(surface.of_profile(learned.profile).syscalls),
        "programs": sorted({row["path"] for receipt in receipts for row in receipt["trace"]["programs"]}),
        "paths": first["trace"]["paths"],
        "destinations": first["destinations"],
        "peak": {key: max(receipt[key] for receipt in receipts) for key in ("max_rss_kb", "cpu_ms", "wall_ms")},
    }


def _show(summary: dict[str, Any], path: str) -> None:
    counts, peak = summary["syscalls"], summary["peak"]
    rows = [(name, count, shorten(", ".join(summary["processes"][name]), 60)) for name, count in counts.items()]
    table(("syscall", "calls", "processes"), sorted(rows, key=lambda row: -row[1]))
    print("\n" + paint(f"programs  {shorten(', '.join(summary['programs']), 400)}", None))
    print(f"peak      {peak['max_rss_kb'] >> 10} MiB resident, {peak['cpu_ms'] / 1000:.2f} s of CPU")
    sizes = f"{summary['granted_now']} syscalls with the floor, where it ran with {summary['granted_before']}"
    print(paint(f"wrote     {path}: {sizes}", "green"))


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.runs <= _MOST_RUNS:
        raise JailbindError(f"--runs must be from 1 to {_MOST_RUNS}")
    with audit_subject.open_subject(args) as subject:
        from jailbind.audit import learning, output
        from jailbind.audit.baseline import text as baseline_text
        from jailbind.audit.explain import denials

        old = _earlier(args, subject)
        if args.runs > 1 and not subject.repeatable:
            raise JailbindError("--runs is for tools that change nothing and need no pin; use --merge")

        def announce(reason: str) -> None:
            audit_subject.clear_line()
            say(reason, "dim")

        with audit_subject.running(subject):
            results = learning.observe(subject, args.runs, announce)
        last = results[-1]
        if not learning.is_whole(last):
            return audit_subject.give_up(last, subject, "nothing was written", args.json)
        receipts = [result.receipt for result in results]
        findings = denials.findings(subject, receipts, denials.surroundings(subject))
        learned = learning.learn(subject, receipts, findings, audit_subject.places_of(subject), old)
    output.write(args.out, baseline_text.render(learned).encode(), args.merge or args.force)
    summary = _summary(subject, receipts, learned)
    if args.json:
        emit_json({"ok": True, "out": args.out, **summary, "denied": [finding.as_json() for finding in findings]})
    else:
        _show(summary, args.out)
        if findings:
            print("\n" + paint("Denied, and not applied:", "bold"))
            audit_subject.show_findings(findings)
    if last.exit_code:
        audit_subject.show_last_output(last)
        say(f"the run ended with {last.ending()}, so it may not have done all that it does", "yellow")
        if learned.record and last.exit_code in learned.record.exit_codes:
            say(f"`audit check` will accept that status, until you remove it from exit_codes in {args.out}", "yellow")
        else:
            say("a denial may be the cause, so `audit check` will accept that status only if you add it to exit_codes")
    if last.error:
        say(f"its changes were not made: {verdict.failure(last)}", "yellow")
    for part in sorted({part for receipt in receipts for part in receipt["trace"]["incomplete"]} - {"allowed paths"}):
        say(f"the record of {part} is not whole", "yellow")
    return 0
