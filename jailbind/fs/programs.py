"""Finding a program without letting the workspace choose it, and telling when a file has changed."""

import hashlib
import os
from collections.abc import Iterator

from jailbind.fs.paths import MOST_LINKS, beneath, follow

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")

Stamp = tuple[int, int, int] | None
_digests: dict[tuple[str, Stamp], str | None] = {}


def stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def digest(path: str) -> str | None:
    key = path, stamp(path)
    if key not in _digests:
        try:
            with open(path, "rb") as file:
                _digests[key] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            _digests[key] = None
    return _digests[key]


def is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def is_of_the_system(name: str) -> bool:
    """Whether a bare name is that of a program in the system's folders."""
    return "/" not in name and any(is_program(f"{folder}/{name}") for folder in SYSTEM_PATH)


def resolve_outside(path: str, workspace: str) -> str | None:
    """Where an absolute path leads, or None if the workspace's content could have a say in that.

    Link by link, because a chain can enter the workspace and leave it again.
    """
    way = follow(path, stop_in=workspace)
    return None if len(way.links) > MOST_LINKS or beneath(way.end, workspace) else way.end


def on_path(names: tuple[str, ...], workspace: str) -> Iterator[str]:
    """Programs on the operator's PATH, in its order. The workspace's own folders are passed over."""
    for folder in os.environ.get("PATH", "").split(":"):
        if folder.startswith("/") and resolve_outside(folder, workspace):
            yield from filter(is_program, (os.path.join(folder, name) for name in names))
