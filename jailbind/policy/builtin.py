"""`builtin = "read"`: jailbind supplies the tool's command, arguments and description, so that its fixes arrive."""

import os
import tomllib
from typing import Any

from jailbind.fs.locations import shipped_dir
from jailbind.policy import sources
from jailbind.policy.parsing import Notes, suggestion

# What the code behind a built-in relies on.
_FIXED = ("argv", "bare_argv", "function", "writes", "stdin", "cwd", "mutating", "service", "call")
# A policy can narrow an argument, and reword it.
_ADJUSTABLE = ("description", "within", "pattern", "max_length", "max_items", "min", "max")


def _folder() -> str:
    return os.path.join(shipped_dir(), "builtin")


def names() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(_folder()) if name.endswith(".toml"))


def _arguments(shipped: dict[str, Any], written: object, notes: Notes) -> dict[str, Any]:
    if not isinstance(written, dict):
        notes.add(None, "must be a table")
        return shipped
    for name, keys in written.items():
        if name not in shipped:
            notes.add(name, f"is no argument of this built-in tool; it has {', '.join(shipped) or 'none'}")
        elif not isinstance(keys, dict) or keys.keys() - _ADJUSTABLE:
            notes.add(name, f"belongs to a built-in tool, so it takes only {', '.join(_ADJUSTABLE)}")
        else:
            shipped[name] |= keys
    return shipped


def _table(written: dict[str, Any], notes: Notes) -> dict[str, Any]:
    if (name := written["builtin"]) not in names():
        hint = suggestion(name, names(), f"use {', '.join(names())}")
        notes.add("builtin", f"unknown built-in tool {name!r}; {hint}")
        return {"id": written.get("id"), "gate": "never"}
    shipped = tomllib.loads(sources.read(os.path.join(_folder(), f"{name}.toml")))
    for key in written.keys() & _FIXED:
        notes.add(key, "cannot go with builtin, which supplies it; remove one of the two")
    arguments = _arguments(shipped.get("args", {}), written.get("args", {}), notes.under("args"))
    return shipped | {key: written[key] for key in written.keys() - _FIXED} | {"args": arguments}


def expand(policy: dict[str, Any], notes: Notes) -> None:
    """Fill in each tool's table that names a built-in. What has the wrong shape is left for the parser to report."""
    tools = policy.get("tools")
    for intent, written in tools.items() if isinstance(tools, dict) else ():
        if isinstance(written, dict) and isinstance(written.get("builtin"), str):
            policy["tools"][intent] = _table(written, notes.under("tools", intent))
