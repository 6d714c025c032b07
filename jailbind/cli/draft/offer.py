"""Putting a draft to the person at the terminal."""

import shlex
import sys
from typing import TYPE_CHECKING, TextIO

from jailbind.approvals.review import DraftConflict, Drafts, Review
from jailbind.cli import prompt
from jailbind.cli.draft.showing import page
from jailbind.cli.render import paint, say

if TYPE_CHECKING:
    from jailbind.binder import Binder


def confirm_and_apply(review: Review, stream: TextIO, ask: bool) -> bool:
    """Whether it is now applied. Raises DraftConflict."""
    if not (review.changes or review.conflicts):
        review.apply()
        say(f"draft {review.name} holds nothing that the workspace lacks")
        return True
    page(review, stream, pager=ask and not review.conflicts)
    if ask and not review.conflicts:
        # The pager has taken its screen away, and the person may have left it early.
        for text, style in review.overview():
            print(paint(text, style, sys.stderr), file=sys.stderr)
        if not prompt.confirm(f"Apply {review.summary}?"):
            say(f"not applied; draft {review.name} is kept")
            return False
    review.apply()
    say(f"applied {review.summary}; `jailbind draft undo {review.name}` takes it back", "green")
    return True


def offer_review(binder: "Binder", name: str) -> bool:
    """For when an agent has ended. It asks only on a terminal, and otherwise says how to review. True if applied."""
    drafts = Drafts(binder)
    review = drafts.review(name) if name in drafts.names() else None
    if not (review and (review.changes or review.conflicts)):
        say(f"draft {name} holds no change")
        return False
    if sys.stdin.isatty() and sys.stderr.isatty():
        try:
            if confirm_and_apply(review, sys.stderr, ask=True):
                return True
        except DraftConflict as conflict:
            say(str(conflict), "red")
    command = shlex.join(["jailbind", "draft", "apply", name, "--workspace", binder.workspace.root])
    say(f"draft {name} holds {review.summary}; to review and apply it: {command}")
    return False
