"""Functions marked with `@jailbind.tool` -> more tools in a policy, through the checks that a file gets."""

import dataclasses
import inspect
import os
import sys
import typing
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any

from jailbind.errors import PolicyError
from jailbind.fs.locations import package_dir
from jailbind.jail.places import escape
from jailbind.policy import sources
from jailbind.policy.building import check_identity
from jailbind.policy.hints import keys_for
from jailbind.policy.load import load_profile
from jailbind.policy.model import Policy, Tool
from jailbind.policy.parsing import Notes, structure
from jailbind.policy.tools import compile_tool
from jailbind.policy.written import ToolTable

_KINDS = "str, int, float, bool, Path, Literal, Enum, dict, TypedDict, a dataclass, a Pydantic model"


def _arguments(function: Callable[..., Any], notes: Notes) -> dict[str, Any]:
    hints, found = typing.get_type_hints(function, include_extras=True), {}
    for name, parameter in inspect.signature(function).parameters.items():
        try:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError
            found[name] = keys_for(hints.get(name))
        except TypeError:
            notes.under("args").add(
                name, f"must be a named parameter of one of these types, or a list of one: {_KINDS}"
            )
            continue
        if parameter.default is not parameter.empty:
            found[name]["optional"] = True
            # A path is granted only once it has been checked, so its default must pass through the table.
            if isinstance(parameter.default, PurePath):
                found[name]["default"] = str(parameter.default)
    return found


def _home(function: Callable[..., Any]) -> tuple[str, str] | None:
    """The name to import the function's module by, and the file of its top-level package."""
    module = sys.modules.get(function.__module__)
    top = getattr(sys.modules.get(function.__module__.partition(".")[0]), "__file__", None)
    if "<" in function.__qualname__ or not (file := getattr(module, "__file__", None)) or not os.path.isfile(file):
        return None
    if function.__module__ != "__main__" and top:
        return function.__module__, os.path.realpath(top)
    # Under another name, so that a script's `if __name__ == "__main__"` block does not run in the jail.
    return "__tool__", os.path.realpath(file)


def _tool(function: Callable[..., Any], policy: Policy, owners: dict[int, str]) -> tuple[Tool, str, str]:
    """The tool, the code that it runs, and a text that stands for its definition."""
    if not hasattr(function, "jailbind_tool"):
        raise PolicyError([f"{function!r} is not a tool; decorate it with @jailbind.tool(id=...)"])
    intent, keys = function.jailbind_tool
    notes = Notes(f"@jailbind.tool {intent}")
    if inspect.ismethod(function):
        raise PolicyError([f"{notes.file}: is a method, and its object cannot enter the jail; use a plain function"])
    if (home := _home(function)) is None:
        raise PolicyError([f"{notes.file}: must be defined at the top level of a module that is a file"])
    module, location = home
    code = os.path.dirname(location) if location.endswith("/__init__.py") else location
    written = {"description": inspect.getdoc(function) or "", "args": _arguments(function, notes), **keys}
    table = structure({**written, "function": f"{module}:{function.__qualname__}"}, ToolTable, notes)
    if intent in owners.values():
        notes.add(None, "the policy has this intent already; give it another with intent=")
    check_identity(intent, table, owners, notes)
    if table.gate == "never":
        notes.add("gate", "leave the function out of `tools` instead")
    profile = load_profile(table.profile or "python", policy)[0]
    # The module imports jailbind for the decorator, and an editable install lies outside the environment.
    system = (*profile.system, escape(package_dir()))
    profile = dataclasses.replace(profile, read=(*profile.read, escape(code)), system=system)
    modules = f"jailbind={package_dir()}/__init__.py", f"{module.partition('.')[0]}={location}"
    tool = compile_tool(intent, table, profile, notes, python=(sys.executable, *modules))
    if not tool or notes.lines():
        raise PolicyError(notes.lines())
    return tool, code, f"{intent} {table!r}"


def with_functions(policy: Policy, functions: Iterable[Callable[..., Any]]) -> Policy:
    owners = {entry.id: entry.intent for entry in (*policy.tools, *policy.reserved)}  # type: ignore[attr-defined]
    built = [_tool(function, policy, owners) for function in functions]
    return dataclasses.replace(
        policy,
        tools=(*policy.tools, *(tool for tool, _, _ in built)),
        # The agent's own process runs this code too, so no tool may change it.
        files=(*policy.files, *(code for _, code, _ in built)),
        sha256=sources.digest([policy.sha256, *(definition for _, _, definition in built)]),
    )
