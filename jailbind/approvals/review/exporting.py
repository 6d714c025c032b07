"""Changes as a patch that `git apply` takes. No I/O."""

import base64
import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jailbind.fs import diffs
from jailbind.fs.change import LINK, Change, State, is_file

_LINK_MODE = 0o120000


class Version(NamedTuple):
    """One side of a file's change. A link's content is its target."""

    path: str
    content: bytes
    # As git has it: 0o100644, 0o100755 or 0o120000.
    mode: int

    @classmethod
    def of_file(cls, path: str, content: bytes | None, mode: int | None) -> "Version":
        return cls(path, content or b"", 0o100755 if (mode or 0) & 0o100 else 0o100644)

    @classmethod
    def of_link(cls, path: str, state: State) -> "Version | None":
        return cls(path, os.fsencode(state[len(LINK) :]), _LINK_MODE) if state and state.startswith(LINK) else None


_Pair = tuple[Version | None, Version | None]


def pairs(changes: Sequence[Change], olds: Mapping[str, Version | None]) -> Iterator[_Pair]:
    """The two sides of each section. `olds` has what is at each path now."""
    removed = {change.path for change in changes if change.removes}
    renamed = {c.source: c.path for c in changes if c.source in removed and not c.before}
    for change in (change for change in changes if change.path not in renamed):
        old, origin = olds[change.path], olds.get(change.source or change.path)
        if not is_file(change.after):
            yield old, None
            continue
        content = origin.content if origin and change.content is None else change.content
        new = Version.of_file(change.path, content, change.mode or (origin.mode if origin else 0))
        if old and old.mode == _LINK_MODE:
            yield from ((old, None), (None, new))
        else:
            yield origin if renamed.get(change.source or "") == change.path else old, new


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    if all(32 < byte < 127 and byte not in b'"\\' for byte in name):
        return name
    plain = (bytes([byte]) if 32 <= byte < 127 and byte not in b'"\\' else b"\\%03o" % byte for byte in name)
    return b'"%s"' % b"".join(plain)


def _blob_id(version: Version | None, algorithm: str) -> bytes:
    content = version.content if version else b""
    found = hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
    return found.encode() if version else b"0" * len(found)


def _binary(content: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(content)
    packed = zlib.compress(content)
    for at in range(0, len(packed), 52):
        size = len(part := packed[at : at + 52])
        yield b"%c%s\n" % (64 + size if size <= 26 else 70 + size, base64.b85encode(part, pad=True))
    yield b"\n"


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for hunk in diffs.hunks(old, new):
        yield b"@@ -%s +%s @@\n" % (_range(hunk[0][1], hunk[-1][2]), _range(hunk[0][3], hunk[-1][4]))
        for kind, old_from, old_to, new_from, new_to in hunk:
            lines = [(b" " if kind == "equal" else b"-") + line for line in old[old_from:old_to]]
            lines += [b"+" + line for line in new[new_from:new_to] if kind != "equal"]
            yield from (line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _section(old: Version | None, new: Version | None, folder: str, algorithm: str) -> Iterator[bytes]:
    first, last = old or new, new or old
    assert first and last
    names = _quoted(f"a/{folder}{first.path}"), _quoted(f"b/{folder}{last.path}")
    yield b"diff --git %s %s\n" % names
    if not (old and new):
        yield b"%s file mode %o\n" % (b"new" if new else b"deleted", first.mode)
    elif old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    if first.path != last.path:
        yield b"rename from %s\nrename to %s\n" % (_quoted(folder + first.path), _quoted(folder + last.path))
    before, after = old.content if old else b"", new.content if new else b""
    if old and new and before == after:
        return
    yield b"index %s..%s\n" % (_blob_id(old, algorithm), _blob_id(new, algorithm))
    if b"\0" in before or b"\0" in after:
        yield from (b"GIT binary patch\n", *_binary(after), *_binary(before))
    elif before != after:
        yield b"--- %s\n+++ %s\n" % (names[0] if old else b"/dev/null", names[1] if new else b"/dev/null")
        yield from _hunks(diffs.split_lines(before), diffs.split_lines(after))


def patch_of(sides: Iterable[_Pair], folder: str, algorithm: str) -> bytes:
    """`folder` goes before each path, and `algorithm` is the hash of git's object ids."""
    return b"".join(line for old, new in sides if old != new for line in _section(old, new, folder, algorithm))
