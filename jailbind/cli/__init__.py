"""The `jailbind` command. Each subcommand is a module with `configure(parser)` and `run(args) -> int`."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from jailbind import __version__
from jailbind.cli import stopping
from jailbind.cli.parser import Parser
from jailbind.cli.render import say
from jailbind.errors import JailbindError

COMMANDS = {
    "call": "make one call, passing the tool's output and exit status through",
    "run": "make the calls in a plan file, or in a stream on stdin",
    "exec": "run a command of your own under a profile",
    "init": "write a policy for this project",
    "wrap": "start an MCP server in a jail, and print its tools as policy text",
    "trust": "allow the workspace's jailbind.toml to be used",
    "table": "print the decision table",
    "doctor": "try a real jail on this host and workspace",
    "approve": "list the calls that wait for a pin, or approve one",
    "draft": "review, apply, export or undo what an agent did in a draft",
    "receipts": "verify, read, compare and sign logs",
    "mcp": "serve the table over MCP on stdio",
    "launch": "start an MCP client with jailbind's tools alone, in a draft",
    "plan": "ask a model for a plan, and run nothing",
    "agent": "run a whole agent loop against a model",
    "audit": "learn, check, compare and export a tool's syscalls",
    "why": "repeat a call with tracing, and explain what the jail denied",
}


def _overview() -> Parser:
    parser = Parser(
        prog="jailbind",
        description="A model proposes an intent; a pinned id runs it in a jail, and leaves a receipt.",
        epilog="Options follow the command; see `jailbind COMMAND --help`. jailbind's own exit statuses: "
        "2 usage or policy error, 124 timeout, 125 the jail failed, 126 refused, 128+N signal N.",
    )
    parser.add_argument("--version", action="version", version=f"jailbind {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _run(argv: Sequence[str]) -> int:
    name = argv[0] if argv else "--help"
    if name not in COMMANDS:
        overview = _overview()
        if not argv:
            overview.exit(2, overview.format_help())
        if not name.startswith("-") or name in ("-h", "--help", "--version"):
            overview.parse_args([name])
        overview.error(f"the command comes first, as in `jailbind call {name} ...`")
    # Only the chosen command is imported and built: start-up is most of a cold call.
    module = importlib.import_module(f"jailbind.cli.{name}")
    summary = COMMANDS[name]
    parser = Parser(prog=f"jailbind {name}", description=f"{summary[0].upper()}{summary[1:]}.")
    module.configure(parser)
    status: int = module.run(parser.parse_args(argv[1:]))
    sys.stdout.flush()
    return status


def _settle_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # A closed one would lend its number to the log or a warden's link, and a tool's output would land there.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _last_words(message: str | None, style: str | None = None) -> None:
    """Either stream may be what failed. Python would flush it once more at exit, and print a traceback."""
    for fd, finish in ((1, sys.stdout.flush), (2, lambda: say(message, style) if message else sys.stderr.flush())):
        try:
            finish()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), fd)


def main(argv: Sequence[str] | None = None) -> int:
    _settle_streams()
    try:
        with stopping.like_ctrl_c():
            status = _run(sys.argv[1:] if argv is None else argv)
        if argv is None:
            gc.freeze()  # The process is about to end, and collecting its modules would add 5% to a cold call.
        return status
    except JailbindError as error:
        _last_words(str(error), "red")
    except KeyboardInterrupt as stop:
        number = stop.number if isinstance(stop, stopping.Stopped) else 2
        _last_words("interrupted" if number == 2 else f"stopped by signal {number}")
        return 128 + number
    except BrokenPipeError:
        _last_words(None)
        return 141
    except OSError as error:
        _last_words(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error), "red")
    return 2
