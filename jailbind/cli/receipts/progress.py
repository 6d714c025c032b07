"""A progress line for logs that take a while to read."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from jailbind.receipts.reader import Progress

INTERVAL = 0.25


@contextmanager
def progress_line() -> Iterator[Progress | None]:
    """Only on a terminal, and gone before anything else is printed."""
    due = time.monotonic() + INTERVAL
    shown = False

    def update(done: int, size: int) -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            due, shown = time.monotonic() + INTERVAL, True
            share = f" ({min(done / size, 1):.0%})" if size else ""
            print(f"\r\x1b[Kjailbind: read {done >> 20} MiB{share}", end="", file=sys.stderr, flush=True)

    try:
        yield update if sys.stderr.isatty() else None
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
