"""Where a workspace's copies and build caches lie. All of it can be made again, so any of it can be removed.

Each is an entry of the workspace's folder. Whoever uses one holds a lock on it, and its mtime is its last use.
"""

import contextlib
import hashlib
import os

from jailbind.fs import folders
from jailbind.fs.files import read_small, replace_file
from jailbind.fs.locations import cache_dir

# How the names of entries begin. The last is one that is being made or removed.
COPY, BRANCH, DRAFT, UNFINISHED = "copy@", "branch@", "draft@", "unfinished@"


def short_digest(text: str, length: int = 16) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:length]


def workspace_folder(workspace: str) -> str:
    return f"{cache_dir()}/{short_digest(workspace)}"


def draft_prefix(name: str) -> str:
    return f"{DRAFT}{short_digest(name, 10)}-"


def _folders_in(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as found:
            return [entry.path for entry in found if entry.is_dir(follow_symlinks=False)]
    except FileNotFoundError:
        return []


def entries() -> list[str]:
    """Of every workspace."""
    found = (entry for home in _folders_in(cache_dir()) for entry in _folders_in(home))
    return [entry for entry in found if os.path.basename(entry).startswith((COPY, BRANCH, DRAFT, UNFINISHED))]


def note_size(entry: str, size: int) -> None:
    replace_file(f"{entry}.size", b"%d" % size)


def size_of(entry: str) -> int:
    """A copy keeps its own note true. A cache is measured again if it has been used since."""
    note, is_copy = f"{entry}.size", os.path.basename(entry).startswith(COPY)
    with contextlib.suppress(OSError, ValueError):
        if is_copy or os.stat(note).st_mtime_ns > os.stat(entry).st_mtime_ns:
            return int(read_small(note) or b"")
    note_size(entry, size := sum(folders.sizes([os.fsencode(entry)])))
    return size


def _drop(entry: str) -> None:
    # Renamed first, so that nobody finds half of it.
    os.rename(entry, gone := f"{os.path.dirname(entry)}/{UNFINISHED}{os.urandom(6).hex()}")
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{entry}.size")
    with contextlib.suppress(OSError):
        folders.remove(gone)


def evict(entry: str) -> bool:
    """False if it is in use."""
    fd = os.open(entry, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if is_free := folders.try_lock(fd) and folders.is_at(fd, entry):
            _drop(entry)
        return is_free
    finally:
        os.close(fd)


def forget_draft(workspace: str, name: str) -> None:
    """What a discarded draft's code left in a cache must not reach a new draft of the same name."""
    for entry in _folders_in(workspace_folder(workspace)):
        if os.path.basename(entry).startswith(draft_prefix(name)):
            _drop(entry)
