"""`jailbind receipts show` and `diff`. They import cattrs only when they run, to keep `verify` quick."""

import argparse
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from jailbind.cli.receipts.progress import progress_line
from jailbind.cli.render import emit_json, say, table
from jailbind.errors import JailbindError
from jailbind.receipts.events import RESULTS
from jailbind.receipts.reader import Reader, newest_log

if TYPE_CHECKING:
    from jailbind.receipts.calls import Call
    from jailbind.receipts.diff import Fact


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 1 << 31:
        raise argparse.ArgumentTypeError(f"expected a count of 1 or more, not {text!r}")
    return int(text)


def configure_show(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=show)
    parser.epilog = "Calls are listed as they ended, unfinished ones last. Exits 1 if the log is damaged."
    parser.add_argument("log", nargs="?", metavar="LOG", help="default: the newest log in the state folder")
    add = parser.add_argument_group("filters").add_argument
    add("--run", metavar="ID", help="calls of this run")
    add("--call", type=_count, metavar="N", help="calls with this number")
    add("--intent", metavar="KEY", help="calls with exactly this intent")
    add("--id", type=int, metavar="ID", help="calls that ran this tool id")
    add(
        "--result",
        choices=RESULTS,
        metavar="RESULT",
        help="an outcome, a refusal code, refused or unfinished",
    )
    add("--failed", action="store_true", help="all but the calls that exited 0")
    add("--denied", action="store_true", help="calls in which the jail was seen to deny something")
    add("--mutating", action="store_true", help="calls that ran a mutating tool")
    add("--last", type=_count, metavar="N", help="only the last N calls that match")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print the calls' whole receipts, as JSON Lines")
    add("--markdown", action="store_true", help="print a Markdown table, as for a job summary")


def show(args: argparse.Namespace) -> int:
    from jailbind.receipts import listing
    from jailbind.receipts.calls import read_calls

    wanted = listing.Filter(
        run=args.run,
        call=args.call,
        intent=args.intent,
        tool_id=args.id,
        result=args.result,
        failed=args.failed,
        denied=args.denied,
        mutating=args.mutating,
    )
    log = newest_log() if args.log is None else args.log
    if args.log is None:
        say(f"showing {log}", "dim")
    streams = args.json or args.markdown
    rows, styles = [], []
    with progress_line() as progress:
        reader = Reader(log, None if streams else progress)
        calls: Iterable[Call] = filter(wanted.admits, read_calls(reader))
        if args.last:
            calls = deque(calls, args.last)
        if args.json:
            for call in calls:
                for receipt in call.receipts:
                    emit_json(receipt)
        elif args.markdown:
            for line in listing.markdown_table(map(listing.row, calls)):
                print(line)
        else:
            for call in calls:
                rows.append(listing.row(call))
                styles.append(None if call.ok else "yellow" if call.finished else "red")
    if rows:
        table(listing.HEADER, rows, styles)
    elif reader.lines and not streams:
        say("no call matches")
    problems = reader.problems.describe()
    if problems and args.markdown:
        # Whoever reads a job summary does not see stderr.
        print(
            "\n**This log is damaged or missing.**\n",
            *(f"- {listing.code_span(p)}" for p in problems),
            sep="\n",
        )
    if problems and not reader.lines:
        raise JailbindError("\n".join(problems))
    for problem in problems:
        say(problem, "red")
    return int(bool(problems))


def configure_diff(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=diff)
    parser.epilog = (
        "Compares intents, outcomes, programs, denials, connections and changed files. Order, counts, times, "
        "pids and the workspace's location are ignored. A damaged log exits 2."
    )
    parser.add_argument("a", metavar="A", help="the first log")
    parser.add_argument("b", metavar="B", help="the second log; it may be the same file")
    parser.add_argument("--run-a", metavar="ID", help="take only this run from A")
    parser.add_argument("--run-b", metavar="ID", help="take only this run from B")
    parser.add_argument("--json", action="store_true", help="print the difference as JSON")


def _facts(log: str, run: str | None) -> "set[Fact]":
    from jailbind.receipts.calls import read_calls
    from jailbind.receipts.diff import facts

    with progress_line() as progress:
        reader = Reader(log, progress)
        found = facts(call for call in read_calls(reader) if run in (None, call.first.run))
    if reader.problems:
        raise JailbindError("\n".join(reader.problems.describe()))
    if not found:
        raise JailbindError(f"{log} has no call of run {run!r}; `jailbind receipts show` lists the runs")
    return found


def diff(args: argparse.Namespace) -> int:
    a, b = _facts(args.a, args.run_a), _facts(args.b, args.run_b)
    only = sorted(a ^ b)
    if args.json:
        sides = {"only_a": a, "only_b": b}
        emit_json({side: [fact._asdict() for fact in only if fact in seen] for side, seen in sides.items()})
    elif only:
        rows = [("- A" if fact in a else "+ B", *fact) for fact in only]
        table(("only", "intent", "what", "value"), rows, ["red" if fact in a else "green" for fact in only])
    else:
        print("no difference")
    return int(bool(only))
