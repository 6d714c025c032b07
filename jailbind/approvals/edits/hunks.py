"""Applying a patch's hunks to one file's content. A hunk goes where its lines are, or nowhere. No I/O."""

import codecs
import itertools
import re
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


def _joined(lines: list[bytes], loosely: bool) -> bytes:
    return b"\n".join([b"", *(map(bytes.rstrip, lines) if loosely else lines), b""])


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


class _Finder:
    """Finds the places of one file's hunks, in the patch's order."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = [line.rstrip(b"\r\n") for line in lines]
        self._joined: dict[bool, bytes] = {}
        # Of the hunk before: where it ended, how far it was from where it claimed, and the line that it named.
        self._done, self._drift, self._anchored = 0, 0, -1

    def _holding(self, part: bytes, loosely: bool = False) -> Iterator[int]:
        """The line in which each occurrence starts. A line starts with the LF before it."""
        if loosely not in self._joined:
            self._joined[loosely] = _joined(self._lines, loosely)
        text, line, counted = self._joined[loosely], -1, 0
        for at in occurrences(text, part):
            line, counted = line + text.count(b"\n", counted, at + 1), at + 1
            yield line

    def _places(self, wanted: list[bytes], loosely: bool, first: int) -> list[int]:
        found = (line for line in self._holding(_joined(wanted, loosely), loosely) if line >= first)
        return list(itertools.islice(found, MOST_LINES_NAMED + 1))

    def _named(self, header: str) -> list[int]:
        """The lines that are this text, or else those that hold it as whole words, or else those that hold it."""
        wanted = header.encode()
        holding = list(dict.fromkeys(self._holding(wanted)))
        as_words = re.compile(rb"(?<!\w)%s(?!\w)" % re.escape(wanted)).search
        whole = [line for line in holding if self._lines[line].strip() == wanted]
        return whole or [line for line in holding if as_words(self._lines[line])] or holding

    def _past_anchors(self, anchors: list[str]) -> int:
        at = self._done
        for anchor in anchors:
            if not (named := self._named(anchor)):
                raise _Unplaced(f"the line that its header names, {anchor!r}, is not in the file")
            at = next((line for line in named if line >= at), named[-1])
        # Hunks in one function each name it, and follow one another.
        is_same, self._anchored = at == self._anchored, at if anchors else self._anchored
        return max(at, self._done) if is_same else at

    def _under(self, head: int, wanted: list[bytes]) -> list[int]:
        """The places that overlap the block which this line starts."""
        lines, depth = self._lines, _indent(self._lines[head])
        outer = (n for n in range(head + 1, len(lines)) if _indent(lines[n]) <= depth)
        end = next((n for n in outer if lines[n].strip()[:1].isalpha()), len(lines))
        return [at for at in self._places(wanted, True, head + 1 - len(wanted)) if at < end]

    def place(self, hunk: Hunk, wanted: list[bytes]) -> int:
        at = self._find(hunk, wanted) if wanted else self._gap(hunk)
        self._done, self._drift = at + len(wanted), self._drift if hunk.start is None else at - hunk.start
        return at

    def _gap(self, hunk: Hunk) -> int:
        """Where lines go that come with no context."""
        if not (total := len(self._lines)):
            return 0
        if hunk.start is None:
            named = self._named(hunk.hint) if hunk.hint else []
            after = self._past_anchors(hunk.anchors) if hunk.anchors else named[0] if len(named) == 1 else total
            return total if hunk.at_end else min(after + 1, total)
        if hunk.start + self._drift > total:
            raise _Unplaced(f"it has no context, and the file has only {total} lines")
        return max(hunk.start + self._drift, 0)

    def _find(self, hunk: Hunk, wanted: list[bytes]) -> int:
        size, first = len(wanted), self._past_anchors(hunk.anchors)
        claimed = [] if hunk.start is None else [hunk.start + self._drift, hunk.start]
        tried = [len(self._lines) - size] * hunk.at_end + claimed
        fitting = [at for at in tried if at >= 0 and self._lines[at : at + size] == wanted]
        named = self._named(hunk.hint) if hunk.hint else []
        # A number can fit by chance. It has, if the function that the header names only starts further down.
        is_doubtful = not fitting or (named and named[0] >= fitting[0] + size)
        if is_doubtful and len(named) == 1 and len(inside := self._under(named[0], wanted)) == 1:
            return inside[0]
        if fitting:
            return fitting[0]
        for start, loosely in itertools.product(dict.fromkeys([first, first if hunk.anchors else 0]), (False, True)):
            places = self._places(wanted, loosely, start)
            if len(places) == 1 or (places and hunk.anchors):
                return places[0]
            if places:
                lines = name_lines(at + 1 for at in places)
                raise _Unplaced(f"its lines occur more than once, at {lines}; add context")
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
    finder, placed = _Finder(lines), []
    for number, (hunk, marked) in enumerate(zip(hunks, bodies, strict=True), 1):
        name = f"{path}: hunk {number} of {len(hunks)} ({hunk.header[:80]})"
        wanted = [text.rstrip(b"\r") for sign, text in marked if sign in " -"]
        # The signs of the lines that are said to have no newline.
        bare = {before[0] for before, (sign, _) in itertools.pairwise(marked) if sign == "\\"}
        hunk.at_end |= bool(bare)
        try:
            at = finder.place(hunk, wanted)
        except _Unplaced as cause:
            raise refuse(f"{name} does not apply: {cause}") from None
        done = at + len(wanted)
        if bare and done == len(lines):
            ends_bare = "+" in bare or (" " in bare and ends_bare)
        placed.append((at, number, done, name, marked))
    result, done = [], 0
    for at, _, end, name, marked in sorted(placed):
        # Neighbouring hunks may share their context.
        while at < done and marked and marked[0][0] == " ":
            at, marked = at + 1, marked[1:]
        if at < done:
            raise refuse(f"{name} overlaps another hunk")
        result += [*lines[done:at], *_rewritten(marked, lines, at)]
        done = end
    text = b"".join([mark, *result, *lines[done:]])
    return text.removesuffix(b"\r\n" if text.endswith(b"\r\n") else b"\n") if ends_bare else text
