"""One traced run, and what it shows about why the call fails."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from jailbind.audit import tracing
from jailbind.audit.explain import absences, cause, denials
from jailbind.audit.explain.finding import Finding
from jailbind.audit.explain.paths import Surroundings
from jailbind.audit.subject import Subject
from jailbind.result import Result

_MOST_NAMED = 10
_TIMES = re.compile(r"0x[0-9a-f]+|\d+(?:[.:]\d+)+|\d+ ?m?s\b")


@dataclass(frozen=True)
class Diagnosis:
    result: Result
    # The likeliest cause first. None if the tool did not run.
    findings: list[Finding] | None = None
    caveats: tuple[str, ...] = ()
    # What was withheld although nothing points at it.
    guesses: tuple[Finding, ...] = ()

    @property
    def cause(self) -> Finding | None:
        return next((finding for finding in self.findings or () if finding.likely), None)

    def fails_like(self, earlier: "Diagnosis") -> bool:
        """Whether it got no further: the same output, but for times and addresses, and nothing new denied."""
        known = {(finding.action, finding.target) for finding in earlier.findings or ()}
        is_new = any((finding.action, finding.target) not in known for finding in self.findings or ())
        return not is_new and _gist(self.result) == _gist(earlier.result)


def _gist(result: Result) -> tuple[object, ...]:
    return result.outcome, result.exit_code, _TIMES.sub("", f"{result.stdout}\n{result.stderr}")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)


def _caveats(result: Result, findings: list[Finding], here: Surroundings) -> Iterator[str]:
    trace = result.receipt["trace"]
    for part in trace["incomplete"]:
        yield f"The record of {part} is not whole, so there may be more."
    if result.ok:
        return
    if trace["missed"]:
        yield "Signals interrupted some traced calls, so the run may have differed from a plain one."
    if here.profile.workspace == "copy":
        named = {finding.target for finding in findings}
        others = [name for name in here.withheld if f"{here.workspace}/{name}" not in named]
        if absent := [name for name in others if f"{here.workspace}/{name}" not in here.committed]:
            yield f"These hidden files were absent from the tool's copy: {_listed(absent)}."
        if older := [name for name in others if f"{here.workspace}/{name}" in here.committed]:
            yield f"These hidden files had their committed content in the tool's copy: {_listed(older)}."


def diagnose(subject: Subject) -> Diagnosis:
    result = subject.run(tracing.denial_trace(subject.profile))
    if not result.receipt.get("trace") or result.outcome in ("setup_failed", "lost", "cancelled"):
        return Diagnosis(result)
    here, receipt = denials.surroundings(subject), result.receipt
    findings = denials.findings(subject, [receipt], here)
    if not result.ok:
        output = f"{result.stdout}\n{result.stderr}"
        denied = {finding.target for finding in findings}
        findings += [found for found in absences.hidden_files(receipt, output, here) if found.target not in denied]
        findings += absences.variables(output, os.environ, here)
        cwd = os.path.normpath(os.path.join(here.workspace, subject.tool.confinement.cwd if subject.tool else "."))
        beside = absences.beside_the_copy(output, cwd, here, os.path.exists)
        findings += [found for found in beside if found.target not in denied]
        findings += absences.limits(output, here)
        findings = cause.ranked(findings, output, receipt, here.workspace)
    guesses = () if result.ok else tuple(absences.unsought(findings, here)[:_MOST_NAMED])
    return Diagnosis(result, findings, tuple(_caveats(result, findings, here)), guesses)
