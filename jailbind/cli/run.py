"""`jailbind run`."""

import argparse
import functools
import json
import sys
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from jailbind.cli import live, options, verdict
from jailbind.cli.render import emit_json, paint, say, shorten
from jailbind.cli.steps import Plan, Step
from jailbind.errors import Refusal

if TYPE_CHECKING:
    from jailbind.binder import Binder
    from jailbind.jail.handle import OnOutput
    from jailbind.result import Result


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        'A call is written {"intent": "read_repo_file", "args": {"path": "README.md"}}. A failed call does not end '
        "the run; an unknown intent does. Exits 126 after an unknown intent, else as the first call that failed."
    )
    parser.add_argument(
        "plan", metavar="PLAN", help="JSON Lines or a JSON array; - answers each line of stdin as it comes, in JSON"
    )
    parser.add_argument("--dry-run", action="store_true", help="show each call's id, gate and argv; run nothing")
    options.add_binder_options(parser)
    options.add_draft_option(parser)


def _label(intent: object) -> str:
    return shorten(intent if isinstance(intent, str) and intent else json.dumps(intent, default=repr), 64)


def _decide(binder: "Binder", intent: object, args: object) -> dict[str, Any]:
    from jailbind.jail import places

    try:
        tool, values, spec = binder.check(intent, args)
    except Refusal as refusal:
        nothing = dict.fromkeys(("tool_id", "mutating", "gate", "argv"))
        return {"ok": False, "error": refusal.code, "detail": refusal.detail, **nothing}
    argv = [places.show(word) for word in spec.argv]
    found = {"tool_id": tool.id, "mutating": tool.mutating, "gate": tool.gate, "argv": argv}
    writes = {"writes": shorten(values[tool.writes.subject], 4000)} if tool.writes else {}
    return {"ok": True, "error": None, "detail": None, **found, **writes}


def _show_decision(number: int, intent: object, decision: dict[str, Any]) -> None:
    head = f"[{number}] {_label(intent)}"
    if decision["error"]:
        print(paint(": ".join(filter(None, (head, "refused", decision["error"], decision["detail"]))), "red"))
    else:
        writes = f", writes {decision['writes']}" if "writes" in decision else ""
        style = "yellow" if decision["mutating"] else "bold"
        print(paint(f"{head}: id {decision['tool_id']}, gate {decision['gate']}{writes}", style))
        if decision["argv"]:
            print(paint(f"    {verdict.command_line(decision['argv'])}", None))
    sys.stdout.flush()


def dry_run(binder: "Binder", calls: Iterable[tuple[object, object]], as_json: bool) -> int:
    """Show how each (intent, args) would be decided, running and recording nothing. Returns the exit status."""
    status = 0
    for number, (intent, args) in enumerate(calls, 1):
        decision = _decide(binder, intent, args)
        if as_json:
            emit_json({"intent": intent if isinstance(intent, str) else None, **decision})
        else:
            _show_decision(number, intent, decision)
        if decision["error"]:
            status = options.REFUSED
        if decision["error"] == "unknown_intent" and binder.policy.on_unknown == "halt":
            say(f"the run would stop at call {number}, an unknown intent", "red")
            break
    return status


def _dispatch(binder: "Binder", step: Step, on_output: "OnOutput | None") -> "Result":
    return binder.dispatch(step.intent, step.args, halting=True, on_output=on_output)


def _make(binder: "Binder", number: int, step: Step, as_json: bool) -> "Result":
    call = functools.partial(_dispatch, binder, step)
    if as_json:
        result = live.make_call(call, live=False)
        emit_json({"line": step.line, **options.as_json(result), "for_model": result.for_model()})
    else:
        given = f" {shorten(json.dumps(step.args, ensure_ascii=False))}" if step.args else ""
        print(paint(f"[{number}] {_label(step.intent)}{given}", "bold"))
        # This is a report, and one in a CI log reaches a terminal later.
        result = live.make_call(call, live=True, as_text=True)
        notes = verdict.changes(result) if result.ok else (*verdict.changes(result), *verdict.denials(result))
        outcome = "; ".join((verdict.failure(result) or "ok", *notes))
        print(paint(f"[{number}] {outcome}", "green" if result.ok else "red"), flush=True)
    for line in verdict.remedy(result, binder.log.path):
        say(line)
    return result


def _run_steps(binder: "Binder", steps: Iterable[Step], as_json: bool) -> int:
    status, counts = 0, Counter[str]()
    for number, step in enumerate(steps, 1):
        result = _make(binder, number, step, as_json)
        counts["ok" if result.ok else "failed" if result.outcome else "refused"] += 1
        status = options.REFUSED if result.error == "unknown_intent" else status or options.exit_status(result)
        if binder.halted:
            say(f"stopped at line {step.line}: an unknown intent ends the run", "red")
            break
    if not as_json:
        tally = ", ".join(f"{counts[kind]} {kind}" for kind in ("ok", "failed", "refused") if counts[kind])
        say(f"{tally}; receipts in {binder.log.path}" if tally else "no calls")
    return status


def run(args: argparse.Namespace) -> int:
    streams = args.plan == "-"
    # A program that feeds the stream could not tell where one result ends in free text.
    as_json = args.json or (streams and not sys.stdout.isatty())
    with options.open_binder(args, warm=not args.dry_run, prompt=not streams) as binder:
        steps: Iterable[Step]
        if streams:
            steps = Plan(sys.stdin.buffer, "stdin").stream()
        else:
            with open(args.plan, "rb") as file:
                steps = Plan(file, args.plan).whole()
        if args.dry_run:
            return dry_run(binder, ((step.intent, step.args) for step in steps), as_json)
        return _run_steps(binder, steps, as_json)
