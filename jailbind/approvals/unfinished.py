"""Noticing a change that a killed process left half made. Every run does this, so it imports little."""

import os

from jailbind.approvals.journals import journal_folder


def take_back_unfinished(root: str) -> None:
    try:
        left = os.listdir(journal_folder(root))
    except OSError:
        return
    if "steps" in left or "slots" in left:
        from jailbind.approvals.placing import recover

        recover(root)
