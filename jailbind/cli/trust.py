"""`jailbind trust`."""

import argparse
import sys

from jailbind.cli import options, table
from jailbind.cli.render import emit_json, say
from jailbind.errors import JailbindError
from jailbind.policy import sources, trust
from jailbind.policy.load import load_text
from jailbind.workspace.workspace import resolve_root


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Shows the table, each tool's command and whatever reaches beyond an ordinary jail, then asks. "
        "Any change to the policy, or to a profile file that it names, ends the trust."
    )
    options.add_workspace_option(parser)
    parser.add_argument("--yes", action="store_true", help="trust it without asking")
    parser.add_argument("--json", action="store_true", help="print what was trusted as JSON")


def run(args: argparse.Namespace) -> int:
    root = resolve_root(args.workspace)
    if (path := sources.found_in(root)) is None:
        raise JailbindError(f"{root} has no {sources.POLICY_NAME}, so the embedded policy applies; see `jailbind init`")
    # Read once: what is recorded is what was shown, even if the file changes while the question waits.
    text = sources.read(path)
    policy = load_text(path, text)
    described = table.describe(policy, root)
    asks = not args.yes and sys.stdin.isatty() and sys.stderr.isatty()
    table.show(described, verbose=True, stream=sys.stderr if asks or args.json else sys.stdout)
    if asks:
        from jailbind.cli.prompt import confirm

        if not confirm("Trust this policy?"):
            say("not trusted")
            return options.REFUSED
    elif not args.yes:
        raise JailbindError("there is no terminal to ask on; pass --yes to trust what is shown above")
    trust.record(path, text, policy.sha256)
    if args.json:
        emit_json({**described, "trusted": True})
    else:
        say(f"{path} is trusted until it changes", "green")
    return 0
