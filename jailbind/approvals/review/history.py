"""The calls that made and tested a draft, from the receipts."""

import contextlib
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from jailbind.approvals.differences import Line
from jailbind.errors import Refusal
from jailbind.jail import places
from jailbind.policy.binding import bind
from jailbind.receipts.form import Receipt
from jailbind.receipts.reader import Reader
from jailbind.receipts.rules import pair_up
from jailbind.text import exact
from jailbind.workspace.drafts.store import Draft

if TYPE_CHECKING:
    from jailbind.binder import Binder

_TEST_ID = 3
# Not `list_tests` or `read_test_log`, which succeed whatever the tests would do.
_runs_tests = re.compile(
    r"(run_(\w+_)?|(unit|integration|e2e|smoke|all|cargo|go|npm)_)?(tests?|pytest)|run_(tests?|pytest)_\w+"
).fullmatch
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
        intent = str(self.started["intent"]).lower().replace("-", "_")
        return bool(self.started["argv"] and (self.started["tool_id"] == _TEST_ID or _runs_tests(intent)))

    @property
    def began_ns(self) -> int:
        return int(datetime.fromisoformat(self.started["ts"]).timestamp() * 1e9)

    @property
    def command(self) -> str:
        program, *words = self.started["argv"] or [""]
        return shlex.join([os.path.basename(program), *words])

    def __str__(self) -> str:
        end, intent = self.finished, self.started["intent"]
        if self.paths:
            return f"{intent} changed {', '.join(self.paths[:3])}{' and more' * (len(self.paths) > 3)}"
        how = f"exit status {end['exit_code']}" if end and end["outcome"] == "exited" else end and end["outcome"]
        ending = "passed" if self.ok else f"failed ({how or 'unfinished'})"
        return f"{intent} {ending}: {self.command}"


def selection(run: Call, binder: "Binder") -> set[str]:
    """The words of its command that a call without arguments would not have."""
    words = set(run.started["argv"][1:])
    for tool in (tool for tool in binder.policy.tools if tool.intent == run.started["intent"]):
        with contextlib.suppress(Refusal):
            words -= set(map(places.show, bind(tool, {}, binder.workspace).spec.argv))
    return words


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

    def deciding_test(self, draft_sha256: str, binder: "Binder") -> Call | None:
        """Of the runs on exactly this content, one that failed and was not made good, or else the widest."""
        standing: list[Call] = []
        for run in (call for call in self.calls if call.is_test and call.started.get("draft_sha256") == draft_sha256):
            # A later run speaks for an earlier one only if it selects nothing that the earlier did not.
            selected = selection(run, binder)
            standing = [
                earlier
                for earlier in standing
                if earlier.started["tool_id"] != run.started["tool_id"] or not selected <= {*earlier.started["argv"]}
            ]
            standing.append(run)
        return min(reversed(standing), key=lambda run: (run.ok, len(run.started["argv"])), default=None)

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
