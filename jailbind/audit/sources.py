"""Reading what the audit commands are given: baselines, profiles, OCI files and logs."""

import os
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from jailbind.audit import oci, surface
from jailbind.audit.baseline import Baseline, Record
from jailbind.audit.surface import Surface
from jailbind.errors import JailbindError
from jailbind.fs.remembered import remembered
from jailbind.jail import syscalls
from jailbind.policy import sources, stored
from jailbind.policy.load import load_profile
from jailbind.policy.model import Everywhere, Policy
from jailbind.receipts.reader import Reader


def check_suffix(path: str) -> None:
    if not path.endswith(".toml"):
        raise JailbindError(f"{path}: a profile's file must end in .toml, or no policy can name it")


def _has_parent(text: str) -> bool:
    try:
        return "extends" in tomllib.loads(text)
    except (ValueError, RecursionError):
        return False  # The loader says what is wrong with it.


def read_baseline(path: str, policy: Policy) -> Baseline:
    check_suffix(path)
    text = sources.read(path)

    def build() -> tuple[Any, dict[str, Any] | None, tuple[str, ...]]:
        # Only here, because importing cattrs would be most of what `check` adds to a call.
        from jailbind.audit.baseline.text import read

        # Without the policy's own patterns, which are no part of this file.
        found = read(path, text, load_profile(path, replace(policy, everywhere=Everywhere()))[0])
        record = vars(found.record) | {"peak": dict(found.record.peak)} if found.record else None
        return stored.flatten(found.profile), record, found.remarks

    # A profile with a parent depends on more than its own text.
    profile, record, remarks = build() if _has_parent(text) else remembered("baseline", f"{path}\0{text}", build)
    return Baseline(stored.rebuild(profile), None if record is None else Record(**record), remarks)


def counted(trace: Any) -> Iterator[str]:
    """The syscalls in a receipt's trace. A log does not vouch for that field's shape."""
    if isinstance(trace, dict) and isinstance(trace.get("syscalls"), dict):
        yield from trace["syscalls"]
        yield from syscalls.FORKS if trace.get("children") else ()


def is_full(trace: Any) -> bool:
    """Whether a syscall that this trace lacks was not made."""
    return isinstance(trace, dict) and isinstance(options := trace.get("options"), list) and "counts" in options


def _used(path: str, intent: str | None) -> Surface:
    reader, names, full = Reader(path), set(syscalls.FLOOR), False
    for _, receipt in reader:
        if intent is None or receipt["intent"] == intent:
            names.update(counted(receipt.get("trace")))
            full |= is_full(receipt.get("trace"))
    if reader.problems:
        raise JailbindError("\n".join(reader.problems.describe()))
    if not full:
        whose = f" of {intent}" if intent else ""
        raise JailbindError(f"{path}: has no fully traced call{whose}; make one with `call --trace` or `audit learn`")
    return Surface(path, frozenset(names))


def is_log(name: str) -> bool:
    return name.endswith(".jsonl")


def _existing_here(names: frozenset[str]) -> frozenset[str]:
    """Without the syscalls that only other architectures have."""
    try:
        import pyseccomp
    except (ImportError, RuntimeError, OSError) as error:
        raise JailbindError(f"libseccomp cannot be loaded ({error}); install libseccomp2") from error
    # -1 is a name newer than libseccomp. Other negative numbers are its stand-ins for foreign calls.
    return frozenset(n for n in names if not n.isascii() or pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, n) >= -1)


def read_surface(name: str, policy: Policy, intent: str | None = None) -> Surface:
    """A log, an OCI file, a profile, or else the intent of a tool."""
    tools = {tool.intent: tool for tool in policy.tools}
    profiles = {*sources.shipped_profiles(), *(profile.name for profile in policy.profiles)}
    if is_log(name):
        found = _used(name, intent)
    elif name.endswith(".json"):
        found = oci.read(name, sources.read(name))
    elif name in tools and name not in profiles:
        found = surface.of_profile(tools[name].profile)
    elif name not in profiles and not name.endswith(".toml") and os.path.exists(name):
        raise JailbindError(f"{name}: name a profile's .toml, an OCI profile's .json or a log's .jsonl")
    else:
        found = surface.of_profile(load_profile(name, policy)[0])
    return Surface(name, _existing_here(found.syscalls), found.limited)
