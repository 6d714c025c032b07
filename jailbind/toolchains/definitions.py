"""The format of the files in profiles/toolchains. docs/toolchains.md explains it by example.

`${NAME}` stands for one of the operator's variables, and `${name}` for an entry of `folders`. A path that needs a
variable which is not set is left out. Environment values can also name the jail's places, as "{cache}/npm" does.
"""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from jailbind.fs.locations import shipped_dir
from jailbind.fs.remembered import remembered

_FOLDER = os.path.join(shipped_dir(), "toolchains")
KINDS = tuple(sorted(name.removesuffix(".toml") for name in os.listdir(_FOLDER) if name.endswith(".toml")))
_NONE: Mapping[str, Any] = MappingProxyType({})


class Program(NamedTuple):
    names: Sequence[str] = ()
    # Where to look before PATH, and after everything else.
    first: Sequence[str] = ()
    last: Sequence[str] = ()
    # One of these is in the prefix of a real installation.
    landmarks: Sequence[str] = ()
    # What is granted of a prefix that holds other things too, and what more of one that does not.
    own: Sequence[str] = ()
    parts: Sequence[str] = ()
    # A shell script that stands in for it on PATH, and has its path in $program.
    wrapper: str = ""
    # Whether the rest of the file applies without it.
    optional: bool = False


class Versions(NamedTuple):
    # What asdf and mise call it, and what CI runners' tool caches do.
    names: Sequence[str] = ()
    tool_cache: str = ""
    # Patterns for prefixes. The first `*` matches the version.
    installed: Sequence[str] = ()
    variable: str = ""
    # Files that name a version, each with a pattern for it or "" for its first word: a project's, and a manager's.
    pins: Mapping[str, str] = _NONE
    defaults: Mapping[str, str] = _NONE
    # Whether a pinned version comes before the one on PATH.
    pins_win: bool = False


class Store(NamedTuple):
    """Downloaded dependencies. `variable` names the first of `project`, `folder` and `otherwise` that has any."""

    variable: str
    project: str = ""
    # Patterns, one of which matches in `project` once something has been installed there.
    filled: Sequence[str] = ("*",)
    folder: str = ""
    parts: Sequence[str] = ()
    otherwise: str = ""
    # Not for a profile with `hosts`, whose tools would try to add to it.
    offline: bool = False


class CopyRules(NamedTuple):
    # Folders that a copy links read-only: by pattern, or by what they hold, as "ENTRY" or "FOLDER:ENTRY".
    link: tuple[str, ...] = ()
    link_holding: tuple[str, ...] = ()
    # Folders that become a folder of links, and the names in them that tools write.
    mirror: tuple[str, ...] = ()
    mirror_own: tuple[str, ...] = ()
    # Folders that are left out: by name, or by what they hold if they are also kept.
    omit: tuple[str, ...] = ()
    omit_holding: tuple[str, ...] = ()
    # Build output to keep between calls.
    keep: tuple[str, ...] = ()


class Recipe(NamedTuple):
    """A command, for a project that shows one sign of `when` and one of `also`, and none of `unless`.

    A sign is "PATTERN", "PATTERN PATTERN: regular expression" for the files' text, or "@name" for a list in `signs`.
    """

    argv: Sequence[str | Sequence[str]] = ()
    when: Sequence[str] = ()
    also: Sequence[str] = ()
    unless: Sequence[str] = ()
    # An argument's description, or its keys.
    selector: str | Mapping[str, Any] = ""
    selectors: Mapping[str, Any] = _NONE
    # For installing. "{folder}" is the first of `folder` that the project has, or else the first.
    write: Sequence[str] = ()
    folder: Sequence[str] = ()
    caveat: str = ""


class Definition(NamedTuple):
    name: str
    # The module in `particular` that does what this format cannot say.
    code: str = ""
    # Written `with`: the toolchains that come with it.
    companions: Sequence[str] = ()
    # Each is the first of its alternatives.
    folders: Mapping[str, Sequence[str]] = _NONE
    saved_variables: Sequence[str] = ()
    program: Program = Program()
    versions: Versions = Versions()
    stores: Sequence[Store] = ()
    # Patterns of the operator's paths to grant. Those of `search_paths` are also listed in a variable.
    read: Sequence[str] = ()
    search_paths: Mapping[str, Sequence[str]] = _NONE
    # Configuration files that are granted in the folders above the workspace, unless they hold a credential.
    above: Sequence[str] = ()
    # Those that read as empty whatever they hold: names in those folders, and patterns of paths.
    blank_above: Sequence[str] = ()
    blank: Sequence[str] = ()
    project_bins: Sequence[str] = ()
    # The operator's variables that the tool gets. Those that name a program bring it along.
    carry: Sequence[str] = ()
    program_variables: Sequence[str] = ()
    # Always; without and with `hosts`; and where the workspace is read-only.
    env: Mapping[str, str] = _NONE
    offline_env: Mapping[str, str] = _NONE
    online_env: Mapping[str, str] = _NONE
    direct_env: Mapping[str, str] = _NONE
    copy: CopyRules = CopyRules()

    # For `init`. The profile of such a project, if it does not have this file's name.
    kind: str = ""
    # Signs that a project may be of this kind, and that it surely is. Without `evidence`, a marker is enough.
    markers: Sequence[str] = ()
    evidence: Sequence[str] = ()
    # The markers that make a subfolder a project of its own, if not all do.
    manifests: Sequence[str] = ()
    # It counts only in a project of no other kind.
    alone: bool = False
    signs: Mapping[str, Sequence[str]] = _NONE
    # The lowest comes first in a project of several kinds.
    rank: int = 100
    # Kinds whose markers such a project has too, and one whose recipes follow this file's own.
    replaces: Sequence[str] = ()
    borrows: str = ""
    # The first that suits is used.
    test: Sequence[Recipe] = ()
    lint: Sequence[Recipe] = ()
    format: Sequence[Recipe] = ()
    install: Sequence[Recipe] = ()
    # Only a `caveat`, for `init` to print.
    advice: Sequence[Recipe] = ()


def parse(name: str, table: Mapping[str, Any]) -> Definition:
    """Raises TypeError for a key that means nothing."""
    keys = dict(table)
    keys["companions"] = keys.pop("with", ())
    keys["program"] = Program(**table.get("program", {}))
    keys["versions"] = Versions(**table.get("versions", {}))
    keys["stores"] = [Store(**store) for store in table.get("stores", ())]
    keys["copy"] = CopyRules(**{key: tuple(value) for key, value in table.get("copy", {}).items()})
    for job in ("test", "lint", "format", "install", "advice"):
        keys[job] = [Recipe(**recipe) for recipe in table.get(job, ())]
    return Definition(name, **keys)


def _read_all() -> dict[str, dict[str, Any]]:
    import tomllib

    tables = {}
    for name in KINDS:
        with open(f"{_FOLDER}/{name}.toml", encoding="utf-8-sig") as file:
            tables[name] = tomllib.loads(file.read())
    return tables


@functools.cache
def shipped() -> Mapping[str, Definition]:
    return {name: parse(name, table) for name, table in remembered("toolchains", "", _read_all).items()}


def with_companions(names: Iterable[str]) -> list[Definition]:
    """Those named come first, so that theirs are the programs at the front of PATH."""
    found = list(dict.fromkeys(names))
    for name in found:
        found += [other for other in shipped()[name].companions if other not in found]
    return [shipped()[name] for name in found]


@functools.cache
def copy_rules(names: tuple[str, ...] = ()) -> CopyRules:
    """What every toolchain links and leaves out, and what those named keep."""
    columns = zip(*(definition.copy for definition in shipped().values()), strict=True)
    merged = CopyRules(*(tuple(dict.fromkeys(entry for entries in column for entry in entries)) for column in columns))
    return merged._replace(keep=tuple(entry for one in with_companions(names) for entry in one.copy.keep))


def profile_text(name: str) -> str:
    """The profile of a toolchain that has no file for one."""
    return (
        f'description = "The {name} toolchain, in a copy."\n'
        f'extends = "language"\ntoolchains = ["{name}"]\nworkspace = "copy"\n'
    )
