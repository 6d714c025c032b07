"""Reading an OCI seccomp profile, with Docker's and Podman's additions, as a container without capabilities has it."""

import json
from typing import Any

from jailbind.audit.surface import Surface
from jailbind.errors import JailbindError
from jailbind.jail import compiler, syscalls

_LETS_THROUGH = ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG")
_SUPERVISED = ("SCMP_ACT_NOTIFY", "SCMP_ACT_TRACE")
_STOPS = tuple(f"SCMP_ACT_{name}" for name in ("ERRNO", "KILL", "KILL_PROCESS", "KILL_THREAD", "TRAP"))
_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}


def _get(table: Any, key: str, kind: type, default: Any = None) -> Any:
    if not isinstance(table, dict):
        raise ValueError(f"expected an object with {key}")
    found = default if table.get(key) is None else table[key]
    if not isinstance(found, kind):
        raise ValueError(f"{key} must be {'a list' if kind is list else 'a string' if kind is str else 'an object'}")
    return found


def _action(table: Any, key: str) -> str:
    action: str = _get(table, key, str)
    if action not in (*_LETS_THROUGH, *_SUPERVISED, *_STOPS):
        raise ValueError(f"{action} is not an action")
    return action


def _applies(rule: Any) -> bool:
    arch = _ARCHES.get(compiler.NATIVE)
    includes, excludes = _get(rule, "includes", dict, {}), _get(rule, "excludes", dict, {})
    if _get(includes, "caps", list, []) or arch in _get(excludes, "arches", list, []):
        return False
    return arch in (_get(includes, "arches", list, []) or [arch])


def _surface(name: str, document: Any) -> Surface:
    default = _action(document, "defaultAction")
    whole: set[str] = set()
    partly: set[str] = set()
    stopped: set[str] = set()
    for rule in _get(document, "syscalls", list, []):
        names = _get(rule, "names", list, [rule["name"]] if isinstance(rule, dict) and "name" in rule else None)
        if not all(isinstance(name, str) for name in names):
            raise ValueError("names must be strings")
        action, conditional = _action(rule, "action"), _get(rule, "args", list, [])
        # Runtimes drop a rule that repeats the default.
        if _applies(rule) and (action in _STOPS) != (default in _STOPS):
            into = partly if conditional or action in _SUPERVISED else stopped if action in _STOPS else whole
            into.update(names)
    if default in _STOPS:
        return Surface(name, frozenset(whole | partly), frozenset(partly - whole))
    return Surface(name, frozenset((syscalls.known() | partly) - stopped), frozenset(partly - stopped))


def read(name: str, text: str) -> Surface:
    try:
        return _surface(name, json.loads(text))
    except (ValueError, RecursionError) as error:
        raise JailbindError(f"{name}: is not an OCI seccomp profile: {error}") from None
