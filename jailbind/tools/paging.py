"""Lines put to a model a page at a time, with the notes that say what is not on the page. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from jailbind.cuts import omitted

NOT_UTF8 = "each byte that is not UTF-8 is shown as \\xNN"


class Page(NamedTuple):
    text: str
    lines: int


def decoded(content: bytes) -> str:
    """No encoding is guessed. A model's provider may refuse a NUL."""
    return content.decode(errors="backslashreplace").replace("\0", "\\x00")


def is_utf8(content: bytes) -> bool:
    try:
        content.isascii() or content.decode()
    except UnicodeDecodeError:
        return False
    return True


def split(content: bytes) -> list[bytes]:
    """With their endings. As for git and sed, only a line feed ends a line."""
    *whole, rest = content.split(b"\n")
    return [line + b"\n" for line in whole] + [rest] * bool(rest)


def clipped(line: str, longest: int, start: int = 0) -> str:
    """At most `longest` characters from `start` on, with a notice for each part that is left out."""
    body = line.rstrip("\r\n")
    before, after = min(start, len(body)), len(body) - start - longest
    if not before and after <= 0:
        return line
    kept = body[start : start + longest]
    return f"{omitted(before) if before else ''}{kept}{omitted(after) if after > 0 else ''}{line[len(body) :]}"


def fill(lines: Iterable[str], room: int) -> Page:
    """As many whole lines as fit, and at least one. It takes no more of `lines` than it needs."""
    taken: list[str] = []
    for line in lines:
        room -= len(line) if line.isascii() else len(line.encode())
        if room < 0 and taken:
            break
        taken.append(line)
    return Page("".join(taken), len(taken))


def position(offset: int, shown: int, total: int) -> list[str]:
    """Which lines of how many a page holds, and how to go on. Nothing if it holds them all."""
    last = offset + shown - 1
    if offset > max(total, 1):
        return [f"offset {offset} is past the end: there {'is 1 line' if total == 1 else f'are {total} lines'}"]
    if shown == total:
        return []
    further = f"for the rest, call again with offset={last + 1}" if last < total else "that is the end"
    return [f"lines {offset} to {last} of {total} are shown; {further}"]
