"""`jailbind agent`."""

import argparse
import json
import sys
import threading
from collections import Counter

from jailbind.agent.instructions import DRAFT
from jailbind.agent.loop import Ending, run_loop
from jailbind.agent.summary import Summary, summarise
from jailbind.cli import model_options, options, stopping, verdict
from jailbind.cli.render import emit_json, paint, say, shorten
from jailbind.providers.proposals import Proposal
from jailbind.result import Result

_ENDINGS = {
    "answered": (0, "the model has answered"),
    "unknown_intent": (options.REFUSED, "the model proposed an unknown intent"),
    "step_budget": (options.TIMEOUT, "the step budget is spent"),
    "time_budget": (options.TIMEOUT, "the time budget is spent"),
    "context_full": (options.TIMEOUT, "the conversation has outgrown the model's context"),
    "host_failed": (options.JAIL_FAILED, "this host cannot make the calls"),
    "model_failed": (2, "the model gave no usable reply"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 once the model answers, 126 after an unknown intent, and 124 when a budget is spent."
    model_options.add_model_options(parser, default_seconds=900)
    add = parser.add_argument
    add("--max-steps", type=model_options.count, default=100, metavar="N", help="replies (default: %(default)s)")
    add("--text-calls", action="store_true", help="have the model write calls as JSON, if it lacks tool calling")
    options.add_binder_options(parser)
    options.add_draft_option(parser)


class _LiveView:
    """A line as each call begins and as it ends, on stderr."""

    def __init__(self) -> None:
        self.calls = 0
        self._lock = threading.Lock()

    def show(self, proposal: Proposal, result: Result | None) -> None:
        name = shorten(json.dumps(proposal.intent), 66)
        if result is None:
            given = shorten(json.dumps(proposal.args, ensure_ascii=False)) if isinstance(proposal.args, dict) else ""
            line, style = f"-> {name} {given}".rstrip(), "bold"
        else:
            receipt = result.receipt
            facts = [verdict.failure(result) or "ok", *verdict.changes(result), *verdict.denials(result)]
            facts += [f"id {receipt['tool_id']}"] if receipt.get("tool_id") is not None else []
            facts += [f"receipt {receipt['seq']}"] if receipt else []
            line, style = f"<- {name} {'; '.join(facts)}", "green" if result.ok else "red"
        with self._lock:
            self.calls += result is not None and bool(result.receipt)
            print(paint(line, style, sys.stderr), file=sys.stderr, flush=True)


def _tally(verb: str, counts: Counter[str]) -> list[str]:
    return [f"{verb} {counts.total()}", *(f"  {count} x {what}" for what, count in counts.items())]


def _print(ending: Ending, summary: Summary, log: str) -> None:
    if ending.reason == "answered" and ending.text:
        print(paint("The model says, unchecked:", "bold"))
        # Behind a bar, so that its words cannot pass for the lines below.
        for line in ending.text.strip().split("\n"):
            print(paint(f"| {line}", None))
    print(paint(f"The receipts say ({log}):" if summary.ran or summary.refused else "No call is on record.", "bold"))
    lines = [
        *_tally("ran", summary.ran),
        *_tally("refused", summary.refused),
        *(summary.changed or ["no file was changed"]),
        *(f"the jail denied {denial}" for denial in summary.denied),
        *(f"waits for a person: jailbind approve {pin} --run" for pin in summary.pins),
    ]
    for line in lines if summary.ran or summary.refused else ():
        print(paint(f"  {line}", None))
    sys.stdout.flush()


def run(args: argparse.Namespace) -> int:
    task, view = model_options.read_task(args), _LiveView()
    with model_options.open_endpoint(args) as endpoint, options.open_binder(args, prompt=True) as binder:
        from jailbind.agent.conversation import WORK, Conversation

        conversation = Conversation(endpoint, binder, f"{WORK} {DRAFT}" if args.draft else WORK, task, args.text_calls)
        with stopping.at_safe_points():
            ending = run_loop(binder, conversation, args.max_steps, args.max_seconds, view.show)
    summary = summarise(binder.log.path, binder.log.run) if view.calls else Summary()
    status, why = _ENDINGS[ending.reason]
    if summary.unknown_intents:
        # Also where the policy let the run go on: `receipts verify` will fail this log.
        status, why = _ENDINGS["unknown_intent"]
    elif summary.damage and not status:
        status, why = options.JAIL_FAILED, "the log is damaged"
    answered = ending.reason == "answered"
    if args.json:
        about = {"ok": not status, "reason": ending.reason, "steps": ending.steps}
        words = {"answer": ending.text if answered else None, "detail": None if answered else ending.text or None}
        emit_json({**about, **words, "log": binder.log.path, "run": binder.log.run, **vars(summary)})
    else:
        _print(ending, summary, binder.log.path)
    if status:
        say("\n".join(filter(None, (f"failed: {why}", "" if answered else ending.text, *summary.damage))), "red")
    if args.draft:
        from jailbind.cli.draft.offer import offer_review

        with binder:
            offer_review(binder, args.draft)
    return status
