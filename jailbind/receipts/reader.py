"""One pass over a log in constant memory, noting damage to its lines and its chain on the way."""

import codecs
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256

from jailbind.errors import JailbindError
from jailbind.receipts.chain import GENESIS, MAX_LINE
from jailbind.receipts.form import Malformed, Receipt, parse
from jailbind.receipts.log import logs_dir
from jailbind.text import printable

# Called with the bytes read so far and the file's size, which is 0 for a pipe.
Progress = Callable[[int, int], None]

MAX_PROBLEMS = 50
_BLOCK = 1 << 18
_RESAVED = "an editor or git has re-saved the log"


@dataclass(frozen=True, slots=True)
class Problem:
    line: int | None
    message: str


class Problems:
    """The first problems of a log, and a count of them all."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.first: list[Problem] = []
        self.count = 0

    def __bool__(self) -> bool:
        return self.count > 0

    def add(self, line: int | None, message: str) -> None:
        self.count += 1
        # A problem of the whole file, such as a bad seal, must not be crowded out. There are few of those.
        if len(self.first) < MAX_PROBLEMS or line is None:
            self.first.append(Problem(line, message))

    def describe(self) -> list[str]:
        """One printable line for each."""
        ordered = sorted(self.first, key=lambda problem: (problem.line is None, problem.line))
        lines = [f"line {p.line}: {p.message}" if p.line else p.message for p in ordered]
        if self.count > len(lines):
            lines.append(f"and {self.count - len(lines)} more problems")
        return [printable(f"{self.path}: {line}") for line in lines]


class Reader:
    """Iterate once for each well-formed receipt and its line number; then read the attributes."""

    def __init__(self, path: str | os.PathLike[str], progress: Progress | None = None) -> None:
        self.path = os.fspath(path)
        self.problems = Problems(self.path)
        self.lines = 0
        self.head = GENESIS
        self._progress = progress
        self._causes: set[str] = set()

    def __iter__(self) -> Iterator[tuple[int, Receipt]]:
        number, seq, head = 0, 0, GENESIS
        for batch in self._batches():
            for line in batch:
                number += 1
                try:
                    receipt: Receipt | None = parse(line)
                except Malformed:
                    line, receipt = self._salvage(number, line)
                    if not line:
                        continue
                seq += 1
                if receipt is not None:
                    if receipt["prev"] != head or receipt["seq"] != seq:
                        self.problems.add(number, _explain_break(number, seq, receipt["seq"]))
                        seq = receipt["seq"]
                    yield number, receipt
                head = sha256(line).hexdigest()  # chain.link, without a call for each line
            self.lines, self.head = number, head
        if not number and not self.problems:
            self.problems.add(None, "the log is empty")

    def _salvage(self, number: int, line: bytes) -> tuple[bytes, Receipt | None]:
        """Undo a re-save, so that it is named once and not as damage to every line."""
        if line.startswith(codecs.BOM_UTF8):
            self._note_once(number, f"byte order mark (BOM): {_RESAVED}")
            line = line.removeprefix(codecs.BOM_UTF8)
        if line.endswith(b"\r"):
            self._note_once(number, f"CRLF line endings: {_RESAVED}; mark it `-text` in .gitattributes")
            line = line.removesuffix(b"\r")
        if not line.strip():
            self._note_once(number, f"blank line: {_RESAVED}")
            return b"", None
        try:
            return line, parse(line)
        except Malformed as error:
            self.problems.add(number, str(error))
            return line, None

    def _note_once(self, number: int, cause: str) -> None:
        if cause not in self._causes:
            self._causes.add(cause)
            self.problems.add(number, cause)

    def _batches(self) -> Iterator[list[bytes]]:
        rest = b""
        try:
            for block in _blocks(self.path, self._progress):
                if not self.lines and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    self.problems.add(1, f"UTF-16 byte order mark (BOM): {_RESAVED}")
                    return
                lines = block.split(b"\n")
                lines[0] = rest + lines[0]
                if len(lines[0]) > MAX_LINE:
                    self.problems.add(self.lines + 1, "the line is too long to be a receipt; reading stopped")
                    return
                rest = lines.pop()
                yield lines
        except (OSError, ValueError) as error:
            self.problems.add(None, f"the log cannot be read: {getattr(error, 'strerror', None) or error}")
            return
        if rest:
            self.problems.add(self.lines + 1, "no final newline: a write was cut short, or the log was re-saved")
            yield [rest]


def _explain_break(number: int, due: int, seq: int) -> str:
    if seq != due:
        return f"broken chain: seq is {seq} where {due} is due; lines were removed, added or reordered"
    if due == 1:
        return "broken chain: prev is not that of a first line"
    return f"broken chain: prev is not the hash of line {number - 1}; one of the two was changed"


def _blocks(path: str, progress: Progress | None) -> Iterator[bytes]:
    # Opened without blocking, or a FIFO that nobody writes to would hang the job.
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        seen = os.fstat(fd)
        if not (stat.S_ISREG(seen.st_mode) or stat.S_ISFIFO(seen.st_mode)):
            raise OSError("it is not a regular file")
        os.set_blocking(fd, True)
        done = 0
        while block := os.read(fd, _BLOCK):
            yield block
            done += len(block)
            if progress:
                progress(done, seen.st_size)
    finally:
        os.close(fd)


def newest_log() -> str:
    """The log under the state folder that was written to last."""
    try:
        with os.scandir(logs_dir()) as entries:
            logs = [(e.stat(), e.path) for e in entries if e.name.endswith(".jsonl") and e.is_file()]
    except FileNotFoundError:
        logs = []
    written = [(seen.st_mtime_ns, path) for seen, path in logs if seen.st_size]
    if not written:
        raise JailbindError(f"there are no logs in {logs_dir()}: make a call first, or name a log")
    return max(written)[1]
