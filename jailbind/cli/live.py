"""One call, with its output passed on as it comes."""

import os
import select
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO

from jailbind.cli import stopping

if TYPE_CHECKING:
    from jailbind.jail.handle import OnOutput
    from jailbind.result import Result


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            # Node, for one, hands its children non-blocking pipes.
            select.select((), (fd,), ())


class _Stream:
    """Byte for byte, or as text that ends with a newline."""

    def __init__(self, stream: TextIO, as_text: bool) -> None:
        stream.flush()
        self._stream = stream
        self._text = None
        self._mid_line = False
        if as_text or stream.isatty():
            from jailbind.cli.terminal import TerminalText

            self._text = TerminalText()

    def write(self, data: bytes, final: bool = False) -> None:
        if data:
            self._mid_line = not data.endswith(b"\n")
        if self._text:
            data = self._text.feed(data, final).encode(self._stream.encoding, "backslashreplace")
        write_all(self._stream.fileno(), data)

    def finish(self) -> None:
        self.write(b"\n" if self._mid_line and self._text else b"", final=True)


def make_call(call: Callable[["OnOutput | None"], "Result"], live: bool, as_text: bool = False) -> "Result":
    """`call` takes the `on_output` to use. `as_text` treats a pipe or a file as a terminal is treated."""
    with stopping.at_safe_points() as check:
        if not live:
            return call(None)
        streams = {1: _Stream(sys.stdout, as_text), 2: _Stream(sys.stderr, as_text)}

        def on_output(number: int, data: bytes) -> None:
            check()
            streams[number].write(data)

        result = call(on_output)
        for stream in streams.values():
            stream.finish()
        return result
