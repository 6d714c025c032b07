"""Noticing a change that a killed process left half made. Every run does this, so it imports little."""

import hashlib
import os

from jailbind.fs.locations import state_dir


def journal_folder(root: str) -> str:
    return f"{state_dir()}/journals/{hashlib.sha256(os.fsencode(root)).hexdigest()[:32]}"


def take_back_unfinished(root: str) -> None:
    try:
        left = os.listdir(journal_folder(root))
    except OSError:
        return
    if "steps" in left or "slots" in left:
        from jailbind.approvals.placing import recover

        recover(root)
