"""The built-in tool `read`."""

import os
from collections.abc import Iterator
from dataclasses import replace

from jailbind.cuts import PAGE_BYTES
from jailbind.errors import Refusal
from jailbind.result import Result
from jailbind.tools import paging
from jailbind.tools.call import Answer, Call

# Of a larger file, only the lines that were asked for leave the jail.
_LARGEST_WHOLE = 4 << 20
# git looks this far for a NUL.
SAMPLE_BYTES = 8000
# A file is read to be edited, so only a line that no person wrote is clipped.
_LONGEST_LINE = 5000
_MARKS = {b"\xff\xfe\0\0": "UTF-32", b"\0\0\xfe\xff": "UTF-32", b"\xff\xfe": "UTF-16", b"\xfe\xff": "UTF-16"}


def marked_encoding(start: bytes) -> str | None:
    """The encoding, other than UTF-8, that a file declares by its byte order mark."""
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)


def _why_not_text(start: bytes) -> str | None:
    if encoding := marked_encoding(start):
        return f"the file is {encoding} by its byte order mark, and only UTF-8 text can be read"
    if b"\0" in start:
        return "the file holds NUL bytes, so it is binary or in an encoding such as UTF-16; only UTF-8 text can be read"
    if len(start) > 200 and not start.isascii() and len(start.decode(errors="ignore").encode()) < len(start) * 0.7:
        return "much of the file is not UTF-8, so it is binary or in another encoding; only UTF-8 text can be read"
    return None


def _window(call: Call, word: str, offset: int, most: int) -> tuple[list[bytes], int]:
    """These lines of a large file, and the number of all its lines."""
    ran = call.run(["sed", "-n", "-e", f"{offset},{offset + most - 1}p", "-e", "$=", "--", word])
    *lines, count = paging.split(ran.output) or [b"0"]
    # Where the output was cut, what came before the cut is more than a page.
    return ([*lines, count], int(ran.ending.split()[-1])) if ran.ending else (lines, int(count))


def _shown(lines: list[bytes], offset: int, column: int, numbered: bool, clips: list[int]) -> Iterator[str]:
    fits = sum(map(len, lines)) <= PAGE_BYTES
    for number, line in enumerate(lines, offset):
        text = paging.decoded(line)
        is_short = fits and len(text) <= PAGE_BYTES
        longest, start = PAGE_BYTES if is_short else _LONGEST_LINE, column - 1 if number == offset else 0
        if len(text.rstrip("\r\n")) > start + longest:
            clips.append(number)
        yield (f"{number:6}\t" if numbered else "") + paging.clipped(text, longest, start)


def answer(call: Call) -> Answer | Result:
    values, word = call.values, str(call.bound.spec.argv[-1])
    offset, limit, column = values["offset"], values.get("limit"), values.get("column", 1)
    if call.on_output and not values.keys() & {"line_numbers", "column"}:
        window = ["-e", f"{offset},$!d", *(["-e", f"{offset + limit - 1}q"] if limit else [])]
        result = call.stream(["sed", *window, "--", word] if limit or offset > 1 else ["cat", "--", word])
        is_past = result.ok and offset > 1 and not result.receipt["stdout"]["bytes"]
        return replace(result, notes=(f"offset {offset} is past the end",)) if is_past else result
    # No line is shorter than its ending.
    most = min(limit or PAGE_BYTES, PAGE_BYTES)
    path = call.bound.spec.grants[0].path
    is_large = os.path.isfile(path) and os.path.getsize(path) > _LARGEST_WHOLE
    ran = call.run(["head", "-c", str(SAMPLE_BYTES), "--", word]) if is_large else call.cat(word)
    content = ran.output
    if problem := _why_not_text(content[:SAMPLE_BYTES]):
        raise Refusal("invalid_arguments", problem)
    if is_large or ran.ending:
        lines, total = _window(call, word, offset, most)
        content = b"".join(lines)
    elif values.keys() == {"path", "offset"} and offset == 1 and 0 < len(content) <= PAGE_BYTES and _is_plain(content):
        return Answer(content.decode())
    else:
        whole = paging.split(content)
        lines, total = whole[offset - 1 : offset - 1 + most], len(whole)
    clips: list[int] = []
    page = paging.fill(_shown(lines, offset, column, values.get("line_numbers", False), clips), PAGE_BYTES)
    call.notes += paging.position(offset, page.lines, total) if total else ["the file is empty"]
    if clips and (first := clips[0]) < offset + page.lines:
        onward = _LONGEST_LINE + (column if first == offset else 1)
        call.notes.append(f"long lines are clipped; for more of line {first}, give offset={first} and column={onward}")
    if not paging.is_utf8(content):
        call.notes.append(f"the file is not UTF-8: {paging.NOT_UTF8}, so do not write this text back")
    elif "\\x00" in page.text and b"\0" in content:
        call.notes.append("the file holds NUL bytes, which are shown as \\x00")
    return Answer(page.text)


def _is_plain(content: bytes) -> bool:
    return b"\0" not in content and paging.is_utf8(content)
