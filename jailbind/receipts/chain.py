"""How lines are linked, and where the chain in an existing file ends."""

import os
import re
from collections.abc import Iterator
from hashlib import sha256

VERSION = 1
GENESIS = "0" * 64
# Bounds what a reader holds at once, so the writer must respect it too.
MAX_LINE = 32 << 20

_OPENING = b'{"v":%d,"seq":' % VERSION
_PREV = b',"prev":"'
_HEADER = re.escape(_OPENING) + b"([0-9]{1,18})" + _PREV
_MAX_FRAGMENTS = 1000


class NotALog(Exception):
    """The file holds something that a receipt must not be appended to."""


def link(line: bytes) -> str:
    """What the next line's `prev` holds. `line` has no newline."""
    return sha256(line).hexdigest()


def begins_like_a_receipt(line: bytes) -> bool:
    """True of a whole line, and of whatever an interrupted write leaves of one."""
    if not line.startswith(_OPENING):
        return bool(line) and _OPENING.startswith(line)
    return _PREV.startswith(line[len(_OPENING) :].lstrip(b"0123456789")[: len(_PREV)])


def _lines_backwards(fd: int, end: int) -> Iterator[bytes]:
    held = b""
    while end:
        if len(held) > MAX_LINE:
            raise NotALog("its last line is too long to be a receipt")
        start = max(0, end - max(4096, len(held)))
        held, *whole = (os.pread(fd, end - start, start) + held).split(b"\n")
        yield from reversed(whole)
        end = start
    yield held


def find_end(fd: int, size: int) -> tuple[int, bytes]:
    """The number of the last line, and that line with its newline if it has one. Reads only both ends."""
    if size == 0:
        return 0, b""
    if not begins_like_a_receipt(os.pread(fd, 64, 0).partition(b"\n")[0]):
        raise NotALog(f"it does not begin with a version {VERSION} receipt")
    newline = b"\n" if os.pread(fd, 1, size - 1) == b"\n" else b""
    last = b""
    fragments: list[bool] = []
    for line in _lines_backwards(fd, size - len(newline)):
        if line.endswith(b"\r"):
            raise NotALog("it was re-saved with CRLF line endings")
        last = last or line + newline
        if header := re.match(_HEADER, line):
            return int(header[1]) + len(fragments), last
        # A fragment keeps its place in the chain, so that `verify` names it and can go on past it.
        fragments.append(begins_like_a_receipt(line))
        if len(fragments) > _MAX_FRAGMENTS:
            raise NotALog("it does not end with receipts")
    # The opening brace of an indented JSON file also looks like the start of a receipt.
    if not all(fragments):
        raise NotALog("it holds no receipts")
    return len(fragments), last
