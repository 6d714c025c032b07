"""Which lines differ between two versions of a file. No I/O."""

import difflib
import io
import time
from collections.abc import Iterator, Sequence
from typing import Any

CONTEXT = 3
# difflib takes cubic time on repeated lines. After this long, the stretch that is left counts as changed whole.
_SECONDS_TO_COMPARE = 0.5

# "equal", "replace", "delete" or "insert"; then the range of old lines, and of new ones.
Operation = tuple[str, int, int, int, int]


def split_lines(content: bytes | None) -> list[bytes]:
    """Only LF ends a line, and each line keeps its ending."""
    return io.BytesIO(content or b"").readlines()


def shared_start(one: Sequence[Any], other: Sequence[Any]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))


class Matcher(difflib.SequenceMatcher[Any]):
    """Takes time in proportion to the input, at the price of a longer diff where that is very repetitive."""

    def __init__(self, isjunk: None, a: Sequence[Any], b: Sequence[Any]) -> None:
        super().__init__(isjunk, a, b)
        self._old, self._new = a, b
        self._deadline = time.monotonic() + _SECONDS_TO_COMPARE + (len(a) + len(b)) / 100_000

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        old, new = self._old[alo:ahi], self._new[blo:bhi]
        if head := shared_start(old, new):
            return difflib.Match(alo, blo, head)
        if tail := shared_start(old[::-1], new[::-1]):
            return difflib.Match(alo + len(old) - tail, blo + len(new) - tail, tail)
        if time.monotonic() > self._deadline:
            return difflib.Match(alo, blo, 0)
        # One search cannot be interrupted, so in a long stretch it looks only at the start.
        return super().find_longest_match(alo, alo + min(len(old), 5_000), blo, bhi)


def hunks(old: list[bytes], new: list[bytes]) -> Iterator[list[Operation]]:
    same = shared_start(old, new)
    tail = shared_start(old[same:][::-1], new[same:][::-1])
    skipped, cut = max(same - CONTEXT, 0), max(tail - CONTEXT, 0)
    matcher = Matcher(None, old[skipped : len(old) - cut], new[skipped : len(new) - cut])
    for group in matcher.get_grouped_opcodes(CONTEXT):
        yield [(kind, a + skipped, b + skipped, c + skipped, d + skipped) for kind, a, b, c, d in group]
