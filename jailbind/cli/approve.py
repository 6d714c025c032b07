"""`jailbind approve`."""

import argparse
import os
import sys
import time

from jailbind.approvals.pin import Pin
from jailbind.approvals.preview import is_stale, preview
from jailbind.approvals.store import Pins
from jailbind.cli import options, prompt
from jailbind.cli.render import emit_json, say, table
from jailbind.errors import JailbindError
from jailbind.fs.paths import beneath


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="the pin to show and approve (default: list them)")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--yes", action="store_true", help="approve without asking")
    choice.add_argument("--show", action="store_true", help="only show it")
    choice.add_argument("--deny", action="store_true", help="discard it")
    parser.add_argument("--run", action="store_true", help="make the pinned call too")
    options.add_binder_options(parser)
    # The pin names its own workspace, policy and log.
    parser.set_defaults(workspace=None)


def _summary(pin: Pin) -> dict[str, object]:
    return {
        "id": pin.id,
        "intent": pin.intent,
        "tool_id": pin.tool_id,
        "workspace": pin.workspace,
        "paths": [change.path for change in pin.changes],
        "draft": pin.draft,
        "argv": pin.argv if pin.kind == "call" else None,
        "expires": pin.expires,
    }


def _list(pins: list[Pin], as_json: bool) -> None:
    if as_json:
        emit_json([_summary(pin) for pin in pins])
    elif not pins:
        print("No pin waits.")
    else:
        rows = []
        for pin in pins:
            what = ", ".join(change.path for change in pin.changes) or " ".join(pin.argv)
            left = "stale" if is_stale(pin) else f"{max(pin.expires - time.time(), 0) / 60:.0f} min"
            rows.append((pin.id, pin.intent, what if len(what) <= 50 else f"{what[:47]}...", left, pin.workspace))
        table(("PIN", "INTENT", "WHAT", "EXPIRES IN", "WORKSPACE"), rows)


def _make_call(pin: Pin, args: argparse.Namespace, pins: Pins) -> int:
    args.workspace, args.policy, args.receipts = pin.workspace, args.policy or pin.policy, args.receipts or pin.receipts
    args.draft = pin.draft
    if args.policy is None:
        from jailbind.policy import load

        args.policy = load.load_embedded(pin.workspace)
    with options.open_binder(args) as binder:
        if binder.policy.sha256 != pin.policy_sha256:
            raise JailbindError(
                "the policy has changed since this call, or its program added tools of its own. Nothing was approved; "
                "leave out --run, and let that program repeat the call"
            )
        pins.approve(pin)
        result = binder.dispatch(pin.intent, pin.args)
    if args.json:
        emit_json(options.as_json(result))
    else:
        from jailbind.text import printable

        print(printable(result.for_model(), keep="\n\t"))
    return options.exit_status(result)


def run(args: argparse.Namespace) -> int:
    pins = Pins()
    root = args.workspace and os.path.realpath(args.workspace)
    if args.id is None:
        if args.yes or args.run or args.show or args.deny:
            raise JailbindError("name the pin; `jailbind approve` lists them")
        _list([pin for pin in pins.waiting() if not root or beneath(pin.workspace, root)], args.json)
        return 0
    pin = pins.find(args.id)
    if root and not beneath(pin.workspace, root):
        raise JailbindError(f"pin {pin.id} belongs to another workspace, {pin.workspace}")
    if args.deny:
        pins.deny(pin)
        say(f"pin {pin.id} is discarded")
        return 0
    if args.show and args.json:
        emit_json({**_summary(pin), "preview": [text for text, _ in preview(pin)]})
        return 0
    prompt.show(pin, sys.stderr if args.json else sys.stdout)
    if args.show:
        return 0
    if is_stale(pin):
        what = "a file or the draft" if pin.draft else "a file"
        say(f"{what} has changed since pin {pin.id} was asked for; make the call again", "red")
        return options.REFUSED
    if not args.yes:
        if not sys.stdin.isatty():
            raise JailbindError("there is no terminal to ask on; pass --yes to approve what is shown above")
        if not prompt.confirm("Approve?"):
            say("not approved")
            return options.REFUSED
    if args.run:
        return _make_call(pin, args, pins)
    pins.approve(pin)
    if args.json:
        emit_json({**_summary(pin), "approved": True})
    else:
        say(f"pin {pin.id} is approved, for one use within {pin.lifetime / 60:g} minutes", "green")
    return 0
