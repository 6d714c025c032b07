"""A change to one file, worked out before anything is asked or written."""

from jailbind.errors import Refusal
from jailbind.fs.change import LARGEST_CHANGE, Change, digest, read_file
from jailbind.policy.binding import Bound

__all__ = ["LARGEST_CHANGE", "Change", "digest", "read_file"]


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
