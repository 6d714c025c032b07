"""`jailbind plan`. It never calls `dispatch`."""

import argparse
import io
import json
import os
import time
from collections.abc import Sequence

from jailbind.cli import model_options, options
from jailbind.cli.render import say, shorten
from jailbind.cli.run import dry_run
from jailbind.cli.steps import Plan
from jailbind.cli.verdict import command_line
from jailbind.errors import JailbindError
from jailbind.fs.files import replace_file
from jailbind.policy.values import Unreadable
from jailbind.providers.proposals import Proposal

_DEFAULT_FILE = "plan.jsonl"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Only the task and the allowed tools are sent. Exits 126 if a call in the plan would be refused."
    model_options.add_model_options(parser, default_seconds=300)
    parser.add_argument("--out", metavar="FILE", help=f"the plan to write or replace (default: a new {_DEFAULT_FILE})")
    options.add_binder_options(parser)


def _destination(named: str | None) -> str:
    if named is None and os.path.lexists(_DEFAULT_FILE):
        raise JailbindError(f"{_DEFAULT_FILE} exists; name it with --out to replace it")
    path = _DEFAULT_FILE if named is None else named
    if not path or os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise JailbindError(f"--out must name a regular file, which {path!r} is not")
    if not os.access(os.path.dirname(path) or ".", os.W_OK):
        raise JailbindError(f"cannot write {path}: its folder is missing or read-only")
    return path


def _as_lines(proposals: Sequence[Proposal]) -> bytes:
    lines = []
    for number, (_, intent, args) in enumerate(proposals, 1):
        if isinstance(args, Unreadable):
            raise JailbindError(f"no plan was written, because of its call {number}: {args.why}")
        lines.append(json.dumps({"intent": intent, "args": {} if args is None else args}) + "\n")
    return "".join(lines).encode()


def run(args: argparse.Namespace) -> int:
    task, path = model_options.read_task(args), _destination(args.out)
    with model_options.open_endpoint(args) as endpoint, options.open_binder(args, warm=False) as binder:
        from jailbind.agent.conversation import PLAN, Conversation

        try:
            reply = Conversation(endpoint, binder, PLAN, task, in_text=True).ask(time.monotonic() + args.max_seconds)
        except TimeoutError:
            say(f"no plan came within {args.max_seconds:g} s", "red")
            return options.TIMEOUT
        if not reply.proposals:
            raise JailbindError(f"the model proposed no call. It said: {shorten(reply.text, 400)!r}")
        content = _as_lines(reply.proposals)
        # Read back as `run` will read it, so that the dry run shows the file and not what was meant.
        steps = Plan(io.BytesIO(content), "the model's plan").whole()
        replace_file(path, content)
        status = dry_run(binder, [(step.intent, step.args) for step in steps], args.json)
    allow = [] if args.allow is None else ["--allow", ",".join(map(str, sorted(args.allow)))]
    command = command_line(["jailbind", "run", path, *options.binder_words(args), *allow])
    say(f"wrote {path}; nothing has run" + ("" if status else f". To run it: {command}"))
    return status
