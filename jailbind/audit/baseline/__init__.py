"""A learned profile, with the record of what was seen while learning it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jailbind.jail import syscalls
from jailbind.jail.spec import Profile


@dataclass(frozen=True, kw_only=True)
class Record:
    learned_from: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()
    exit_codes: tuple[int, ...] = ()
    paths: tuple[str, ...] = ()
    destinations: tuple[str, ...] = ()
    peak: Mapping[str, int] = field(default_factory=dict)
    suggestions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Baseline:
    profile: Profile
    # None for a profile that was not learned.
    record: Record | None
    # Comment lines that a person added.
    remarks: tuple[str, ...] = ()


def floor_of(names: frozenset[str]) -> frozenset[str]:
    """What a profile with these syscalls is granted unobserved. Listing clone would grant fork too."""
    return syscalls.FLOOR | syscalls.FORKS if names & syscalls.FORKS else syscalls.FLOOR - {"clone"}
