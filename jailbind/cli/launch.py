"""`jailbind launch`."""

import argparse
import math
import os
import signal
import subprocess
import sys
import tempfile
import time

from jailbind.agent.clients import CLIENTS
from jailbind.agent.clients.common import Launch, Session
from jailbind.agent.extras import require
from jailbind.agent.instructions import DRAFT
from jailbind.binder import Binder
from jailbind.cli import options
from jailbind.cli.draft.offer import offer_review
from jailbind.cli.render import emit_json, say
from jailbind.cli.verdict import command_line
from jailbind.errors import JailbindError
from jailbind.fs.locations import private_dir, state_dir
from jailbind.fs.programs import on_path
from jailbind.text import printable

# For a pin's question, and for the draft's first copy.
_SPARE_SECONDS = 300


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Words after -- go to the client. When it exits, the draft is offered for review."
    parser.add_argument("client", choices=CLIENTS)
    parser.add_argument("--print", action="store_true", help="print the client's command, and start nothing")
    options.add_binder_options(parser)
    parser.add_argument("--draft", metavar="NAME", help="the draft to work in (default: a new one)")
    parser.add_argument("words", nargs="*", metavar="ARGS")


def _session(args: argparse.Namespace, binder: Binder, draft: str, folder: str) -> Session:
    root = binder.workspace.root
    if (program := next(on_path((args.client,), root), None)) is None and not args.print:
        raise JailbindError(f"{args.client} is not on PATH, outside the workspace; install it first")
    # -P, so that no module comes from the workspace, which is where the client starts the server.
    server = [sys.executable, "-P", "-m", "jailbind", "mcp", "--workspace", root, "--draft", draft]
    server += ["--receipts", binder.log.path, *(["--policy", os.path.abspath(args.policy)] if args.policy else [])]
    server += [] if args.allow is None else ["--allow", ",".join(map(str, sorted(args.allow)))]
    return Session(
        program=program or args.client,
        words=args.words,
        workspace=root,
        server=server,
        variables=sorted(_variables(binder) & os.environ.keys()),
        seconds=math.ceil(max((tool.confinement.timeout or 0 for tool in binder.tools), default=0)) + _SPARE_SECONDS,
        instructions=DRAFT,
        folder=folder,
    )


def _start(launch: Launch, workspace: str) -> int:
    # Ctrl-C is the client's to answer. A handler, unlike an ignored signal, is not inherited.
    earlier = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.run(
            launch.argv, cwd=workspace, env={**os.environ, "PWD": workspace, **launch.env}
        ).returncode
    finally:
        signal.signal(signal.SIGINT, earlier)
    return status if status >= 0 else 128 - status


def _variables(binder: "Binder") -> set[str]:
    """Those of the operator's that jailbind reads for its tools."""
    from jailbind.planning.egress.settings import NETWORK_VARIABLES

    profiles = [profile for tool in binder.tools for profile in (tool.profile, *tool.through)]
    names = {name for profile in profiles for name in (*profile.pass_env, *(held.env for held in profile.credentials))}
    return names.union(NETWORK_VARIABLES if any(profile.hosts for profile in profiles) else ())


def run(args: argparse.Namespace) -> int:
    require("mcp", "mcp")
    draft = args.draft or f"{args.client}-{time.strftime('%Y%m%d-%H%M%S')}"
    # Opened here too, so that a mistake shows before the client takes the terminal.
    with Binder(args.workspace, args.policy, args.receipts, args.allow, draft=draft) as binder:
        root, base = binder.workspace.root, private_dir(state_dir(), "launch")
    with tempfile.TemporaryDirectory(dir=base) as own:
        # A printed command needs its files later.
        launch = CLIENTS[args.client](_session(args, binder, draft, private_dir(base, draft) if args.print else own))
        for sentence in launch.remaining:
            say(sentence, "yellow")
        if args.print:
            if args.json:
                emit_json({"argv": launch.argv, "env": launch.env, "cwd": root, "draft": draft})
            else:
                settings = [f"{name}={value}" for name, value in launch.env.items()]
                print(printable(command_line(["env", "-C", root, *settings, *launch.argv])))
            return 0
        say(f"starting {args.client} in the draft {draft}; receipts in {binder.log.path}")
        status = _start(launch, root)
    with Binder(args.workspace, args.policy, binder.log.path) as binder:
        offer_review(binder, draft)
    return status
