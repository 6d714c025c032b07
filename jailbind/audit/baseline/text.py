"""A learned profile's file: the profile, and in comments the record of what was seen. No I/O."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, get_origin

from jailbind.audit import occasional, toml_text
from jailbind.audit.baseline import Baseline, Record, floor_of
from jailbind.audit.surface import group_of
from jailbind.errors import JailbindError, PolicyError
from jailbind.jail import syscalls
from jailbind.jail.spec import Profile
from jailbind.policy.parsing import Notes, parse
from jailbind.policy.profiles import fold
from jailbind.policy.written_profile import ProfileTable

# The strict loader takes no key of ours, so the record is TOML inside comments.
_MARK = "#:"
_HEADER = (
    "# Written by `jailbind audit learn`. It extends nothing, so it grants the syscalls listed here and no others.",
    "# Each grant keeps jailbind's conditions on its arguments.",
)
_ABOUT = {
    "learned_from": "What was seen. The lines that start with #: grant nothing; `audit check` and `--merge` read them.",
    "programs": "`audit check` fails on any other program. * matches anything.",
    "denied": "Syscalls that were tried and denied. `audit check` fails on any other denial.",
    "exit_codes": "Besides 0, the statuses with which `audit check` takes a run to be whole.",
    "peak": "Rounded up to a power of two.",
    "suggestions": "DENIED, AND NOT APPLIED: for a person to judge. `jailbind why` says more.",
}


def _syscall_lines(names: frozenset[str]) -> Iterator[str]:
    floor = floor_of(names)
    yield "syscalls = ["
    for group in syscalls.groups():
        if members := sorted(name for name in names - floor if group_of(name) == group):
            yield f"  # @{group}"
            yield from (f'  "{name}",{"  # can vary between runs" * (name in occasional.ALL)}' for name in members)
    yield "  # The floor: listed, but never observed. So are clone for a thread, and the tool's own first execve."
    yield from (f'  "{name}",' for name in sorted(floor))
    yield "]"


def _settings(profile: Profile) -> Iterator[tuple[str, Any]]:
    """Each key that differs from an empty profile's, as it is written."""
    blank = Profile(name=profile.name)
    tables = {key.name for key in dataclasses.fields(ProfileTable) if get_origin(key.type) is Mapping}
    for key in (key.name for key in dataclasses.fields(Profile)):
        item, default = getattr(profile, key), getattr(blank, key)
        if key == "syscalls" or item == default:
            continue
        if dataclasses.is_dataclass(item):
            yield key, {name: inner for name, inner in vars(item).items() if inner != getattr(default, name)}
        elif key in tables:
            yield key, dict(item)
        elif isinstance(item, tuple | frozenset):
            yield key, item if isinstance(item, tuple) else sorted(item)
        else:
            yield key, item


def _lines(baseline: Baseline) -> Iterator[str]:
    yield from (*_HEADER, *baseline.remarks, "")
    yield from _syscall_lines(baseline.profile.syscalls)
    yield from ("", "# The rest is the profile that it ran under, without a network if the tool used none.")
    settings = list(_settings(baseline.profile))
    for key, item in settings:
        if not isinstance(item, dict):
            yield from toml_text.lines(key, item)
    for key, item in settings:
        if isinstance(item, dict):
            yield from ("", f"[{key}]", *(toml_text.pair(name, inner) for name, inner in item.items()))
    yield ""
    for key, item in vars(baseline.record or Record()).items():
        if item or key == "programs":
            yield from [f"# {_ABOUT[key]}"] if key in _ABOUT else []
            yield from (f"{_MARK} {line}" for line in toml_text.lines(key, item))


def render(baseline: Baseline) -> str:
    """Raises JailbindError rather than give a text that loads as another profile."""
    text = "\n".join(_lines(baseline)) + "\n"
    notes, wanted = Notes("the learned profile"), baseline.profile
    table = parse(text, ProfileTable, notes)
    loaded = table and fold(wanted.name, table, None, notes)
    if notes.lines() or loaded != dataclasses.replace(wanted, syscalls=wanted.syscalls | floor_of(wanted.syscalls)):
        raise JailbindError("\n".join([f"the profile {wanted.name} cannot be written out as it is", *notes.lines()]))
    return text


def read(path: str, text: str, profile: Profile) -> Baseline:
    """`profile` is what the loader made of `text`."""
    lines = text.split("\n")
    if not any(line.startswith(_MARK) for line in lines):
        return Baseline(profile, None)
    notes = Notes(f"{path}: the lines that start with {_MARK}")
    # Other lines stay as blank ones, so that a mistake's line number is the file's.
    record = parse("\n".join(line[len(_MARK) :] if line.startswith(_MARK) else "" for line in lines), Record, notes)
    if record is None or notes.lines():
        raise PolicyError(notes.lines())
    ours = {line.strip() for line in _lines(Baseline(profile, record))}
    ours |= {f"# {about}" for about in _ABOUT.values()} | {f"# @{group}" for group in syscalls.groups()}
    comments = (line.strip() for line in lines if line.lstrip().startswith("#") and not line.startswith(_MARK))
    return Baseline(profile, record, tuple(line for line in comments if line not in ours))
