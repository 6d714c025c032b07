"""What `audit learn`, `audit check` and `why` share: naming what to run, waiting for it, and saying how it ended."""

import argparse
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from jailbind.cli import options, stopping, verdict
from jailbind.cli.render import emit_json, paint, say, shorten
from jailbind.errors import JailbindError

if TYPE_CHECKING:
    from jailbind.audit.explain.finding import Finding
    from jailbind.audit.subject import Subject
    from jailbind.audit.usage import Places
    from jailbind.result import Result

# Seconds until the first line of progress, and between later ones.
PACE_ON_TERMINAL, PACE_IN_LOG = (1.0, 1.0), (5.0, 30.0)
_LAST_LINES = 12


def add_options(parser: argparse.ArgumentParser, own: str) -> None:
    parser.usage = (
        f"%(prog)s INTENT [NAME=VALUE ...] {own}[OPTIONS]\n"
        f"       %(prog)s --profile NAME {own}[OPTIONS] -- COMMAND [ARGUMENT ...]"
    )
    add = parser.add_argument
    add("words", nargs="+", metavar="INTENT", help="a key from `jailbind table` and its arguments, or the command")
    add("--profile", metavar="NAME", help="run a command of your own under this profile, with an empty stdin")
    add("--timeout", type=float, metavar="S", help="for a command, in seconds (default: 3600)")
    options.add_binder_options(parser)


@contextmanager
def open_subject(args: argparse.Namespace) -> Iterator["Subject"]:
    first, *rest = args.words
    if args.profile is None and args.timeout is not None:
        raise JailbindError("--timeout is for a command under --profile; a tool has its own in the policy")
    if args.profile is not None and args.allow is not None and 0 not in args.allow:
        raise JailbindError("a command runs as tool 0, which --allow leaves out")
    with options.open_binder(args, prompt=True) as binder:
        from jailbind.audit.subject import Subject

        if args.profile is None:
            subject = Subject.of_call(binder, first, options.call_arguments(binder, first, rest))
            if subject.tool and (subject.tool.remote or subject.tool.writes):
                raise JailbindError(f"{first} runs no program of its own, so there is nothing to trace")
            yield subject
        else:
            yield Subject.of_command(binder, args.profile, args.words, 3600 if args.timeout is None else args.timeout)


def places_of(subject: "Subject") -> "Places":
    from jailbind.audit.usage import Places
    from jailbind.fs.locations import cache_dir

    return Places(subject.binder.workspace.root, cache_dir())


def clear_line() -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def running(subject: "Subject") -> Iterator[None]:
    """Around the runs: shows that a long one goes on."""
    # In place on a terminal, unless a question about a pin could be on that line.
    in_place = sys.stderr.isatty() and subject.repeatable
    done, began = threading.Event(), time.monotonic()

    def tick() -> None:
        wait, pace = PACE_ON_TERMINAL if in_place else PACE_IN_LOG
        while not done.wait(wait):
            text, wait = f"tracing {shorten(subject.label, 50)}: {time.monotonic() - began:.0f} s", pace
            if in_place:
                print(f"\r\x1b[K{paint(f'jailbind: {text}', 'dim', sys.stderr)}", end="", file=sys.stderr, flush=True)
            elif subject.repeatable or not subject.binder.approver:
                say(text, "dim")

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        with stopping.at_safe_points():
            yield
    finally:
        done.set()
        ticker.join()
        if in_place:
            clear_line()


def show_last_output(result: "Result") -> None:
    for line in (result.stdout + result.stderr).splitlines()[-_LAST_LINES:]:
        say(f"| {shorten(line, 200)}", "dim")


def give_up(result: "Result", subject: "Subject", consequence: str, as_json: bool) -> int:
    """End a command whose tool was refused, or did not run to an end of its own."""
    reason = verdict.failure(result) or "the call was not traced"
    if as_json:
        emit_json({"ok": False, "error": result.error, "outcome": result.outcome, "approval": result.approval})
    show_last_output(result)
    say(f"{reason}; {consequence}", "red")
    if result.approval:
        say(f"approve it with `jailbind approve {result.approval}`, without --run, and repeat this command")
    else:
        for line in verdict.remedy(result, subject.binder.log.path):
            say(line)
    return options.exit_status(result) or options.JAIL_FAILED


_MISSED = ("hidden", "outside", "variable")


def show_finding(finding: "Finding") -> None:
    remedy = finding.remedy
    label = "stopped" if finding.kind == "limit" else "missed" if finding.kind in _MISSED else "denied"
    print(paint(f"{label:9} {finding.title()}", "red"))
    doubt = "programs try this routinely, and nothing points at it" if finding.harmless else None
    details = ("because", "; ".join(finding.evidence) * finding.likely), *(("permit", line) for line in remedy.lines)
    for label, text in (*details, ("note", remedy.note), ("note", doubt)):
        if text:
            print(paint(f"  {label:7} {text}", None))
    if remedy.warning:
        print(paint(f"  DANGER  {remedy.warning}", "yellow"))


def show_findings(findings: Sequence["Finding"], most: int = 50) -> None:
    serious = [finding for finding in findings if not finding.harmless]
    for finding in serious[:most]:
        show_finding(finding)
    harmless = findings[len(serious) :]
    for finding in harmless[:most]:
        lines = "; ".join(finding.remedy.lines)
        print(paint(f"harmless  {finding.title()}{f'  ({lines})' * bool(lines and not finding.remedy.warning)}", "dim"))
    if left := len(serious[most:]) + len(harmless[most:]):
        print(f"and {left} more, which --json lists")
