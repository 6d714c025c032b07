"""Replacing text in a file's content. No I/O."""

import itertools
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from jailbind.approvals.edits.encoding import check_part, not_utf8, refuse
from jailbind.fs.diffs import shared_start

MOST_LINES_NAMED = 20


def _with_lf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n")


def occurrences(text: bytes, part: bytes, stride: int = 1, start: int = 0) -> Iterator[int]:
    at = text.find(part, start)
    while at >= 0:
        yield at
        at = text.find(part, at + stride)


def name_lines(numbers: Iterable[int]) -> str:
    named = list(itertools.islice(numbers, MOST_LINES_NAMED + 1))
    shown = [str(number) for number in dict.fromkeys(named[:MOST_LINES_NAMED])]
    return f"line{'s' * (len(shown) > 1)} {', '.join(shown)}{' and more' * (len(named) > MOST_LINES_NAMED)}"


def near_miss(text: bytes, part: bytes) -> str:
    """A clause that says where the text is but for its blanks or its Unicode composition, or an empty one."""

    def bare(raw: bytes) -> str:
        return re.sub(r"[^\S\n]+", "", unicodedata.normalize("NFKC", raw.decode(errors="replace")))

    loose, wanted = bare(text), bare(part).strip("\n")
    if not wanted or (at := loose.find(wanted)) < 0:
        return ""
    line = loose.count("\n", 0, at) + 1
    return f"; the text at line {line} differs from it only in spaces, tabs or Unicode composition"


def _spliced(text: bytes, places: list[int], old: bytes, new: bytes) -> bytes:
    """`places`, `old` and `new` are in terms of LF. New lines end as their neighbours do, and the rest as they did."""
    plain = _with_lf(text)
    # Where in the LF text a CR was taken out.
    returns = [at - count for count, at in enumerate(occurrences(text, b"\r\n"))]
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    middle = new[head : len(new) - tail]
    pieces, done, line_end = [], 0, -1
    for at in places:
        start, end = at + head, at + len(old) - tail
        if line_end < start and (line_end := plain.find(b"\n", start)) < 0:
            line_end = len(plain)
        neighbour = line_end if line_end < len(plain) else plain.rfind(b"\n")
        is_crlf = bisect_left(returns, neighbour + 1) > bisect_left(returns, neighbour)
        pieces.append(text[done : start + bisect_left(returns, start)])
        pieces.append(middle.replace(b"\n", b"\r\n") if is_crlf else middle)
        done = end + bisect_left(returns, end)
    return b"".join([*pieces, text[done:]])


def replaced(
    path: str, text: bytes, old: bytes, new: bytes, name: str, every: bool | None, most: int
) -> tuple[bytes, int]:
    """The new content, and how many places changed.

    `name` is the argument that gave `old`. `every` is None for a tool that cannot replace more than one.
    """
    if not old:
        raise refuse(f"{name} is empty")
    if old == new:
        raise refuse(f"{name} and its replacement are the same, so nothing would change")
    check_part(path, text, old, new)
    # Models write LF whatever they have read. Endings are taken literally only where they are what is being changed.
    literal = old in text and (b"\r\n" not in text or _with_lf(old) == _with_lf(new) or old.endswith(b"\r"))
    searched, old, new = (text, old, new) if literal else (_with_lf(text), _with_lf(old), _with_lf(new))
    if (count := searched.count(old)) == 0:
        raise refuse(f"{name} does not occur in the file{near_miss(searched, old)}")
    if not every and searched.find(old, searched.find(old) + 1) >= 0:
        lines = name_lines(searched.count(b"\n", 0, at) + 1 for at in occurrences(searched, old))
        other = "" if every is None else ", or replace them all"
        raise refuse(f"{name} occurs more than once, at {lines}; include more of the text around it{other}")
    if len(text) + count * (len(new) - len(old)) > most:
        raise refuse(f"the file would be larger than {most >> 20} MiB")
    # In Shift JIS, GBK and Big5, the second byte of a character can be an ASCII one.
    if (cause := not_utf8(text)) and any(at and searched[at - 1] > 127 for at in occurrences(searched, old, len(old))):
        raise refuse(f"{path} {cause}, and {name} may start in the middle of a character; start it elsewhere")
    if literal:
        return text.replace(old, new), count
    return _spliced(text, list(occurrences(searched, old, len(old))), old, new), count
