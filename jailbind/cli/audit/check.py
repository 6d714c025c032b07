"""`jailbind audit check`."""

import argparse

from jailbind.cli.audit import subject as audit_subject
from jailbind.cli.render import emit_json, paint, say


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=run)
    parser.epilog = (
        "Exits 1 and names what is new. With nothing new, it exits as `call` does if the tool failed in a way that "
        "the baseline does not list, since a run that ends early proves nothing."
    )
    audit_subject.add_options(parser, "--baseline FILE ")
    parser.add_argument("--baseline", required=True, metavar="FILE", help="a profile from `audit learn`")


def run(args: argparse.Namespace) -> int:
    with audit_subject.open_subject(args) as subject:
        from jailbind.audit import drift, sources, tracing

        baseline = sources.read_baseline(args.baseline, subject.binder.policy)
        with audit_subject.running(subject):
            result = subject.run(tracing.drift_trace(subject.profile, baseline.profile.syscalls))
    traced = bool(result.receipt.get("trace"))
    found = list(drift.find(result.receipt, baseline, audit_subject.places_of(subject))) if traced else []
    statuses = (0, *(baseline.record.exit_codes if baseline.record else ()))
    if not found and not (traced and result.outcome == "exited" and result.exit_code in statuses):
        return audit_subject.give_up(result, subject, "nothing new was seen, but the check is not whole", args.json)
    if baseline.record is None:
        say(f"{args.baseline} has no record from `audit learn`, so programs were not checked", "yellow")
    if args.json:
        emit_json({"ok": not found, "outcome": result.outcome, "new": [new._asdict() for new in found]})
        return 1 if found else 0
    for new in found:
        by = f", by {', '.join(new.processes)}" if new.processes else ""
        print(paint(f"new {new.kind}: {new.name}{by}{f' (x{new.calls})' * bool(new.calls)}", "red"))
    if not found:
        ending = f", and ended with {result.ending()}, which that lists" if result.exit_code else ""
        print(paint(f"ok: {subject.label} stayed within {args.baseline}{ending}", "green"))
        return 0
    if any(new.kind == "denied syscall" for new in found):
        say("learning grants nothing that was denied; `jailbind why` names the line that would permit it")
    say("if this is intended, add it to the baseline with `jailbind audit learn --merge`, and review the diff")
    return 1
