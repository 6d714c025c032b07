"""The `jailbind` command. Each subcommand is a module with `configure(parser)` and `run(args) -> int`."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from jailbind import __version__
from jailbind.cli.render import say
from jailbind.errors import JailbindError

COMMANDS = {
    "call": "make one call, passing the tool's output and exit status through",
    "run": "make the calls in a plan file, or in a stream on stdin",
    "exec": "run a command of your own under a profile",
    "init": "write a policy for this project",
    "trust": "allow the workspace's jailbind.toml to be used",
    "table": "print the decision table",
    "doctor": "try a real jail on this host and workspace",
    "approve": "list the calls that wait for a pin, or approve one",
    "receipts": "verify, read, compare and sign logs",
    "mcp": "serve the table over MCP on stdio",
    "plan": "ask a model for a plan, and run nothing",
    "agent": "run a whole agent loop against a model",
    "audit": "learn, check, compare and export a tool's syscalls",
    "why": "repeat a call with tracing, and explain what the jail denied",
}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="jailbind",
        description="A model proposes an intent; a pinned id runs it in a jail, and leaves a receipt.",
        epilog="Options follow the command; see `jailbind COMMAND --help`. jailbind's own exit statuses: "
        "2 usage or policy error, 124 timeout, 125 the jail failed, 126 refused, 128+N signal N.",
    )
    parser.add_argument("--version", action="version", version=f"jailbind {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    # Only the chosen command is imported and built: start-up is most of a cold call.
    chosen = argv[0] if argv and argv[0] in COMMANDS else None
    for name in [chosen] if chosen else COMMANDS:
        summary = COMMANDS[name]
        sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if chosen:
            module = importlib.import_module(f"jailbind.cli.{name}")
            sub.set_defaults(handler=module.run)
            module.configure(sub)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        status: int = args.handler(args)
        sys.stdout.flush()
        return status
    except JailbindError as error:
        say(str(error), "red")
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    except BrokenPipeError:
        # Python flushes stdout once more at exit, and would report the same error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error), "red")
    return 2
