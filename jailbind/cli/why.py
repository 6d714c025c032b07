"""`jailbind why`."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jailbind.cli.audit import subject as audit_subject
from jailbind.cli.render import emit_json, paint
from jailbind.errors import JailbindError

if TYPE_CHECKING:
    from jailbind.audit.subject import Subject
    from jailbind.result import Result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It reads only what the warden saw, never the tool's output, and changes no policy. It exits 0 once it has "
        "an answer, whatever the tool's own status."
    )
    audit_subject.add_options(parser, "")


def _caveats(result: "Result", subject: "Subject") -> Iterator[str]:
    trace = result.receipt["trace"]
    for part in trace["incomplete"]:
        yield f"The record of {part} is not whole, so there may be more."
    if result.ok:
        return
    if trace["missed"]:
        yield "Signals interrupted some traced calls, so the run may have differed from a plain one."
    if subject.profile.workspace == "copy":
        yield "The tool ran in a copy, where hidden files such as .env are absent rather than denied."


def run(args: argparse.Namespace) -> int:
    with audit_subject.open_subject(args) as subject:
        from jailbind.audit import explain, finding, tracing
        from jailbind.policy.sources import shipped_profiles

        if subject.mutating:
            raise JailbindError(
                f"{subject.label} is mutating here, and `why` would repeat it; "
                "make the call with --trace, which puts its denials in the receipt"
            )
        with audit_subject.running(subject):
            result = subject.run(tracing.denial_trace(subject.profile))
        if not result.receipt.get("trace") or result.outcome in ("setup_failed", "lost", "cancelled"):
            return audit_subject.give_up(result, subject, "there is no run to explain", args.json)
        findings = explain.findings(subject, [result.receipt])
    proposed, caveats = finding.proposal(findings).lines, list(_caveats(result, subject))
    if args.json:
        ending = {"outcome": result.outcome, "exit_code": result.exit_code, "profile": subject.profile.name}
        emit_json({**ending, "denied": [f.as_json() for f in findings], "proposal": proposed, "caveats": caveats})
        return 0
    print(
        paint(
            f"{subject.label}, under the profile {subject.profile.name}: {result.ending() or 'exit status 0'}", "bold"
        )
    )
    audit_subject.show_findings(findings)
    if all(found.harmless for found in findings):
        print("Only routine probes were denied." if findings else "Nothing was seen to be denied.")
    if proposed:
        print("\nNothing has been changed. To permit what is not marked DANGER, add this to the profile:")
        if subject.profile.name in shipped_profiles():
            proposed[:0] = "[profiles.NAME]  # then use NAME as the profile", f'extends = "{subject.profile.name}"'
        for line in proposed:
            print(paint(f"  {line}", "cyan"))
    for caveat in caveats:
        print(paint(caveat, "dim"))
    return 0
