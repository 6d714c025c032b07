"""A call's names in /tmp, as the keeper knows them.

Each is noted by a link in a folder beside scratch, so that the keeper can measure it, and remove it if the warden dies.
"""

import contextlib
import os
import stat
from collections.abc import Iterator

from jailbind.fs import folders

TMP = b"/tmp"
# What follows the scratch folder's path in the name of that folder.
NAMES = b".tmp"


def names(listing: bytes) -> list[bytes]:
    try:
        return [TMP + b"/" + name for name in os.listdir(listing)]
    except OSError:
        return []


def sizes(roots: list[bytes]) -> Iterator[int]:
    """`folders.sizes`, for a call's folders and its names in /tmp."""
    own = [path for root in roots for path in names(root + NAMES)]
    for path in own:
        with contextlib.suppress(OSError):
            yield folders.disk_bytes(os.lstat(path))
    yield from folders.sizes([*roots, *own])


def discard(path: bytes) -> int:
    """Remove a file or a folder, and return the bytes that it held."""
    try:
        if stat.S_ISDIR((status := os.lstat(path)).st_mode):
            return folders.remove(path)
        os.unlink(path)
    except OSError:
        return 0
    return folders.disk_bytes(status)


def remove(entry: bytes) -> None:
    """Remove one entry of a dead warden's from the keeper's folder, with whatever it notes."""
    for path in (*(names(entry) if entry.endswith(NAMES) else ()), entry):
        discard(path)
