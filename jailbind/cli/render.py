"""Terminal output. Whatever passes through here is escaped first, so it cannot move the cursor."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from jailbind.text import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def paint(text: str, style: str | None, stream: TextIO | None = None) -> str:
    """One escaped line, coloured if it goes to a terminal."""
    text = printable(text, keep="\t")
    if style and (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    return text


def say(message: str, style: str | None = None) -> None:
    """jailbind's own words, on stderr, apart from the tool's output."""
    for line in message.split("\n"):
        print(paint(f"jailbind: {line}", style, sys.stderr), file=sys.stderr, flush=True)


def shorten(text: str, longest: int = 100) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."


def emit_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def aligned(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [list(header), *([printable("-" if cell is None else str(cell)) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def table(header: Sequence[str], rows: Iterable[Sequence[object]], styles: Sequence[str | None] = ()) -> None:
    """Aligned columns; `styles` colours the rows in order."""
    colours = ["bold", *styles]
    for number, line in enumerate(aligned(header, rows)):
        print(paint(line, colours[number] if number < len(colours) else None))
