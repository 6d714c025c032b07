"""What no tool may read in a real git folder: the stash, reflogs, hooks, keys, and whatever else is not known."""

import os
import re

from jailbind.fs.listing import Folder
from jailbind.workspace.git import refs
from jailbind.workspace.git.repository import data

# Enough for git in a submodule, and for programs that read a repository without git.
_is_open = re.compile(
    r"HEAD|objects|index|sharedindex\.\w+|shallow|info|commondir|gitdir|description|modules|worktrees"
    r"|config(\.worktree)?|packed-refs|refs|lfs"
).fullmatch
_OPEN_WITHIN = {"refs": refs.KINDS, "lfs": ("objects",)}


def entries(path: str, folder: Folder) -> list[str]:
    """With `refs/stash` and `logs` whether they exist or not, so that no grant takes in one that comes later."""
    names = [name for name in (*folder.files, *folder.folders) if not _is_open(name)]
    for inner, wanted in _OPEN_WITHIN.items():
        listing = Folder(f"{path}/{inner}")
        names += [f"{inner}/{name}" for name in (*listing.files, *listing.folders) if name not in wanted]
    if b" refs/stash\n" in (data(path, "packed-refs") or b""):
        names.append("packed-refs")
    # People keep whole work trees inside a bare repository.
    found = (f"{path}/{name}" for name in (*names, "refs/stash", "logs"))
    return [entry for entry in found if not os.path.lexists(f"{entry}/.git")]
