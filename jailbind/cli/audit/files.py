"""`jailbind audit diff`, `export` and `report`. They run no tool."""

import argparse
import os
import sys
import textwrap
from typing import TYPE_CHECKING

from jailbind.cli import options
from jailbind.cli.render import emit_json, paint, say
from jailbind.errors import JailbindError

if TYPE_CHECKING:
    from jailbind.policy.model import Policy

_RISK_STYLES = {"high": "red", "medium": "yellow", "low": "bold"}


def _add_policy_options(parser: argparse.ArgumentParser) -> None:
    options.add_workspace_option(parser)
    parser.add_argument("--policy", metavar="FILE", help="default: as for `jailbind call`")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _policy(args: argparse.Namespace) -> "Policy":
    from jailbind.policy.load import load_policy

    # Not refused as a workspace would be: nothing runs there.
    if not os.path.isdir(args.workspace):
        raise JailbindError(f"the workspace {args.workspace} is not a folder")
    return load_policy(os.path.realpath(args.workspace), args.policy)


def configure_diff(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=diff)
    what = "a profile, an intent, an OCI profile (.json), or a log (.jsonl) for what its traced calls used"
    parser.add_argument("a", metavar="A", help=what)
    parser.add_argument("b", metavar="B", help="the same")
    parser.add_argument("--intent", metavar="KEY", help="of a log, only this tool's calls")
    parser.add_argument("--exit-code", action="store_true", help="exit 1 if they differ")
    _add_policy_options(parser)


def diff(args: argparse.Namespace) -> int:
    from jailbind.audit import sources, surface

    policy, sides = _policy(args), (args.a, args.b)
    intent = args.intent or next((tool.intent for tool in policy.tools if tool.intent in sides), None)
    a, b = (sources.read_surface(name, policy, intent) for name in sides)
    # A log does not say with which arguments a call was made.
    differences = list(surface.compare(a, b, with_limits=not any(map(sources.is_log, sides))))
    if args.json:
        sizes = {"a": {"name": a.name, "syscalls": len(a.syscalls)}, "b": {"name": b.name, "syscalls": len(b.syscalls)}}
        emit_json({**sizes, "groups": [difference._asdict() for difference in differences]})
    else:
        for letter, side, other in (("A", a, b), ("B", b, a)):
            own = len(side.syscalls - other.syscalls)
            print(paint(f"{letter}  {side.name}: {len(side.syscalls)} syscalls, {own} of them only here", "bold"))
        for group, risk, shared, *lists in differences:
            print(f"\n{paint(f'{group} ({risk} risk, {shared} in both)', _RISK_STYLES[risk])}")
            for label, names in zip(("only A", "only B", "A limits", "B limits"), lists, strict=True):
                for line in textwrap.wrap(
                    " ".join(names), 100, initial_indent=f"  {label:9}", subsequent_indent=" " * 11
                ):
                    print(paint(line, None))
        if not differences:
            print("They do not differ.")
    return 1 if differences and args.exit_code else 0


def configure_export(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=export)
    parser.epilog = "What was done with each call that jailbind's warden would decide is listed on stderr."
    add = parser.add_argument
    add("profile", metavar="PROFILE", help="a shipped profile, one of the policy's, or a .toml file")
    add("--format", required=True, choices=("oci", "systemd", "bpf"))
    add("--arch", choices=("x86_64", "aarch64"), default=os.uname().machine, help="default: this machine's")
    add("--out", metavar="FILE", help="default: stdout")
    add("--force", action="store_true", help="replace FILE")
    _add_policy_options(parser)


def export(args: argparse.Namespace) -> int:
    from jailbind.audit import export as exporting
    from jailbind.audit import output
    from jailbind.policy.load import load_profile

    if args.out is None and args.format == "bpf" and sys.stdout.isatty():
        raise JailbindError("BPF is binary; name a file with --out, or redirect stdout")
    if args.out is None and args.json and args.format != "oci":
        raise JailbindError("--json prints the notes on stdout, so name a file for the export with --out")
    content, notes = exporting.export(load_profile(args.profile, _policy(args))[0], args.format, args.arch)
    if args.out is None:
        sys.stdout.buffer.write(content)
    else:
        output.write(args.out, content, args.force)
    if args.json and args.out is not None:
        emit_json({"out": args.out, "notes": [note._asdict() for note in notes]})
    else:
        for note in notes:
            say(str(note))
    return 0


def configure_report(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=report)
    parser.epilog = "Exits 1 if a log is damaged, which the page then says too."
    add = parser.add_argument
    add("logs", nargs="*", default=[], metavar="LOG", help="receipts; without any, the page shows the policy alone")
    add("--receipts", action="append", default=[], metavar="LOG", help="another way to name a log")
    add("--out", default="jailbind-report.html", metavar="FILE", help="default: %(default)s")
    add("--force", action="store_true", help="replace FILE even if it is not an earlier report")
    _add_policy_options(parser)


def _starts_with(path: str, signature: bytes) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(signature)) == signature


def report(args: argparse.Namespace) -> int:
    from jailbind.audit import output
    from jailbind.audit.report import page
    from jailbind.audit.report.overview import Overview
    from jailbind.cli.receipts.progress import progress_line
    from jailbind.receipts.calls import read_calls
    from jailbind.receipts.reader import Reader

    replace = args.force or _starts_with(args.out, page.SIGNATURE)
    output.check_free(args.out, replace)
    overview = Overview(_policy(args))
    for log in dict.fromkeys([*args.logs, *args.receipts]):
        if not os.path.exists(log):
            raise JailbindError(f"{log}: there is no such log")
        with progress_line() as progress:
            reader = Reader(log, progress)
            for call in read_calls(reader):
                overview.add(call)
        overview.problems += reader.problems.describe()
    output.write(args.out, page.render(overview), replace)
    for problem in overview.problems:
        say(problem, "red")
    if args.json:
        emit_json({"out": args.out, "calls": overview.totals["calls"], "problems": overview.problems})
    else:
        print(paint(f"wrote {args.out}: {len(overview.tools)} tools, {overview.totals['calls']} calls", None))
    return 1 if overview.problems else 0
