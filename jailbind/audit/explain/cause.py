"""Which of a failed call's denials most likely made it fail. No I/O.

The tool's output only puts in order what the warden saw. It is hostile text, and adds no denial.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jailbind.audit.explain.finding import Finding

# How programs word the error that each kind of denial gives them.
_ERRORS = {
    "path": r"Permission denied|EACCES|AccessDenied|Access (?:to .* )?is denied|os error 13",
    "syscall": r"not permitted|EPERM|not implemented|ENOSYS|not supported|os error 1\b",
    "destination": r"refused|unreachable|\b403\b|Forbidden|proxy|tunnel",
    "hidden": r"No such file|ENOENT|not ?found|does not exist|missing",
}
_NAMED, _LIKELY, _SHORTEST_NAME = 8, 4, 4


def mentions(output: str, name: str) -> bool:
    """As a whole name, and not as a part of a longer one."""
    return name in output and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w|/[\w.])", output))


def _is_named(finding: Finding, output: str, root: str) -> bool:
    names = []
    # A program calls it as a method, such as os.sync().
    if finding.kind == "syscall" and re.search(
        rf"(?<![\w/-]){re.escape(finding.action.partition('(')[0])}(?![\w/-]|\.\w)", output
    ):
        return True
    if target := finding.target:
        names += [target, target.removeprefix(f"{root}/")]
        if len(last := os.path.basename(target)) >= _SHORTEST_NAME and finding.kind != "syscall":
            names += [last] * ("." in last)
        if finding.kind == "destination":
            names.append(target.rpartition(":")[0])
    return any(mentions(output, name) for name in names)


def _position(finding: Finding, rows: Sequence[Mapping[str, Any]], root: str) -> int | None:
    """Where in the warden's list, which has the latest last, this denial is."""
    what = finding.action.partition("(")[0] if finding.kind == "syscall" else finding.target
    found = (at for at, row in reversed(list(enumerate(rows))) if row["what"].replace("{copy}", root) == what)
    return next(found, None)


def _evidence(
    finding: Finding, output: str, rows: Sequence[Mapping[str, Any]], at: int | None, root: str
) -> Iterator[tuple[int, str]]:
    if finding.evidence:
        yield from ((_NAMED, why) for why in finding.evidence)
        return
    if finding.kind == "limit":
        yield 4 * _NAMED, "it ended the call"
    elif _is_named(finding, output, root):
        yield _NAMED, "the output names it"
    if finding.kind in _ERRORS and re.search(_ERRORS[finding.kind], output, re.IGNORECASE):
        yield 2, "the output has the error that it gives"
    if at is not None and all(later["pid"] != rows[at]["pid"] for later in rows[at + 1 :]):
        # Few programs make a syscall that is no routine probe, and then do without it.
        points = _LIKELY if finding.kind == "syscall" and not finding.harmless else 2
        yield points, f"it is the last thing that {rows[at]['process']} was denied"


def ranked(findings: Sequence[Finding], output: str, receipt: Mapping[str, Any], root: str) -> list[Finding]:
    """Likeliest first. A routine probe stops being harmless once enough points at it."""
    known = {finding.target for finding in findings if finding.kind == "hidden"}
    rows = [row for row in receipt.get("denials") or () if row["kind"] != "check"]
    # Programs look for many files that are simply not there.
    rows = [row for row in rows if row["kind"] != "absent" or row["what"].replace("{copy}", root) in known]
    places = [_position(finding, rows, root) for finding in findings]
    found = [list(_evidence(finding, output, rows, at, root)) for finding, at in zip(findings, places, strict=True)]
    # Where the output names a denial, the circumstances of the others count for little.
    enough = _NAMED if any(points >= _NAMED for evidence in found for points, _ in evidence) else _LIKELY
    scored = []
    for finding, at, evidence in zip(findings, places, found, strict=True):
        score = sum(points for points, _ in evidence)
        remedy = replace(finding.remedy, harmless=finding.harmless and score < enough)
        # Some programs die without a word, and then what they were denied last is all there is to go by.
        is_likely = score >= enough or (not finding.harmless and bool(score) and not output.strip())
        judged = replace(finding, remedy=remedy, evidence=tuple(why for _, why in evidence), likely=is_likely)
        scored.append(((not remedy.harmless, score + 3 * (not finding.harmless), -1 if at is None else at), judged))
    return [finding for _, finding in sorted(scored, key=lambda pair: pair[0], reverse=True)]
