"""Where a workspace's copies and build caches lie. All of it can be made again, so any of it can be removed."""

import contextlib
import hashlib
import os

from jailbind.fs import folders
from jailbind.fs.locations import cache_dir


def short_digest(text: str, length: int = 16) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:length]


def workspace_folder(workspace: str) -> str:
    return f"{cache_dir()}/{short_digest(workspace)}"


def draft_prefix(name: str) -> str:
    """Begins the name of each folder, in the workspace's, that belongs to this draft alone."""
    return f"draft-{short_digest(name, 10)}-"


def forget_draft(workspace: str, name: str) -> None:
    """What a discarded draft's code left in a cache must not reach a new draft of the same name."""
    home = workspace_folder(workspace)
    for entry in os.listdir(home) if os.path.isdir(home) else ():
        if entry.startswith(draft_prefix(name)):
            # Renamed first, since a call may still be using it.
            os.rename(f"{home}/{entry}", gone := f"{home}/discarded-{os.urandom(6).hex()}")
            with contextlib.suppress(OSError):
                folders.remove(gone)
