"""Checking a profile's table, and folding it onto its parent. No I/O."""

import dataclasses
import os
import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from jailbind import toolchains
from jailbind.jail import places, syscalls
from jailbind.jail.spec import Credential, Profile
from jailbind.policy import credentials, hosts, templates
from jailbind.policy.parsing import Notes, suggestion
from jailbind.policy.written import given
from jailbind.policy.written_profile import ProfileTable
from jailbind.workspace import autorun, patterns, secrets

_VARIABLE = re.compile(places.NAME).fullmatch
_NONE: Mapping[str, Credential] = MappingProxyType({})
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


def _check_places(text: str, key: str, allowed: tuple[str, ...], notes: Notes) -> None:
    try:
        templates.parse(text, allowed)
    except ValueError as error:
        notes.add(key, str(error))


def check_patterns(key: str, written: tuple[str, ...], notes: Notes) -> None:
    for pattern in written:
        if not pattern.strip():
            notes.add(key, "has an empty entry; remove it")
        elif problem := patterns.problem_with(pattern):
            notes.add(key, f"{pattern!r} {problem}")


def _check_lists(table: ProfileTable, notes: Notes) -> None:
    for key in ("read", "write", "system"):
        for path in getattr(table, key):
            if not path.strip():
                notes.add(key, "has an empty entry; remove it")
            _check_places(path, key, () if key == "system" else ("workspace",), notes)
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
        check_patterns(key, getattr(table, key), notes)
    for port in table.ports:
        if not 0 < port < 1 << 16:
            notes.add("ports", f"{port} is no port; use 1 to 65535")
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


def check_has_places(template: places.Template, key: str, profile: Profile, notes: Notes) -> None:
    """Without a cache, {cache} is scratch."""
    for place, exists in (("scratch", profile.scratch), ("cache", profile.cache or profile.scratch)):
        if place in places.names(template) and not exists:
            notes.add(key, f"profile {profile.name!r} has no {{{place}}}; extend it with {place} = true")


def check_write_grants(profile: Profile, unprotect: tuple[str, ...], notes: Notes) -> None:
    """As far as names tell. What only the workspace or the host can tell is refused when the jail is built."""
    for written in profile.write if not notes.has("write") else ():
        path = os.path.normpath(written.removeprefix(f"{places.WORKSPACE}/"))
        if secrets.enters_git(path) or secrets.is_protected_name(os.path.basename(path)):
            notes.add("write", f"{written!r} is git's data or a policy, so no tool can change it; remove the grant")
        elif path.startswith(("/", "~", "..")):
            continue
        elif secrets.secrecy(profile.hide, profile.reveal).hides(path):
            notes.add("write", f"{written!r} is hidden; remove the grant, or name it under `reveal`")
        elif (
            (guard := autorun.by_name(path))
            and guard.kind == "protected"
            and not patterns.matcher(unprotect)(path, True)
        ):
            notes.add(
                "write", f"{written!r} is protected, since {guard.run_by}; remove it, or name it under `unprotect`"
            )


def fold(
    name: str, table: ProfileTable, parent: Profile | None, notes: Notes, declared: Mapping[str, Credential] = _NONE
) -> Profile:
    parent = parent or Profile(name=name)
    _check_lists(table, notes)
    changes: dict[str, Any] = {"name": name}
    for key, value in (given(table) | {"credentials": credentials.named(table.credentials, declared, notes)}).items():
        if key not in ("extends", "syscalls", "deny_syscalls", "env", "limits"):
            changes[key] = tuple(dict.fromkeys(getattr(parent, key) + value)) if isinstance(value, tuple) else value
    if (table.hosts or table.ports) and table.network is None:
        changes["network"] = "loopback"  # The proxy and the ports are there.
    granted = parent.syscalls | _syscalls(table.syscalls, "syscalls", notes)
    changes["syscalls"] = granted - _syscalls(table.deny_syscalls, "deny_syscalls", notes)
    changes["env"] = tuple({**dict(parent.env), **table.env}.items())
    changes["limits"] = dataclasses.replace(parent.limits, **_limits(table, notes))
    profile = dataclasses.replace(parent, **changes)
    if changes.get("network") == "loopback" or table.shm or table.workspace or table.scratch is False:
        _check_whole(profile, notes)
    for name, value in table.env.items():
        _check_places(value, name, ("workspace", "scratch", "cache"), notes.under("env"))
        check_has_places(places.parse(value), name, profile, notes.under("env"))
    if profile.ports and profile.network == "none":
        notes.add("ports", 'cannot be reached with network = "none"; remove one of the two')
    if table.keep and not profile.cache:
        notes.add("keep", "is kept with the tool's cache; set cache = true")
    for key in ("keep", "link"):
        if getattr(table, key) and profile.workspace != "copy":
            notes.add(key, 'applies only to a copy; set workspace = "copy"')
    if table.hosts or table.network == "none":
        hosts.check(profile, notes)
    credentials.check(profile, notes)
    return profile
