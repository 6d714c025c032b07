"""`jailbind init`."""

import argparse
import os
import shlex
from collections.abc import Iterator

from jailbind.cli import options
from jailbind.cli.render import emit_json, say
from jailbind.errors import JailbindError
from jailbind.fs.paths import beneath
from jailbind.policy import sources, starter, trust
from jailbind.policy.load import load_text
from jailbind.workspace.workspace import Workspace


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Writes the default policy to jailbind.toml, with this project's test command, and trusts it."
    options.add_workspace_option(parser)
    parser.add_argument("--kind", choices=list(starter.KINDS), help="the kind of project (default: by its files)")
    parser.add_argument("--force", action="store_true", help="replace a jailbind.toml that is already there")
    parser.add_argument("--json", action="store_true", help="print what was written as JSON")


def _write(path: str, text: str, sha256: str, force: bool) -> None:
    """The old policy stays, and stays trusted, until the new one is whole."""
    if os.path.lexists(path) and not force:
        raise JailbindError(f"{path} already exists; pass --force to replace it, or run `jailbind trust`")
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        with open(partial, "x", encoding="utf-8") as file:
            file.write(text)
        trust.record(path, text, sha256)
        # Replaced, not opened: a stranger's checkout may have a link to any file here.
        os.replace(partial, path)
    finally:
        if os.path.lexists(partial):
            os.unlink(partial)


def _installing(chosen: starter.Starter, workspace: Workspace) -> Iterator[str]:
    for name, profile in chosen.further_tables()["profiles"].items():
        folders = " and ".join(profile["write"])
        paths = [os.path.join(workspace.root, folder) for folder in profile["write"]]
        if any(beneath(path, own) for path in paths for own in workspace.protected):
            yield (
                f"{name}_dependencies will be refused, because jailbind itself runs from {folders}; "
                "install jailbind outside it (with pipx, say)"
            )
        else:
            yield (
                f"{name}_dependencies writes only to {folders}, and can fetch nothing until you fill in "
                f"`hosts` under [profiles.{name}] and run `jailbind trust`"
            )


def _notes(chosen: starter.Starter, workspace: Workspace) -> list[str]:
    notes = chosen.caveats()
    if not chosen.recognised:
        notes.append(
            "no kind of project was recognised, so run_unit_tests runs pytest; "
            "choose another with --force --kind, or edit its argv and run `jailbind trust`"
        )
    elif others := chosen.other_kinds():
        notes.append(f"it could also be {' or '.join(others)}; --force --kind chooses another")
    return [*notes, *_installing(chosen, workspace)]


def run(args: argparse.Namespace) -> int:
    workspace = Workspace(args.workspace)
    chosen = starter.Starter(workspace.root, args.kind)
    path, text = os.path.join(workspace.root, sources.POLICY_NAME), chosen.written_text()
    policy = load_text(path, text)
    _write(path, text, policy.sha256, args.force)
    kinds, notes = list(dict.fromkeys(suite.kind for suite in chosen.suites)), _notes(chosen, workspace)
    if args.json:
        tools = {tool.intent: tool.id for tool in policy.tools}
        emit_json({"path": path, "kind": kinds[0], "kinds": kinds, "trusted": True, "tools": tools, "notes": notes})
        return 0
    described = f" for a {' and '.join(kinds)} project" if chosen.recognised else ""
    say(f"wrote {path}{described}, and trusted it", "green")
    for suite, recipe in chosen.tests:
        place = "" if suite.folder == "." else f" in {suite.folder}"
        say(f"run_unit_tests runs `{shlex.join(starter.bare(recipe))}`{place}")
    for note in notes:
        say(note)
    say("next: `jailbind table` shows it, and `jailbind call run_unit_tests` tries it")
    return 0
