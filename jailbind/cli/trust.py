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
from jailbind.workspace.git import repository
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


def _git_data(root: str) -> tuple[list[str], list[str]]:
    """The folders elsewhere that the repository points to and that are not trusted yet, and a line about each."""
    folders = repository.untrusted(root)
    return folders, [f"git data outside the workspace, which tools can then read: {folder}" for folder in folders]


def _is_agreed(args: argparse.Namespace, asks: bool, question: str) -> bool:
    if not (asks or args.yes):
        raise JailbindError("there is no terminal to ask on; pass --yes to trust what is shown above")
    from jailbind.cli.prompt import confirm

    return not asks or bool(confirm(question))


def _trust_git_data(args: argparse.Namespace, root: str, asks: bool) -> int:
    folders, lines = _git_data(root)
    if not folders:
        raise JailbindError(f"{root} has no {sources.POLICY_NAME}, so the embedded policy applies; see `jailbind init`")
    for line in lines:
        say(line, "yellow")
    if not _is_agreed(args, asks, "Trust it?"):
        say("not trusted")
        return options.REFUSED
    repository.trust(root, folders)
    if args.json:
        emit_json({"git_data": folders, "trusted": True})
    else:
        say("the git data is trusted", "green")
    return 0


def run(args: argparse.Namespace) -> int:
    root = resolve_root(args.workspace)
    if args.revoke:
        had = trust.revoke(given := os.path.join(root, sources.POLICY_NAME))
        say(f"{given} {'is no longer' if had else 'was not'} trusted")
        repository.distrust(root)
        return 0
    asks = not args.yes and sys.stdin.isatty() and sys.stderr.isatty()
    if (path := sources.found_in(root)) is None:
        return _trust_git_data(args, root, asks)
    # Read once: what is recorded is what was shown, even if the file changes while the question waits.
    text = sources.read(path)
    policy = load_text(path, text)
    texts = {path: text} | {file: sources.read(file) for file in policy.files[1:]}
    if sources.digest(texts.values()) != policy.sha256:
        raise JailbindError("a profile file changed while it was read; try again")
    folders, about_git = _git_data(root)
    described = table.describe(policy, root) | {"changes": list(_changes(path, texts)), "git_data": folders}
    stream = sys.stderr if asks or args.json else sys.stdout
    table.show(described, verbose=True, stream=stream)
    for line in (*described["changes"], *about_git):
        print(paint(line, {"+": "green", "-": "red"}.get(line[0]), stream), file=stream, flush=True)
    if not _is_agreed(args, asks, "Trust this policy?"):
        say("not trusted")
        return options.REFUSED
    trust.record(path, text, policy.sha256, texts)
    repository.trust(root, folders)
    if args.json:
        emit_json({**described, "trusted": True})
    else:
        say(f"{path} is trusted until it changes", "green")
    return 0
