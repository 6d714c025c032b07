"""`jailbind mcp`."""

import argparse

from jailbind.agent.extras import require
from jailbind.cli import options
from jailbind.cli.model_options import seconds
from jailbind.cli.render import say


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Switch the client's own shell and file tools off: they do not go through jailbind."
    options.add_binder_options(parser)
    options.add_draft_option(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--ask-seconds",
        type=seconds,
        default=120,
        metavar="N",
        help="how long the client's user has to approve a pin (default: %(default)s)",
    )
    add("--no-ask", action="store_true", help="never ask through the client; only `jailbind approve` approves")


def run(args: argparse.Namespace) -> int:
    require("mcp", "mcp")
    with options.open_binder(args) as binder:
        import asyncio

        from jailbind.agent.mcp_server import serve

        say(f"serving {len(binder.tools)} tools for {binder.workspace.root}; receipts in {binder.log.path}")
        asyncio.run(serve(binder, 0 if args.no_ask else args.ask_seconds))
    return options.REFUSED if binder.halted else 0
