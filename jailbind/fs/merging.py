"""A three-way merge of lines, on difflib. No I/O."""

from jailbind.fs.diffs import Matcher, split_lines

# The range of the base's lines that is replaced, and what replaces it.
_Edit = tuple[int, int, tuple[bytes, ...]]


class Conflict(Exception):
    def __init__(self, line: int) -> None:
        super().__init__(f"both changed it near line {line}")


def _edits(base: list[bytes], changed: bytes) -> set[_Edit]:
    lines = split_lines(changed)
    operations = Matcher(None, base, lines).get_opcodes()
    return {(start, end, tuple(lines[first:last])) for kind, start, end, first, last in operations if kind != "equal"}


def _reach(base: list[bytes], edit: _Edit) -> tuple[int, int]:
    """Among repeated lines, an insertion or a deletion could as well have been made further up or down."""
    start, end, lines = edit
    if start != end and lines:
        return start, end
    moving, up, down = lines or base[start:end], 0, 0
    while up < start and base[start - up - 1] == moving[(-up - 1) % len(moving)]:
        up += 1
    while end + down < len(base) and base[end + down] == moving[down % len(moving)]:
        down += 1
    return start - up, end + down


def merged(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Raises Conflict where the two changed the same or neighbouring lines in different ways, as git does."""
    if base in (ours, theirs) or ours == theirs:
        return theirs if ours == base else ours
    lines = split_lines(base)
    our_edits, their_edits = _edits(lines, ours), _edits(lines, theirs)
    furthest = {True: -1, False: -1}
    for (start, end), is_ours in sorted((_reach(lines, edit), edit in our_edits) for edit in our_edits ^ their_edits):
        if start <= furthest[not is_ours]:
            raise Conflict(start + 1)
        furthest[is_ours] = max(furthest[is_ours], end)
    return _with(lines, our_edits | their_edits)


def combined(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    """Both sets of changes, each at its own place, however close. Raises Conflict where they overlap."""
    lines = split_lines(base)
    return _with(lines, _edits(lines, ours) | _edits(lines, theirs))


def _with(lines: list[bytes], edits: set[_Edit]) -> bytes:
    result: list[bytes] = []
    done = 0
    for start, end, replacement in sorted(edits):
        if start < done:
            raise Conflict(start + 1)
        result += [*lines[done:start], *replacement]
        done = end
    return b"".join([*result, *lines[done:]])
