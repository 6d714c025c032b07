"""What a person is shown of a pin. Every line is escaped here, so no interface can forget to."""

import difflib
import hashlib
import json
import os
import shlex
import stat
import time
from collections.abc import Iterator
from difflib import Match

from jailbind.approvals.change import Change, digest, read_file
from jailbind.approvals.pin import Pin
from jailbind.text import printable

Line = tuple[str, str | None]

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
# difflib takes cubic time on repeated lines. After this long, the changed stretch is shown whole.
_SECONDS_TO_COMPARE = 0.5


class _Matcher(difflib.SequenceMatcher[str]):
    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__(None, old, new)
        self._deadline = time.monotonic() + _SECONDS_TO_COMPARE

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        if time.monotonic() > self._deadline or (ahi or 0) - alo > 20_000:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def present_digest(path: str) -> str | None:
    """None where there is no regular file."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return None
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def is_stale(pin: Pin) -> bool:
    expected = {**pin.files, **{change.path: change.before for change in pin.changes}}
    return any(present_digest(f"{pin.workspace}/{path}") != sha256 for path, sha256 in expected.items())


def _lines(content: bytes | None) -> list[str]:
    # Only LF ends a line. Any other separator is shown, escaped, within one.
    *whole, last = (content or b"").decode(errors="surrogateescape").split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def _shared(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    same = _shared(old, new)
    tail = _shared(old[same:][::-1], new[same:][::-1])
    skipped, cut = max(same - 3, 0), max(tail - 3, 0)
    old, new = old[skipped : len(old) - cut], new[skipped : len(new) - cut]
    for group in _Matcher(old, new).get_grouped_opcodes():
        yield f"@@ line {skipped + group[0][3] + 1} @@\n"
        for kind, old_from, old_to, new_from, new_to in group:
            yield from ((" " if kind == "equal" else "-") + line for line in old[old_from:old_to])
            yield from ("+" + line for line in new[new_from:new_to] if kind != "equal")


def _diff(change: Change, workspace: str) -> Iterator[Line]:
    verb = "delete" if change.content is None else "modify" if change.before else "create"
    yield f"{verb} {change.path}" + ("" if change.mode is None else f" (mode {change.mode:o})"), "bold"
    old = read_file(f"{workspace}/{change.path}")
    if digest(old) != change.before:
        yield "The file has changed since; this pin can no longer be used.", "yellow"
        return
    if b"\0" in (old or b""):
        yield f"-(binary, {len(old or b'')} bytes)", "red"
        old = None
    # New content is shown even where it looks binary: one NUL must not hide a script from the person.
    for line in _hunks(_lines(old), _lines(change.content)):
        yield line.removesuffix("\n"), _STYLES.get(line[0])
        if not line.endswith("\n"):
            yield "\\ No newline at end of file", "dim"


def _describe(pin: Pin) -> Iterator[Line]:
    yield f"pin {pin.id}: {pin.intent} (id {pin.tool_id}) in {pin.workspace}", "bold"
    for change in pin.changes:
        yield from _diff(change, pin.workspace)
    if pin.kind == "call":
        yield f"runs: {shlex.join(pin.argv)}", "cyan"
        yield from (
            (f"with: {name} = {json.dumps(value, ensure_ascii=False)}", None) for name, value in pin.args.items()
        )
        yield from ((f"stdin: {line}", None) for line in (pin.stdin.split("\n") if pin.stdin else ()))
        yield from ((line, "yellow") for line in pin.reach)


def preview(pin: Pin) -> list[Line]:
    """Lines of plain text, each with the name of a style."""
    return [(printable(text, keep="\t"), style) for text, style in _describe(pin)]
