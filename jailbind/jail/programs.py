"""Finding a program without letting the workspace choose it, and telling when a file has changed."""

import hashlib
import os
from collections.abc import Iterator

from jailbind.places import beneath

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
_MOST_LINKS = 40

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


def resolve_outside(path: str, workspace: str) -> str | None:
    """Where an absolute path leads, or None if the workspace's content could have a say in that.

    Link by link, because a chain can enter the workspace and leave it again.
    """
    real, steps, links = "", path.split("/")[::-1], 0
    while steps:
        step = steps.pop()
        if step == "..":
            real = real.rpartition("/")[0]
        elif step not in ("", "."):
            if beneath(entry := f"{real}/{step}", workspace) or links > _MOST_LINKS:
                return None
            try:
                target = os.readlink(entry)
            except OSError:
                real = entry
            else:
                real, links = "" if target.startswith("/") else real, links + 1
                steps += target.split("/")[::-1]
    return real or "/"


def on_path(names: tuple[str, ...], workspace: str) -> Iterator[str]:
    """Programs on the operator's PATH, in its order. The workspace's own folders are passed over."""
    for folder in os.environ.get("PATH", "").split(":"):
        if folder.startswith("/") and resolve_outside(folder, workspace):
            yield from filter(is_program, (os.path.join(folder, name) for name in names))
