"""What a call has outside its scratch folder: names in /tmp, and System V segments.

Each is noted by a link in a folder beside scratch, so that the keeper can measure it, and remove it if the warden dies.
"""

import contextlib
import os
import stat
from collections.abc import Iterator

from jailbind.fs import folders
from jailbind.kernel.libc import libc

TMP = b"/tmp"
# What follows the scratch folder's path in the names of those two folders.
NAMES, SEGMENTS = b".tmp", b".shm"
IPC_RMID = 0


def _entries(folder: bytes) -> list[bytes]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def names(listing: bytes) -> list[bytes]:
    return [TMP + b"/" + name for name in _entries(listing)]


def sizes(roots: list[bytes]) -> Iterator[int]:
    """`folders.sizes`, for a call's folders and its names in /tmp."""
    own = [path for root in roots for path in names(root + NAMES)]
    for path in own:
        with contextlib.suppress(OSError):
            yield folders.disk_bytes(os.lstat(path))
    yield from folders.sizes([*roots, *own])


def remove_names(listing: bytes) -> int:
    """Returns the bytes that they held."""
    total = 0
    for path in names(listing):
        try:
            if stat.S_ISDIR((status := os.lstat(path)).st_mode):
                total += folders.remove(path)
            else:
                os.unlink(path)
                total += folders.disk_bytes(status)
        except OSError:
            continue
    folders.remove(listing)
    return total


def remove_segments(listing: bytes) -> None:
    for number in _entries(listing):
        libc.shmctl(int(number), IPC_RMID, None)
    folders.remove(listing)


def remove(entry: bytes) -> None:
    """Remove one entry of a dead warden's from the keeper's folder, with whatever it notes."""
    if entry.endswith(NAMES):
        remove_names(entry)
    elif entry.endswith(SEGMENTS):
        remove_segments(entry)
    elif os.path.isdir(entry):
        folders.remove(entry)
    else:
        os.unlink(entry)
