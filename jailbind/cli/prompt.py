"""Showing a pin on the terminal, and asking about it."""

import sys
import termios
from typing import TextIO

from jailbind.approvals.pin import Pin
from jailbind.approvals.preview import preview
from jailbind.cli.render import paint


def show(pin: Pin, stream: TextIO) -> None:
    lines = preview(pin)
    for text, style in lines:
        print(paint(text, style, stream), file=stream)
    if len(lines) > 20:
        # What has scrolled away is approved too.
        what = f"{len(pin.changes)} file(s), {len(lines)} lines above" if pin.changes else f"{len(lines)} lines above"
        print(paint(f"{pin.intent}: {what}", "bold", stream), file=stream)
    stream.flush()


def confirm(question: str) -> bool | None:
    """None if the input ends first."""
    # Nothing typed, or left by a tool's output, before the question was on the screen may answer it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    return answer.strip().lower() in ("y", "yes") if answer else None


def ask(pin: Pin) -> bool | None:
    show(pin, sys.stderr)
    return confirm("Approve?")
