"""`jailbind why`."""

import argparse
import sys
from typing import TYPE_CHECKING

from jailbind.cli import options
from jailbind.cli.audit import subject as audit_subject
from jailbind.cli.render import emit_json, paint, say
from jailbind.errors import JailbindError, PolicyError

if TYPE_CHECKING:
    from jailbind.audit.explain.diagnosis import Diagnosis
    from jailbind.audit.explain.finding import Finding
    from jailbind.audit.explain.granting import Grant
    from jailbind.audit.subject import Subject


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It repeats the call, and ranks what the jail denied by how well it fits the failure. It exits 0 once it has "
        "an answer, whatever the tool's own status. With --fix it exits 0 only if the call passes in the end."
    )
    audit_subject.add_options(parser, "[--fix] ")
    parser.add_argument("--fix", action="store_true", help="offer each grant, add it if you agree, and run again")


def _diagnose(subject: "Subject") -> "Diagnosis":
    from jailbind.audit.explain.diagnosis import diagnose

    if subject.mutating:
        raise JailbindError(
            f"{subject.label} is mutating here, and `why` would repeat it; "
            "make the call with --trace, which puts its denials in the receipt"
        )
    with audit_subject.running(subject):
        return diagnose(subject)


def _show_ending(subject: "Subject", found: "Diagnosis") -> None:
    ending = found.result.ending() or "exit status 0"
    print(paint(f"{subject.label}, under the profile {subject.profile.name}: {ending}", "bold"), flush=True)


def _show(subject: "Subject", found: "Diagnosis", findings: list["Finding"]) -> None:
    _show_ending(subject, found)
    audit_subject.show_findings(findings)
    if cause := found.cause:
        print(paint(f"The likeliest cause: {cause.title()}.", "bold"))
    elif not findings:
        print("Nothing was seen to be denied.")
    elif not found.result.ok:
        print("Nothing in the output points at these, so the cause may lie outside the jail. `why --fix` tries them.")
    elif all(finding.harmless for finding in findings):
        print("Only routine probes were denied.")


def _show_proposal(subject: "Subject", proposed: list[str]) -> None:
    from jailbind.policy.sources import shipped_profiles

    print("\nNothing has been changed. Run `why --fix`, or add these lines, which carry no DANGER, to the profile:")
    if subject.profile.name in shipped_profiles():
        proposed = ["[profiles.NAME]  # then use NAME as the profile", f'extends = "{subject.profile.name}"', *proposed]
    for line in proposed:
        print(paint(f"  {line}", "cyan"))


def _explain(args: argparse.Namespace) -> int:
    with audit_subject.open_subject(args) as subject:
        found = _diagnose(subject)
        if (findings := found.findings) is None:
            return audit_subject.give_up(found.result, subject, "there is no run to explain", args.json)
    from jailbind.audit.explain.finding import proposal

    proposed, result = proposal(findings).lines, found.result
    if args.json:
        ending = {"outcome": result.outcome, "exit_code": result.exit_code, "profile": subject.profile.name}
        denied = {"cause": found.cause and found.cause.as_json(), "denied": [each.as_json() for each in findings]}
        emit_json({**ending, **denied, "proposal": proposed, "caveats": found.caveats})
        return 0
    _show(subject, found, findings)
    if proposed:
        _show_proposal(subject, proposed)
    for caveat in found.caveats:
        print(paint(caveat, "dim"))
    return 0


def _grant_one(
    subject: "Subject", findings: list["Finding"], offered: set[tuple[str, ...]]
) -> "tuple[Finding, Grant] | None":
    """Offer the grants in order, each only once, until the person takes one."""
    from jailbind.audit.explain import granting
    from jailbind.cli.prompt import confirm

    for finding in findings:
        if not (lines := finding.remedy.lines) or tuple(lines) in offered:
            continue
        offered.add(tuple(lines))
        audit_subject.show_finding(finding)
        if not finding.likely:
            print(paint("  note    this is a guess, and will be taken back if it changes nothing", None))
        try:
            grant = granting.draft(subject, finding.remedy.change)
        except PolicyError as error:
            say(f"the policy would not load with this grant, so it takes a change by hand:\n{error}", "yellow")
            continue
        sys.stdout.flush()
        if (answer := confirm(paint(f"Add this to [profiles.{grant.profile}], and run again?", None))) is None:
            break
        if answer:
            granting.save(grant)
            return finding, grant
    return None


def _fix(args: argparse.Namespace) -> int:
    from jailbind.audit.explain import granting

    if args.json or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise JailbindError("--fix asks before each grant, so it needs a terminal, and cannot go with --json")
    added, offered = list[str](), set[tuple[str, ...]]()
    # The last grant, while it is a guess on trial, with the run before it.
    on_trial: tuple[Diagnosis, Finding, Grant] | None = None
    known: Diagnosis | None = None
    while True:
        with audit_subject.open_subject(args) as subject:
            path = granting.editable_path(subject)
            found = known or _diagnose(subject)
            if found.findings is None:
                return audit_subject.give_up(found.result, subject, "there is no run to explain", False)
            if not known:
                _show_ending(subject, found)
            if on_trial and found.fails_like(on_trial[0]):
                granting.save(on_trial[2].reversed())
                say("that changed nothing, so it was taken back")
                del added[-len(on_trial[1].remedy.lines) :]
                known, on_trial = on_trial[0], None
                continue
            candidates = sorted([*found.findings, *found.guesses], key=lambda finding: finding.harmless)
            if found.cause and found.cause.action == "timeout":
                # A run that is cut short ends somewhere else each time, so no guess could be judged.
                candidates = [finding for finding in candidates if finding.likely]
            if found.result.ok or not (taken := _grant_one(subject, candidates, offered)):
                break
            known, on_trial = None, None if taken[0].likely else (found, *taken)
            added += taken[0].remedy.lines
    if not found.result.ok:
        audit_subject.show_findings([finding for finding in found.findings if not finding.remedy.lines])
        for caveat in found.caveats:
            print(paint(caveat, "dim"))
        sys.stdout.flush()
        audit_subject.show_last_output(found.result)
    say("\n  ".join([f"added to {path}:", *added]) if added else "nothing was changed")
    if found.result.ok:
        say("the call passes", "green")
    else:
        say("the call still fails, and no grant is left to offer", "red")
    return options.exit_status(found.result)


def run(args: argparse.Namespace) -> int:
    return _fix(args) if args.fix else _explain(args)
