"""Sets of syscalls, sorted into groups and risks so that two can be compared. No I/O."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jailbind.jail import compiler, syscalls
from jailbind.jail.spec import Profile

RISKS = ("high", "medium", "low")
# Why granting one of a group's syscalls deserves a second look.
DANGERS = {
    "sandbox": "a filter of the tool's own can keep its denials out of the receipt",
    "aio": "it opens a large and little-used part of the kernel",
}
_REACHING = "files metadata xattr children ids signals network memfd watch segments probe rare other".split()


class Surface(NamedTuple):
    name: str
    syscalls: frozenset[str]
    # Those that are allowed with some arguments only, or that the warden decides.
    limited: frozenset[str] = frozenset()


class Difference(NamedTuple):
    group: str
    risk: str
    shared: int
    only_a: list[str]
    only_b: list[str]
    # In both, but limited on one side only.
    narrower_in_a: list[str]
    narrower_in_b: list[str]


@functools.cache
def _groups() -> dict[str, str]:
    found = {name: group for group, members in syscalls.groups().items() for name in members}
    found = dict.fromkeys(syscalls.FLOOR, "floor") | found | dict.fromkeys(syscalls.PROBES, "probe")
    return found | dict.fromkeys((*syscalls.FORBIDDEN, *(p for p in syscalls.PROBES if "io_uring" in p)), "forbidden")


def group_of(name: str) -> str:
    return _groups().get(name, "other")


def risk_of(group: str) -> str:
    return "high" if group == "forbidden" else "medium" if group in DANGERS or group in _REACHING else "low"


def setting_of(profile: Profile, arch: str = compiler.NATIVE) -> syscalls.Setting:
    """The profile on a host that has every means."""
    return syscalls.Setting(
        granted=profile.syscalls,
        arch=arch,
        loopback=profile.network == "loopback",
        terminals=profile.terminals,
    )


def of_profile(profile: Profile) -> Surface:
    """What can succeed under the profile, the floor included."""
    rules = syscalls.decide(setting_of(profile))
    granted = rules.brokered.union(rules.allowed)
    return Surface(profile.name, granted, frozenset(n for n in granted if rules.allowed.get(n) != syscalls.ALWAYS))


def by_group(names: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in sorted(names):
        found.setdefault(group_of(name), []).append(name)
    return found


def compare(a: Surface, b: Surface, with_limits: bool = True) -> Iterator[Difference]:
    """Each group in which they differ, the riskiest first."""
    groups = by_group(a.syscalls | b.syscalls)
    for group in sorted(groups, key=lambda group: (RISKS.index(risk_of(group)), group)):
        names = groups[group]
        shared = [name for name in names if name in a.syscalls and name in b.syscalls]
        lists = (
            [name for name in names if name not in b.syscalls],
            [name for name in names if name not in a.syscalls],
            [name for name in shared if with_limits and name in a.limited - b.limited],
            [name for name in shared if with_limits and name in b.limited - a.limited],
        )
        if any(lists):
            yield Difference(group, risk_of(group), len(shared), *lists)
