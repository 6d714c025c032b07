"""Where output is cut for a model, and how a cut text is known when a model sends it back. No I/O."""

import re

# Claude Code shows a result of 47 KB whole, and only the first 2 KB of one of 64 KB.
PAGE_BYTES = 40_000

# For a tool that is not paged: both of its streams together.
_LARGEST_RESULT = 44_000
# A stream is longer than this only where the policy has raised `output_kb`, and so asked for more.
_USUAL_STREAM = 66 << 10

GAP = r"\[\.\.\. \d+ bytes omitted \.\.\.\]"
_NOTICE = r"\[\.\.\. \d+ (?:bytes|characters) omitted \.\.\.\]|\[jailbind: lines \d+ to \d+ of \d+"


def omitted(characters: int) -> str:
    """What stands in for the clipped part of a line."""
    return f"[... {characters} characters omitted ...]"


def _without_middle(content: bytes, room: int, size: int) -> bytes:
    head, tail = content[: room // 2], content[-(room // 2) :]
    # At the end of a line, unless that would lose much.
    head = head[: head.rfind(b"\n", -500) + 1 or None]
    tail = tail[tail.find(b"\n", 0, 500) + 1 :]
    return b"%s\n[... %d bytes omitted ...]\n%s" % (head.removesuffix(b"\n"), size - len(head) - len(tail), tail)


def fitted(streams: list[str], sizes: list[int]) -> list[str]:
    """A tool's two streams, cut in the middle to what clients show whole. A size is 0 unless it was cut before."""
    if sum(map(len, streams)) * 4 <= _LARGEST_RESULT:
        return streams
    first, second = contents = [stream.encode(errors="backslashreplace") for stream in streams]
    if max(map(len, contents)) > _USUAL_STREAM:
        return streams
    rooms = (_LARGEST_RESULT - min(len(other), _LARGEST_RESULT // 2) for other in (second, first))
    return [
        _without_middle(content, room, size or len(content)).decode(errors="ignore") if len(content) > room else stream
        for stream, content, room, size in zip(streams, contents, rooms, sizes, strict=True)
    ]


def holds_cut_notice(text: str) -> bool:
    """Whether the text holds one of the notices that jailbind puts where it has cut something."""
    return re.search(_NOTICE, text) is not None


def loss_by_writing(old: bytes, new: bytes) -> str | None:
    """Why putting `new` in place of `old` would destroy what a cut read never showed. None if it would not."""
    notice = _NOTICE.encode()
    # A file may be about these notices, and those that it has may stay.
    if set(re.findall(notice, new)) - set(re.findall(notice, old)):
        return "the content holds jailbind's notice that a read was cut, so the part that was not shown would be lost"
    if len(old) <= PAGE_BYTES:
        return None
    page = old[: old.rfind(b"\n", 0, PAGE_BYTES) + 1].splitlines()
    lines, whole = new.splitlines(), old.splitlines()
    if page and lines[-3:] != whole[-3:] and (len(lines) == len(page) or lines[-3:] == page[-3:]):
        return (
            f"the content stops where a read of this file is cut, at line {len(page)} of {len(whole)}, "
            "so the rest would be lost"
        )
    return None
