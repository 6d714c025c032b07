"""`jailbind exec`."""

import _thread
import argparse
import os
import select
import sys

from jailbind.cli import live, options, verdict
from jailbind.cli.render import say
from jailbind.errors import JailbindError


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < 1e9:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected seconds, more than 0, not {text!r}")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --profile NAME [OPTIONS] -- COMMAND [ARGUMENT ...]"
    parser.epilog = (
        "Example: jailbind exec --profile python -- python -m pytest. The command starts in the workspace, with no "
        "shell, and is tool 0 in receipts. Piped or redirected stdin reaches it; a terminal does not."
    )
    add = parser.add_argument
    add("--profile", required=True, metavar="NAME", help="a shipped profile, one of the policy's, or a .toml file")
    add("--timeout", type=_seconds, default=3600, metavar="S", help="in seconds (default: %(default)s)")
    options.add_binder_options(parser)
    options.add_draft_option(parser)
    options.add_trace_option(parser)
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the program and its arguments")


def _pump(sink: int) -> None:
    try:
        # Waiting first, because stdin may be non-blocking.
        while select.select((0,), (), ()) and (data := os.read(0, 1 << 16)):
            live.write_all(sink, data)
    except BrokenPipeError:
        pass  # The call has ended without reading it all.
    except OSError as error:
        say(f"stdin could not be read to its end: {error.strerror}", "red")
    finally:
        os.close(sink)


def _own_pipe() -> int:
    """Stdin's bytes. Its descriptor would carry rights that no profile gave: to write, to seek, or a socket's."""
    source, sink = os.pipe()
    _thread.start_new_thread(_pump, (sink,))
    return source


def run(args: argparse.Namespace) -> int:
    argv = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not argv or not argv[0]:
        raise JailbindError(f"name the command, as in: jailbind exec --profile {args.profile} -- ls")
    if args.allow is not None and 0 not in args.allow:
        raise JailbindError("`exec` runs as tool 0, which --allow leaves out")
    with options.open_binder(args) as binder:
        from jailbind.policy.load import load_profile

        # Before stdin is touched, so that a misspelt profile consumes none of it.
        profile, _ = load_profile(args.profile, binder.policy)
        trace = options.full_trace(profile) if args.trace else None
        stdin = None if sys.stdin.isatty() else _own_pipe()
        try:
            result = live.make_call(
                lambda on_output: binder.execute(
                    args.profile, argv, timeout=args.timeout, stdin_fd=stdin, on_output=on_output, trace=trace
                ),
                not args.json,
            )
        finally:
            if stdin is not None:
                os.close(stdin)
        if result.error == "jail_unavailable" or result.outcome == "setup_failed":
            say(f"cannot run {argv[0]} under the profile {args.profile}", "red")
        return verdict.conclude(result, binder.log.path, (), args.json, args.trace)
