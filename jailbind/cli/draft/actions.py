"""What each action of `jailbind draft` does. Each gives the exit status."""

import argparse
import sys

from jailbind.approvals.review import Drafts, Review
from jailbind.cli import options
from jailbind.cli.draft.offer import confirm_and_apply
from jailbind.cli.draft.showing import page
from jailbind.cli.render import emit_json, say, table
from jailbind.errors import JailbindError
from jailbind.text import printable
from jailbind.workspace.drafts.overlay import parents


def _as_json(review: Review) -> dict[str, object]:
    keys = ("path", "title", "added", "removed", "run_by")
    return {
        "name": review.name,
        "sha256": review.draft_sha256,
        "files": [{key: getattr(file, key) for key in keys} for file in review.files],
        "merged": review.merged,
        "conflicts": review.conflicts,
        "tests_passed": review.tests_passed,
    }


def list_all(drafts: Drafts, args: argparse.Namespace) -> int:
    entries: list[dict[str, object]] = []
    rows: list[tuple[str, ...]] = []
    for name in drafts.names():
        try:
            review = drafts.review(name)
        except JailbindError as error:
            entries.append({"name": name, "error": str(error)})
            rows.append((name, str(error), "-"))
            continue
        entries.append(_as_json(review))
        if review.changes or review.conflicts:
            rows.append((name, review.summary, {True: "passed", False: "FAILED", None: "not run"}[review.tests_passed]))
        else:
            rows.append((name, "nothing; its last apply can be undone" if drafts.can_undo(name) else "nothing", "-"))
    if args.json:
        emit_json(entries)
    elif rows:
        table(("DRAFT", "WAITING", "TESTS"), rows)
    else:
        print("No draft waits.")
    return 0


def show(drafts: Drafts, args: argparse.Namespace) -> int:
    review = drafts.review(args.name, args.paths)
    if args.json:
        emit_json({**_as_json(review), "preview": [text for text, _ in review.lines()]})
    else:
        page(review, sys.stdout)
    return 0


def apply(drafts: Drafts, args: argparse.Namespace) -> int:
    review = drafts.review(args.name, args.paths)
    if not (args.yes or sys.stdin.isatty()) and review.changes and not review.conflicts:
        page(review, sys.stderr if args.json else sys.stdout, pager=False)
        raise JailbindError("there is no terminal to ask on; pass --yes to apply what is shown above")
    applied = confirm_and_apply(review, sys.stderr if args.json else sys.stdout, ask=not args.yes)
    if args.json:
        emit_json({**_as_json(review), "applied": applied})
    return 0 if applied else options.REFUSED


def export(drafts: Drafts, args: argparse.Namespace) -> int:
    review = drafts.review(args.name, args.paths)
    patch = review.export()
    if sys.stdout.isatty():
        sys.stdout.write(printable(patch.decode(errors="backslashreplace"), keep="\n\t"))
    else:
        sys.stdout.buffer.write(patch)
    for path in review.conflicts:
        say(
            f"{printable(path)} is in conflict with the workspace, so its part applies only to the older version",
            "yellow",
        )
    filled = {folder for change in review.changes for folder in parents(change.path)}
    for change in review.changes:
        if change.folder and change.path not in filled:
            say(f"the folder {printable(change.path)} is left out, because a patch holds only files", "yellow")
    return 0


def discard(drafts: Drafts, args: argparse.Namespace) -> int:
    drafts.discard(args.name)
    emit_json({"name": args.name, "discarded": True}) if args.json else say(f"draft {args.name} is discarded")
    return 0


def undo(drafts: Drafts, args: argparse.Namespace) -> int:
    result = drafts.undo(args.name)
    if args.json:
        emit_json(options.as_json(result))
        return 0
    say(f"the last apply is undone, and its changes are back in draft {args.name}", "green")
    return 0
