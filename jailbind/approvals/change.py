"""A change to one file, worked out before anything is asked or written."""

import hashlib
import os
import stat
from dataclasses import dataclass

from jailbind.errors import Refusal
from jailbind.policy.binding import Bound

LARGEST_CHANGE = 128 << 20


@dataclass(frozen=True, kw_only=True)
class Change:
    # Resolved, and relative to the workspace.
    path: str
    # The digest of the content that it replaces; None if there must be no such file.
    before: str | None
    # None deletes the file.
    content: bytes | None
    # None keeps the file's mode.
    mode: int | None = None


def digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def read_file(path: str, dir_fd: int | None = None) -> bytes | None:
    """A regular file's content, or None if nothing has that name."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=dir_fd)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Refusal("path_not_allowed", f"the file cannot be read: {error.strerror}") from None
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise Refusal("path_not_allowed", "only regular files can be changed")
        if status.st_size > LARGEST_CHANGE:
            raise Refusal("invalid_arguments", f"the file is larger than {LARGEST_CHANGE >> 20} MiB")
        with open(fd, "rb", closefd=False) as file:
            return file.read()
    finally:
        os.close(fd)


def edited(text: bytes, old: bytes, new: bytes, name: str) -> bytes:
    """`text` with its one occurrence of `old` replaced. `name` is the argument that gave `old`."""
    if not old:
        raise Refusal("invalid_arguments", f"{name} is empty")
    if 0 < text.count(b"\n") == text.count(b"\r\n"):
        # Models write LF whatever they have read, and must not leave a CRLF file with mixed endings.
        old, new = (part.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for part in (old, new))
    if (at := text.find(old)) < 0:
        raise Refusal("invalid_arguments", f"{name} does not occur in the file")
    if text.find(old, at + 1) >= 0:
        raise Refusal("invalid_arguments", f"{name} occurs more than once; include more of the text around it")
    return text[:at] + new + text[at + len(old) :]


def requested(bound: Bound, root: str) -> Change:
    """What a call of a `writes` tool asks for."""
    writes, values = bound.tool.writes, bound.values
    assert writes
    path, content = values[writes.path], values[writes.content].encode()
    present = read_file(f"{root}/{path}")
    if writes.replace:
        if present is None:
            raise Refusal("invalid_arguments", f"{writes.path}: No such file or directory")
        content = edited(present, values[writes.replace].encode(), content, writes.replace)
    return Change(path=path, before=digest(present), content=content)
