"""The calls that made and tested a draft, from the receipts."""

import contextlib
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from jailbind.approvals.differences import Line
from jailbind.receipts.form import Receipt
from jailbind.receipts.reader import Reader
from jailbind.receipts.rules import pair_up
from jailbind.text import exact
from jailbind.workspace.drafts.store import Draft

_TEST_ID = 3
_MOST_LISTED = 15


class Call(NamedTuple):
    started: Receipt
    finished: Receipt | None

    @property
    def ok(self) -> bool:
        end = self.finished
        return end is not None and (end["outcome"], end["exit_code"], end.get("error")) == ("exited", 0, None)

    @property
    def paths(self) -> list[str]:
        changed = self.finished and self.finished["changed"]
        return [path for paths in changed.values() for path in paths] if changed else []

    @property
    def is_test(self) -> bool:
        words = str(self.started["intent"]).lower().replace("-", "_").split("_")
        return self.started["tool_id"] == _TEST_ID or not {"test", "tests", "pytest"}.isdisjoint(words)

    def __str__(self) -> str:
        end, intent = self.finished, self.started["intent"]
        if self.paths:
            return f"{intent} changed {', '.join(self.paths[:3])}{' and more' * (len(self.paths) > 3)}"
        how = f"exit status {end['exit_code']}" if end and end["outcome"] == "exited" else end and end["outcome"]
        ending = "passed" if self.ok else f"failed ({how or 'unfinished'})"
        return f"{intent} {ending}: {shlex.join(self.started['argv'])}"


class History:
    def __init__(self, draft: Draft) -> None:
        self.calls: list[Call] = []
        self.damaged: list[str] = []
        for path in draft.logs():
            reader = Reader(path, None)
            with contextlib.suppress(OSError):
                for (_, first), end in pair_up(reader, reader.problems):
                    if first.get("draft") == draft.name and first.get("workspace") == draft.root and first["tool_id"]:
                        self.calls.append(Call(first, end and end[1]))
            self.damaged += [path] * bool(reader.problems and reader.lines)
        self.calls.sort(key=lambda call: call.started["ts"])
        # What came before the draft was last empty has been applied, or taken back.
        firsts = [
            at for at, call in enumerate(self.calls) if call.paths and call.started["draft_sha256"] == draft.EMPTY
        ]
        del self.calls[: firsts[-1] if firsts else 0]

    def tests_passed(self, draft_sha256: str) -> bool | None:
        """How the last run of the tests on exactly this content ended. None if there was none."""
        runs = [call for call in self.calls if call.is_test and call.started.get("draft_sha256") == draft_sha256]
        return runs[-1].ok if runs else None

    def lines(self) -> Iterator[Line]:
        told = [call for call in self.calls if call.paths or call.is_test]
        counts = Counter(str(call.started["intent"]) for call in self.calls)
        if counts:
            yield exact(f"calls: {', '.join(f'{count} {intent}' for intent, count in counts.most_common())}"), None
        if len(told) > _MOST_LISTED:
            yield f"  ({len(told) - _MOST_LISTED} earlier changes and test runs are in the receipts)", "dim"
        yield from ((exact(f"  {call.started['ts'][11:19]} {call}"), "dim") for call in told[-_MOST_LISTED:])
        yield from (
            (exact(f"The log {path} does not verify, so calls may be missing."), "yellow") for path in self.damaged
        )
