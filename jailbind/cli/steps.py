"""Reading a plan: JSON Lines, or one JSON array, of {"intent", "args"}."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, NamedTuple, NoReturn

from jailbind.cli.render import shorten
from jailbind.errors import JailbindError
from jailbind.strict_json import decode_at

LONGEST_LINE = 64 << 20
LARGEST_PLAN = 256 << 20
MOST_STEPS = 1_000_000

_SPACE = re.compile(r"[ \t\r\n]*")
_FORM = 'a call is written {"intent": "KEY", "args": {...}}'
_STRAYS = {"`": "remove the Markdown fence", "/": "remove the comment", "#": "remove the comment"}


class Step(NamedTuple):
    line: int
    intent: object
    args: object


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


class Plan:
    """Each method raises JailbindError, naming the line and the cause."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._name = name

    def whole(self) -> list[Step]:
        steps = list(self._steps(bounded=True))
        if not steps:
            raise JailbindError(f"{self._name} holds no call; {_FORM}")
        return steps

    def stream(self) -> Iterator[Step]:
        """Each step as soon as its line has arrived, without end. An array is still read whole."""
        return self._steps(bounded=False)

    def _fail(self, line: int, cause: str) -> NoReturn:
        raise JailbindError(f"{self._name}, line {line}: {cause}") from None

    def _decoded(self, data: bytes, line: int) -> str:
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            self._fail(line + error.object.count(b"\n", 0, error.start), "is not UTF-8 text; save the plan as UTF-8")

    def _require_room(self, line: int, size: int, count: int) -> None:
        if size > LARGEST_PLAN or count > MOST_STEPS:
            limit = f"{LARGEST_PLAN >> 20} MiB" if size > LARGEST_PLAN else f"{MOST_STEPS:,} calls"
            self._fail(line, f"the plan passes {limit}; split it, or stream it as JSON Lines to `jailbind run -`")

    def _steps(self, bounded: bool) -> Iterator[Step]:
        line = size = count = 0
        while data := self._file.readline(LONGEST_LINE + 1):
            line, size = line + 1, size + len(data)
            if not count and data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
                data += self._file.read(LARGEST_PLAN + 1 - len(data))
                self._require_room(line, len(data), 0)
                yield from self._array(self._decoded(data, line), line)
                return
            if len(data) > LONGEST_LINE:
                self._fail(line, f"is longer than {LONGEST_LINE >> 20} MiB")
            text = self._decoded(data, line).rstrip()
            count += bool(text)
            if bounded:
                self._require_room(line, size, count)
            if text:
                step, end = self._step(text, _skip(text, 0), line, line)
                if end < len(text):
                    remedy = "end lines with LF or CRLF, not CR" if "\r" in text else "put one call on each line"
                    self._fail(line, f"has more after the call, at column {end + 1}; {remedy}")
                yield step

    def _array(self, text: str, first: int) -> list[Step]:
        """Item by item, so that each step knows its line."""
        steps: list[Step] = []
        line, counted, at = first, 0, _skip(text, text.index("[") + 1)
        while steps or not text.startswith("]", at):
            line, counted = line + text.count("\n", counted, at), at
            step, at = self._step(text, at, line, first)
            steps.append(step)
            self._require_room(line, 0, len(steps))
            if text.startswith("]", at):
                break
            if not text.startswith(",", at):
                self._malformed("Expecting ',' or ']'", text, at, first)
            at = _skip(text, at + 1)
        if (end := _skip(text, at + 1)) < len(text):
            self._malformed("Extra data after the array", text, end, first)
        return steps

    def _malformed(self, message: str, text: str, at: int, first: int) -> NoReturn:
        end = len(text.rstrip())
        line = first + text.count("\n", 0, min(at, end))
        if at >= end or message.startswith("Unterminated"):
            self._fail(line, "ends too early. Was it truncated? Outside an array, a call must be on one line")
        column = at - text.rfind("\n", 0, at)
        if text[at] in "]}" and text[:at].rstrip().endswith(","):
            cause = f"a trailing comma comes before {text[at]!r}"
        else:
            cause = _STRAYS.get(text[at]) or f"{message.removesuffix(' at')}, but found {text[at]!r}"
        self._fail(line, f"is not valid JSON: {cause} at column {column}")

    def _step(self, text: str, at: int, line: int, first: int) -> tuple[Step, int]:
        """The step at `at`, which is on `line`, and where the next thing starts. `text` begins on line `first`."""
        try:
            value, end = decode_at(text, at)
        except json.JSONDecodeError as error:
            self._malformed(error.msg, text, error.pos, first)
        except ValueError as error:
            self._fail(line, str(error))
        if not isinstance(value, dict):
            self._fail(line, f"is not a JSON object; {_FORM}")
        if strays := [key for key in value if key not in ("intent", "args")]:
            self._fail(line, f"has the unknown key {shorten(strays[0], 64)!r}; {_FORM}")
        if "intent" not in value:
            self._fail(line, f"has no intent; {_FORM}")
        return Step(line, value["intent"], value.get("args")), _skip(text, end)
