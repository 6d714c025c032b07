"""What the commands that make calls share: their options, their binder and their exit statuses."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jailbind.cli.render import say
from jailbind.errors import JailbindError
from jailbind.fs.paths import ancestors

if TYPE_CHECKING:
    from jailbind.approvals.pin import Pin
    from jailbind.binder import Binder
    from jailbind.jail.spec import Profile, Trace
    from jailbind.result import Result

TIMEOUT, JAIL_FAILED, REFUSED = 124, 125, 126


def id_list(text: str) -> frozenset[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) < 19 for part in parts):
        raise argparse.ArgumentTypeError(f"expected tool ids such as 1,2,3, not {text!r}")
    return frozenset(map(int, parts))


def add_workspace_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workspace", default=".", metavar="DIR", help="the project's folder (default: this one)")


def add_binder_options(parser: argparse.ArgumentParser) -> None:
    add_workspace_option(parser)
    add = parser.add_argument
    add("--policy", metavar="FILE", help="default: the workspace's trusted jailbind.toml, else the embedded policy")
    add("--receipts", metavar="FILE", help="the log to append to (default: a new one among jailbind's state)")
    add("--allow", type=id_list, metavar="IDS", help="the only tool ids that may run, as 1,2,3")
    add("--json", action="store_true", help="print JSON")


def add_draft_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--draft", metavar="NAME", help="work in this draft: changes go there, with no pin")


def add_trace_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trace", action="store_true", help="record the syscalls and paths used; the jail is the same")


def full_trace(profile: "Profile") -> "Trace":
    from jailbind.audit.tracing import full_trace as trace_for

    return trace_for(profile)


def binder_words(args: argparse.Namespace) -> list[str]:
    """The options that make another command find the same workspace and policy."""
    words = [] if args.workspace == "." else ["--workspace", args.workspace]
    return words if args.policy is None else [*words, "--policy", args.policy]


def _ask(pin: "Pin") -> bool | None:
    from jailbind.cli.prompt import ask

    return ask(pin)


def _mention_policy_above(args: argparse.Namespace) -> None:
    """Someone in a subfolder would otherwise get the embedded policy unawares. It is never used in their place."""
    from jailbind.policy.sources import found_in

    if args.policy is None and args.workspace == ".":
        nearest = next(filter(found_in, ancestors(here := os.getcwd())), None)
        if nearest and nearest != here:
            say(f"using the embedded policy on this folder; for the project's, pass --workspace {nearest}", "yellow")


def open_binder(args: argparse.Namespace, *, warm: bool = True, prompt: bool = False) -> "Binder":
    """`warm` starts the warden while the rest is imported. `prompt` asks for pins, if there is a terminal."""
    from jailbind.jail.pool import Pool

    pool = Pool()
    if warm:
        pool.start()
    try:
        from jailbind.binder import Binder

        _mention_policy_above(args)
        approver = _ask if prompt and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None
        draft = getattr(args, "draft", None)
        return Binder(args.workspace, args.policy, args.receipts, args.allow, approver=approver, draft=draft, pool=pool)
    except BaseException:
        pool.close()
        raise


def call_arguments(binder: "Binder", intent: str, pairs: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUE words as a call's arguments. A list takes a JSON array, or its name once for each item."""
    tools = [tool for tool in binder.policy.tools if tool.intent == intent]
    lists = {name for tool in tools for name, argument in tool.parameters if argument.type == "list"}
    found: dict[str, Any] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise JailbindError(f"{pair!r} is not NAME=VALUE; `jailbind table` shows each tool's arguments")
        if name in lists:
            try:
                items = json.loads(value) if value.startswith("[") else [value]
            except (ValueError, RecursionError):
                raise JailbindError(f"{name} starts with [ but is not a JSON array") from None
            found.setdefault(name, []).extend(items)
        elif name in found:
            raise JailbindError(f"{name} is given twice")
        else:
            found[name] = value
    return found


def exit_status(result: "Result") -> int:
    """The tool's own status, else one like those of `timeout` and `docker run`."""
    if result.error:
        return JAIL_FAILED if result.error in ("jail_unavailable", "service_unavailable", "write_failed") else REFUSED
    if result.outcome == "exited":
        return result.exit_code or 0
    if result.outcome in ("signaled", "limit"):
        return 128 + int(result.receipt.get("signal") or 9)
    return {"timeout": TIMEOUT, "cancelled": 130}.get(result.outcome or "", JAIL_FAILED)


def as_json(result: "Result") -> dict[str, Any]:
    return {"ok": result.ok, **vars(result)}
