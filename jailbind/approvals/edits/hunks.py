"""Applying a patch's hunks to one file's content. A hunk goes where its lines are, or nowhere. No I/O."""

import codecs
import itertools
from collections.abc import Iterator, Sequence

from jailbind.approvals.edits.encoding import check_part, refuse
from jailbind.approvals.edits.patch import Hunk
from jailbind.approvals.edits.replacing import MOST_LINES_NAMED, name_lines, near_miss, occurrences
from jailbind.fs.diffs import split_lines

# A sign, and the line without its LF.
_Marked = tuple[str, bytes]


class _Unplaced(Exception):
    pass


def _marked(hunk: Hunk, is_new_file: bool) -> list[_Marked]:
    marked = []
    for line in hunk.lines:
        if line[:1] in ("+", "-", " ", "\\"):
            marked.append((line[0], line[1:].encode()))
        else:
            # Models leave the sign off an empty line, and sometimes off context, which then still has to match.
            marked.append(("+" if is_new_file and not line else " ", line.encode()))
    return marked


class _Finder:
    def __init__(self, lines: list[bytes]) -> None:
        self._lines = [line.rstrip(b"\r\n") for line in lines]
        self._joined: dict[bool, bytes] = {}

    def _places(self, wanted: list[bytes], first: int, loosely: bool) -> Iterator[int]:
        def joined(lines: list[bytes]) -> bytes:
            return b"\n".join([b"", *(map(bytes.rstrip, lines) if loosely else lines), b""])

        if loosely not in self._joined:
            self._joined[loosely] = joined(self._lines)
        text, line, counted = self._joined[loosely], 0, 0
        for at in occurrences(text, joined(wanted)):
            line, counted = line + text.count(b"\n", counted, at), at
            if line >= first:
                yield line

    def _past_anchors(self, anchors: list[str], at: int) -> int:
        for anchor in anchors:
            wanted, rest = anchor.encode(), range(at, len(self._lines))
            whole = (n for n in rest if self._lines[n].strip() == wanted)
            partly = (n for n in rest if wanted in self._lines[n])
            # Hunks in one function each name it, so it may lie behind the last hunk.
            behind = (at for line in self._lines[:at] if wanted in line)
            if (found := next(itertools.chain(whole, partly, behind), None)) is None:
                raise _Unplaced(f"the line that its header names, {anchor!r}, is not in the file")
            at = found
        return at

    def place(self, hunk: Hunk, wanted: list[bytes], done: int, drift: int) -> int:
        """`done` is where the hunk before it ended, and `drift` how far that one was from where it claimed."""
        total, first = len(self._lines), self._past_anchors(hunk.anchors, done)
        claimed = [] if hunk.start is None else [hunk.start + drift, hunk.start]
        if not (wanted or total):
            return 0
        if not wanted:
            if claimed and claimed[0] > total:
                raise _Unplaced(f"it has no context, and the file has only {total} lines")
            return max(claimed[0], 0) if claimed else first + 1 if hunk.anchors and not hunk.at_end else total
        for at in [total - len(wanted)] * hunk.at_end + claimed:
            if at >= 0 and self._lines[at : at + len(wanted)] == wanted:
                return at
        for start, loosely in itertools.product(dict.fromkeys([first, first if hunk.anchors else 0]), (False, True)):
            places = list(itertools.islice(self._places(wanted, start, loosely), MOST_LINES_NAMED + 1))
            if len(places) == 1 or (places and hunk.anchors):
                return places[0]
            if places:
                raise _Unplaced(
                    f"its lines occur more than once, at {name_lines(at + 1 for at in places)}; add context"
                )
        known = {line.rstrip() for line in self._lines}
        stray = next((line for line in wanted if line.rstrip() not in known), None)
        cause = "its lines are not in the file in this order"
        if stray is not None:
            cause = f"the file has no line {stray.decode()[:200]!r}"
        raise _Unplaced(cause + near_miss(b"\n".join(self._lines), b"\n".join(wanted)))


def _rewritten(marked: list[_Marked], lines: list[bytes], at: int) -> Iterator[bytes]:
    """A patch that has no CR of its own gets the endings of the lines around it."""
    is_literal = any(text.endswith(b"\r") for _, text in marked)
    for sign, text in marked:
        if sign == " ":
            yield lines[at]
        elif sign == "+":
            near = lines[min(at, len(lines) - 1)] if lines else b""
            yield text + (b"\r\n" if near.endswith(b"\r\n") and not is_literal else b"\n")
        at += sign in " -"


def applied(path: str, content: bytes, hunks: Sequence[Hunk]) -> bytes:
    bodies = [_marked(hunk, not content) for hunk in hunks]
    check_part(path, content, *(text for marked in bodies for _, text in marked))
    # A model does not see the byte order mark, so it stays, unless the patch has it too.
    names_mark = any(text.startswith(codecs.BOM_UTF8) for marked in bodies for _, text in marked)
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) and not names_mark else b""
    lines = split_lines(content[len(mark) :])
    if ends_bare := bool(lines) and not lines[-1].endswith(b"\n"):
        lines[-1] += b"\r\n" if lines[-2:][0].endswith(b"\r\n") else b"\n"
    finder, placed, done, drift = _Finder(lines), [], 0, 0
    for number, (hunk, marked) in enumerate(zip(hunks, bodies, strict=True), 1):
        name = f"{path}: hunk {number} of {len(hunks)} ({hunk.header[:80]})"
        wanted = [text.rstrip(b"\r") for sign, text in marked if sign in " -"]
        # The signs of the lines that are said to have no newline.
        bare = {before[0] for before, (sign, _) in itertools.pairwise(marked) if sign == "\\"}
        hunk.at_end |= bool(bare)
        try:
            at = finder.place(hunk, wanted, done, drift)
        except _Unplaced as cause:
            raise refuse(f"{name} does not apply: {cause}. Nothing was changed") from None
        done, drift = at + len(wanted), drift if hunk.start is None else at - hunk.start
        if bare and done == len(lines):
            ends_bare = "+" in bare or (" " in bare and ends_bare)
        placed.append((at, number, done, name, marked))
    result, done = [], 0
    for at, _, end, name, marked in sorted(placed):
        # Neighbouring hunks may share their context.
        while at < done and marked and marked[0][0] == " ":
            at, marked = at + 1, marked[1:]
        if at < done:
            raise refuse(f"{name} overlaps another hunk. Nothing was changed")
        result += [*lines[done:at], *_rewritten(marked, lines, at)]
        done = end
    text = b"".join([mark, *result, *lines[done:]])
    return text.removesuffix(b"\r\n" if text.endswith(b"\r\n") else b"\n") if ends_bare else text
