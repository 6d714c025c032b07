"""Checking a profile's table, and folding it onto its parent. No I/O."""

import dataclasses
import re
from typing import Any

from jailbind import toolchains
from jailbind.jail import syscalls
from jailbind.jail.spec import Profile
from jailbind.policy import hosts, templates
from jailbind.policy.parsing import Notes, suggestion
from jailbind.policy.written import given
from jailbind.policy.written_profile import ProfileTable
from jailbind.workspace import secrets

_VARIABLE = re.compile(templates.NAME).fullmatch
_LARGEST_LIMIT = 1 << 31
# The least that a program can start with.
_SMALLEST_LIMITS = {"open_files": 8, "memory_mb": 24}


def _syscalls(names: tuple[str, ...], key: str, notes: Notes) -> set[str]:
    found: set[str] = set()
    groups = {f"@{name}": members for name, members in syscalls.groups().items()}
    for name in names:
        if name in groups:
            found |= groups[name]
        elif name not in syscalls.known():
            hint = suggestion(name, (*syscalls.grantable(), *groups), f"the groups are {', '.join(groups)}")
            notes.add(key, f"unknown syscall {name!r}; {hint}")
        elif key == "deny_syscalls" and name in syscalls.FLOOR - syscalls.FORKS:
            notes.add(key, f"{name} is in the floor that every process needs, so it cannot be denied; remove it")
        elif key == "syscalls" and name in syscalls.FORBIDDEN:
            notes.add(key, f"{name} leads out of the jail, so no profile can grant it; remove it")
        elif key == "syscalls" and name in syscalls.PROBES:
            notes.add(key, f"{name} always fails with ENOSYS, and programs fall back; remove it")
        else:
            found.add(name)
    return found | syscalls.FORKS if found & syscalls.FORKS else found


def _expand(text: str, key: str, places: tuple[str, ...], notes: Notes) -> str:
    try:
        return templates.parse(text, (), places)[0]
    except ValueError as error:
        notes.add(key, str(error))
        return ""


def _check_lists(table: ProfileTable, notes: Notes) -> None:
    for key in ("read", "write", "system", "hide", "reveal", "keep", "link"):
        if any(not entry.strip() for entry in getattr(table, key)):
            notes.add(key, "has an empty entry; remove it")
    for path in table.system:
        if not path.startswith(("/", "~/")):
            notes.add("system", f"{path!r} must be absolute; use `read` for the workspace")
    for key in ("read", "write"):
        for path in getattr(table, key):
            if "*" in path:
                notes.add(key, f"{path!r} is a pattern; name the folder instead")
            if path.startswith(("/proc", "/dev", "/sys")) and path[:5].rstrip("/") in ("/proc", "/dev", "/sys"):
                notes.add(key, f"{path!r} is not ordinary files; use `proc`, `shm`, `terminals` or `system`")
    for key in ("hide", "reveal", "keep", "link"):
        for glob in getattr(table, key):
            if glob.startswith(("!", "~", "{")) or ".." in glob.split("/"):
                notes.add(key, f"{glob!r} would match nothing; write it relative to the workspace")
            try:
                secrets.compile_globs([glob])
            except re.error as error:
                notes.add(key, f"{glob!r} is not a valid pattern: {error.msg}")
    for kind in set(table.toolchains) - set(toolchains.KINDS):
        notes.add("toolchains", f"unknown toolchain {kind!r}; use {', '.join(toolchains.KINDS)}")
    for key in ("env", "pass_env"):
        for name in getattr(table, key):
            if not _VARIABLE(name):
                notes.add(key, f"{name!r} is not a variable's name; use letters, digits and _")


def _limits(table: ProfileTable, notes: Notes) -> dict[str, int]:
    limits = given(table.limits)
    for key, value in limits.items():
        if not (least := _SMALLEST_LIMITS.get(key, 1)) <= value < _LARGEST_LIMIT:
            notes.under("limits").add(key, f"must be from {least} to {_LARGEST_LIMIT - 1}")
    return limits


def _check_whole(profile: Profile, notes: Notes) -> None:
    if profile.network == "loopback" and "socket" not in profile.syscalls and not notes.has("syscalls"):
        notes.add("network", 'has no effect without the socket syscall; add "@network", or set it to "none"')
    if profile.shm and not profile.scratch:
        notes.add("shm", "is kept in scratch; set scratch = true")
    if profile.workspace == "copy" and not profile.scratch:
        notes.add("workspace", "a copy needs scratch; set scratch = true")


def fold(name: str, table: ProfileTable, parent: Profile | None, notes: Notes) -> Profile:
    parent = parent or Profile(name=name)
    _check_lists(table, notes)
    changes: dict[str, Any] = {"name": name}
    for key, value in given(table).items():
        if key in ("read", "write", "system"):
            value = tuple(_expand(path, key, () if key == "system" else ("workspace",), notes) for path in value)
        if key not in ("extends", "syscalls", "deny_syscalls", "env", "limits"):
            changes[key] = tuple(dict.fromkeys(getattr(parent, key) + value)) if isinstance(value, tuple) else value
    if table.hosts and table.network is None:
        changes["network"] = "loopback"  # Their proxy is there.
    granted = parent.syscalls | _syscalls(table.syscalls, "syscalls", notes)
    changes["syscalls"] = granted - _syscalls(table.deny_syscalls, "deny_syscalls", notes)
    places = ("workspace", "scratch", "cache")
    env = {key: _expand(value, key, places, notes.under("env")) for key, value in table.env.items()}
    changes["env"] = tuple((dict(parent.env) | env).items())
    changes["limits"] = dataclasses.replace(parent.limits, **_limits(table, notes))
    profile = dataclasses.replace(parent, **changes)
    if changes.get("network") == "loopback" or table.shm or table.workspace or table.scratch is False:
        _check_whole(profile, notes)
    if table.keep and not profile.cache:
        notes.add("keep", "is kept with the tool's cache; set cache = true")
    for key in ("keep", "link"):
        if getattr(table, key) and profile.workspace != "copy":
            notes.add(key, 'applies only to a copy; set workspace = "copy"')
    if table.hosts or table.network == "none":
        hosts.check(profile, notes)
    return profile
