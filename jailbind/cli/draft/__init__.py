"""`jailbind draft`."""

import argparse

from jailbind.approvals.review import DraftConflict, Drafts
from jailbind.cli import options
from jailbind.cli.draft import actions
from jailbind.cli.render import emit_json, say

CONFLICT = 1

_ACTIONS = {
    "list": (actions.list_all, "list this workspace's drafts"),
    "show": (actions.show, "show a draft's diff, and the calls that made and tested it"),
    "apply": (actions.apply, "show a draft, ask once, and apply it to the workspace"),
    "export": (actions.export, "print a draft as a patch for `git apply`, and record its digest in the log"),
    "discard": (actions.discard, "drop a draft"),
    "undo": (actions.undo, "take back a draft's last apply"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, (action, summary) in _ACTIONS.items():
        each = actions.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        each.set_defaults(action=action, draft=None)
        if name != "list":
            each.add_argument("name", metavar="NAME")
        if name in ("show", "apply", "export"):
            each.add_argument("paths", nargs="*", metavar="PATH", help="only these, relative to the workspace")
        if name == "apply":
            each.add_argument("--yes", action="store_true", help="apply without asking")
        options.add_binder_options(each)


def run(args: argparse.Namespace) -> int:
    with options.open_binder(args, warm=False) as binder:
        try:
            status: int = args.action(Drafts(binder), args)
        except DraftConflict as conflict:
            say(str(conflict), "red")
            if args.json:
                emit_json({"name": args.name, "applied": False, "conflicts": conflict.conflicts})
            return CONFLICT
    return status
