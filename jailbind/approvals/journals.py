"""Where each workspace's transactions keep their lock and their journal."""

import hashlib
import os

from jailbind.fs.locations import state_dir


def journal_folder(root: str) -> str:
    return f"{state_dir()}/journals/{hashlib.sha256(os.fsencode(root)).hexdigest()[:32]}"
