"""Receipts as typed calls, for the commands that read a log rather than judge it."""

import json
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cattrs
from cattrs.v import format_exception

from jailbind import strict
from jailbind.receipts.events import EVENTS, Event, Finished, Refused, Started
from jailbind.receipts.form import Receipt
from jailbind.receipts.reader import Reader
from jailbind.receipts.rules import pair_up


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    line: int
    first: Refused | Started
    finished: Finished | None
    receipts: tuple[Receipt, ...]

    @property
    def label(self) -> str:
        """The intent, quoted unless it could be a key, so that a look-alike never passes for one."""
        intent = self.first.intent
        if intent is None:
            if isinstance(self.first, Refused):
                return "(not a string)"
            return f"(service {json.dumps(self.first.service)[1:-1]})" if self.first.service else "(exec)"
        return intent if re.fullmatch("[A-Za-z0-9_-]{1,64}", intent) else json.dumps(intent)

    @property
    def result(self) -> str:
        """The refusal code, the outcome, or "unfinished"."""
        if isinstance(self.first, Refused):
            return self.first.error
        return self.finished.outcome if self.finished else "unfinished"

    @property
    def ending(self) -> str:
        """The result, with the exit code, signal or limit that goes with it."""
        end = self.finished
        if end is None:
            return self.result
        extra = {"exited": end.exit_code, "signaled": _signal_name(end.signal), "limit": end.limit}.get(end.outcome)
        return self.result if extra is None else f"{self.result} {extra}"

    @property
    def ok(self) -> bool:
        return self.finished is not None and self.finished.outcome == "exited" and self.finished.exit_code == 0

    @property
    def denials(self) -> list[str]:
        """What the jail was seen to deny."""
        end = self.finished
        if end is None:
            return []
        return [
            *(end.denied_syscalls or ()),
            *(f"{denied.access} {denied.path}" for denied in end.denied_paths or ()),
            *(f"connect {to.address}" for to in end.destinations or () if not to.allowed),
        ]

    @property
    def changes(self) -> list[str]:
        changed = self.finished.changed if self.finished else None
        kinds = ("created", "modified", "deleted") if changed else ()
        return [f"{kind} {path}" for kind in kinds for path in getattr(changed, kind)]


def _signal_name(number: int | None) -> str | int | None:
    return next((known.name for known in signal.Signals if known == number), number)


_CONVERTER = strict.converter()


def load(receipt: Receipt) -> Event:
    """A receipt from a reader, as its class. Raises cattrs.BaseValidationError."""
    event: Event = _CONVERTER.structure(receipt, EVENTS[receipt["event"]])
    return event


def _explain(error: BaseException, hint: type | None) -> str:
    return str(error) if isinstance(error, TypeError) else format_exception(error, hint)


def read_calls(reader: Reader) -> Iterator[Call]:
    """Each call as it ends, then the unfinished ones. What cannot be loaded joins the reader's problems."""
    for start, end in pair_up(reader, reader.problems):
        lines = (start, end) if end else (start,)
        events: list[Any] = []
        for number, receipt in lines:
            try:
                events.append(load(receipt))
            except cattrs.BaseValidationError as error:
                causes = "; ".join(cattrs.transform_error(error, format_exception=_explain))
                reader.problems.add(number, f"malformed receipt: {causes}")
                break
        else:
            yield Call(
                line=start[0],
                first=events[0],
                finished=events[1] if end else None,
                receipts=tuple(receipt for _, receipt in lines),
            )
