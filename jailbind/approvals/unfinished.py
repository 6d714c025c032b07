"""Noticing a change that a killed process left half made. Every run does this, so it imports little."""

import hashlib
import os

from jailbind.fs.locations import state_dir


def journal_folder(root: str) -> str:
    # With the inode, so that a journal is never played against a new checkout at the same path.
    key = hashlib.sha256(b"%d %s" % (os.stat(root).st_ino, os.fsencode(root))).hexdigest()[:32]
    return f"{state_dir()}/journals/{key}"


def take_back_unfinished(root: str) -> None:
    try:
        left = os.listdir(journal_folder(root))
    except OSError:
        return
    if "steps" in left or "slots" in left:
        from jailbind.approvals.placing import recover

        recover(root)
