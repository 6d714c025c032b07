"""`jailbind call`."""

import argparse

from jailbind.cli import options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Example: jailbind call read_repo_file path=README.md limit=20. A call that needs a pin asks on a terminal; "
        "elsewhere it is refused, and names the pin for `jailbind approve`."
    )
    parser.add_argument("intent", metavar="INTENT", help="a key from `jailbind table`")
    parser.add_argument(
        "pairs", nargs="*", default=[], metavar="NAME=VALUE", help="an argument; repeat a list's name for each item"
    )
    options.add_binder_options(parser)
    options.add_draft_option(parser)
    options.add_trace_option(parser)


def run(args: argparse.Namespace) -> int:
    with options.open_binder(args, prompt=True) as binder:
        # Only now, so that the warden starts up meanwhile.
        from jailbind.cli import live, verdict

        values = options.call_arguments(binder, args.intent, args.pairs)
        tool = next((tool for tool in binder.tools if tool.intent == args.intent), None)
        trace = options.full_trace(tool.profile) if args.trace and tool else None
        result = live.make_call(
            lambda on_output: binder.dispatch(args.intent, values, on_output=on_output, trace=trace), not args.json
        )
        why = [args.intent, *args.pairs, *options.binder_words(args)] if tool and not tool.mutating else []
        return verdict.conclude(result, binder.log.path, why, args.json, args.trace)
