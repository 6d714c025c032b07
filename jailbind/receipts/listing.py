"""Which calls `receipts show` lists, and what it says of each."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from jailbind.receipts.calls import Call
from jailbind.text import printable

HEADER = ("line", "time (UTC)", "run", "call", "intent", "id", "result", "ms", "notes")
_MAX_ITEMS = 5
_MAX_DETAIL = 120


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    """A call must meet every condition that is set."""

    run: str | None = None
    call: int | None = None
    intent: str | None = None
    tool_id: int | None = None
    result: str | None = None
    failed: bool = False
    denied: bool = False
    mutating: bool = False

    def admits(self, call: Call) -> bool:
        first = call.first
        return (
            self.run in (None, first.run)
            and self.call in (None, first.call)
            and self.intent in (None, first.intent)
            and self.tool_id in (None, first.tool_id)
            and (self.result in (None, call.result) or self.result == first.event == "refused")
            and not (self.failed and call.ok)
            and not (self.denied and not call.denials)
            and not (self.mutating and not first.mutating)
        )


def row(call: Call) -> tuple[str, ...]:
    first, end = call.first, call.finished
    return (
        str(call.line),
        first.ts[:19].replace("T", " "),
        first.run,
        str(first.call),
        call.label,
        "-" if first.tool_id is None else str(first.tool_id),
        call.ending,
        "-" if end is None or end.wall_ms is None else _milliseconds(end.wall_ms),
        "; ".join(_notes(call)),
    )


def _milliseconds(value: float) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _notes(call: Call) -> Iterator[str]:
    if call.first.mutating:
        yield "mutating"
    if denials := call.denials:
        yield f"denied {_some(denials)}"
    if call.finished and call.finished.denied_syscalls is None:
        yield "denials not observed"
    if changes := call.changes:
        yield _some(changes)
    last = call.first if call.first.event == "refused" else call.finished
    if last and last.approval:
        yield f"pin {last.approval}"
    if last and last.detail:
        yield last.detail if len(last.detail) <= _MAX_DETAIL else f"{last.detail[:_MAX_DETAIL]}..."


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MAX_ITEMS
    return ", ".join(items[:_MAX_ITEMS]) + (f" and {more} more" if more > 0 else "")


def code_span(text: str) -> str:
    """Markdown that shows `text` and does nothing else.

    Backslash escapes would not do: GitHub still links mentions and addresses in escaped text. Only a
    backtick can end a span, and only a bar the table cell around it.
    """
    if not text or re.fullmatch(r"[0-9][0-9.: -]*|-", text):
        return text
    return "`" + printable(text).replace("`", r"\x60").replace("|", r"\x7c") + "`"


def markdown_table(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield f"| {' | '.join(HEADER)} |"
    yield "|" + "---|" * len(HEADER)
    for cells in rows:
        yield f"| {' | '.join(map(code_span, cells))} |"
