"""`jailbind trust`."""

import argparse
import difflib
import os
import sys
from collections.abc import Iterator, Mapping

from jailbind.cli import options, table
from jailbind.cli.render import emit_json, paint, say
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
    parser.add_argument("--revoke", action="store_true", help="forget that a policy was trusted here")
    parser.add_argument("--json", action="store_true", help="print what was trusted as JSON")


def _changes(path: str, texts: Mapping[str, str]) -> Iterator[str]:
    if (earlier := trust.recorded(path)) is None or earlier.get("policy_sha256") == sources.digest(texts.values()):
        return
    if not (before := earlier.get("texts")):
        yield "It has changed since it was last trusted. The earlier text was not kept."
        return
    yield "What has changed since it was last trusted:"
    for file in before | texts:
        old, new = (version.get(file, "").split("\n") for version in (before, texts))
        yield from difflib.unified_diff(old, new, f"{file} (trusted)", file, lineterm="")


def run(args: argparse.Namespace) -> int:
    root = resolve_root(args.workspace)
    if args.revoke:
        had = trust.revoke(given := os.path.join(root, sources.POLICY_NAME))
        say(f"{given} {'is no longer' if had else 'was not'} trusted")
        return 0
    if (path := sources.found_in(root)) is None:
        raise JailbindError(f"{root} has no {sources.POLICY_NAME}, so the embedded policy applies; see `jailbind init`")
    # Read once: what is recorded is what was shown, even if the file changes while the question waits.
    text = sources.read(path)
    policy = load_text(path, text)
    texts = {path: text} | {file: sources.read(file) for file in policy.files[1:]}
    if sources.digest(texts.values()) != policy.sha256:
        raise JailbindError("a profile file changed while it was read; try again")
    described = table.describe(policy, root) | {"changes": list(_changes(path, texts))}
    asks = not args.yes and sys.stdin.isatty() and sys.stderr.isatty()
    stream = sys.stderr if asks or args.json else sys.stdout
    table.show(described, verbose=True, stream=stream)
    for line in described["changes"]:
        print(paint(line, {"+": "green", "-": "red"}.get(line[0]), stream), file=stream, flush=True)
    if asks:
        from jailbind.cli.prompt import confirm

        if not confirm("Trust this policy?"):
            say("not trusted")
            return options.REFUSED
    elif not args.yes:
        raise JailbindError("there is no terminal to ask on; pass --yes to trust what is shown above")
    trust.record(path, text, policy.sha256, texts)
    if args.json:
        emit_json({**described, "trusted": True})
    else:
        say(f"{path} is trusted until it changes", "green")
    return 0
