"""Where output is cut for a model, and how a cut text is known when a model sends it back. No I/O."""

import re

# Claude Code shows a result of 47 KB whole, and only the first 2 KB of one of 64 KB.
PAGE_BYTES = 40_000

_NOTICE = r"\[\.\.\. \d+ (?:bytes|characters) omitted \.\.\.\]|\[jailbind: lines \d+ to \d+ of \d+"


def omitted(characters: int) -> str:
    """What stands in for the clipped part of a line."""
    return f"[... {characters} characters omitted ...]"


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
