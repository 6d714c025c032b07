"""One thing that the jail denied or withheld, and the change of policy that would permit it. No I/O."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from jailbind.audit import toml_text
from jailbind.text import printable


@dataclass(frozen=True, kw_only=True)
class Remedy:
    # A profile's keys and what to add to them. Empty where nothing can permit it.
    change: Mapping[str, Any] = field(default_factory=dict)
    note: str | None = None
    warning: str | None = None
    # Programs try this routinely, and carry on without it.
    harmless: bool = False

    @property
    def lines(self) -> list[str]:
        return [toml_text.pair(key, item) for key, item in self.change.items()]


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Literal["path", "syscall", "destination", "limit", "hidden", "outside", "variable"]
    action: str
    target: str | None
    processes: tuple[str, ...] = ()
    remedy: Remedy
    # What ties it to the failure, and whether that is enough to call it a cause.
    evidence: tuple[str, ...] = ()
    likely: bool = False

    @property
    def harmless(self) -> bool:
        return self.remedy.harmless

    def title(self, spell: Callable[[str], str] = str) -> str:
        what = f"{self.action} {spell(self.target)}" if self.target else self.action
        return printable(f"{what}, by {', '.join(self.processes)}" if self.processes else what)

    def summary(self, spell: Callable[[str], str]) -> str:
        remedy = self.remedy
        text = f"{self.title(spell)}: {'; '.join(remedy.lines) or remedy.note}"
        return f"{text} (DANGEROUS: {remedy.warning})" if remedy.warning else text

    def as_json(self) -> dict[str, Any]:
        own = {key: item for key, item in vars(self).items() if key != "remedy"}
        return {**own, **vars(self.remedy), "lines": self.remedy.lines}


def proposal(findings: Sequence[Finding]) -> Remedy:
    """The changes that carry no warning, as one. If some findings are likely causes, the others are left out."""
    change: dict[str, Any] = {}
    for remedy in (finding.remedy for finding in [each for each in findings if each.likely] or findings):
        for key, item in () if remedy.harmless or remedy.warning else remedy.change.items():
            change[key] = sorted({*change.get(key, ()), *item}) if isinstance(item, list) else item
    return Remedy(change=change)
