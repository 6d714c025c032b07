"""`jailbind init`."""

import argparse
import os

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


def _write(path: str, text: str, force: bool) -> None:
    if force and os.path.lexists(path):
        # Removed, not opened: a stranger's checkout may have a link to any file here.
        os.unlink(path)
    try:
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise JailbindError(f"{path} already exists; pass --force to replace it, or run `jailbind trust`") from None


def _notes(chosen: starter.Starter, kinds: list[str], workspace: Workspace) -> list[str]:
    notes = [chosen.caveat] if chosen.caveat else []
    if not kinds:
        notes.append(f"no kind of project was recognised, so it is taken for {chosen.kind}; --kind chooses another")
    elif len(kinds) > 1:
        notes.append(f"it could also be {' or '.join(kinds[1:])}; --force --kind chooses another")
    if chosen.folder:
        folder = os.path.join(workspace.root, chosen.folder)
        if any(beneath(folder, own) for own in workspace.protected):
            notes.append(
                f"install_dependencies will be refused, because jailbind itself runs from {chosen.folder}; "
                "install jailbind outside it (with pipx, say)"
            )
        else:
            notes.append(
                f"install_dependencies writes only to {chosen.folder}, and can fetch nothing until you fill in "
                "`hosts` under [profiles.install] and run `jailbind trust`"
            )
    return notes


def run(args: argparse.Namespace) -> int:
    workspace = Workspace(args.workspace)
    kinds = [args.kind] if args.kind else starter.kinds_of(workspace.root)
    chosen = starter.starter_for(workspace.root, kinds[0] if kinds else "python")
    path, text = os.path.join(workspace.root, sources.POLICY_NAME), starter.policy_text(chosen)
    policy = load_text(path, text)
    _write(path, text, args.force)
    trust.record(path, text, policy.sha256)
    notes = _notes(chosen, kinds, workspace)
    if args.json:
        tools = {tool.intent: tool.id for tool in policy.tools}
        emit_json({"path": path, "kind": chosen.kind, "trusted": True, "tools": tools, "notes": notes})
        return 0
    say(f"wrote {path} for a {chosen.kind} project, and trusted it", "green")
    for note in notes:
        say(note)
    say("next: `jailbind table` shows it, and `jailbind call run_unit_tests` tries it")
    return 0
