"""The program that a version manager's shim would run, worked out from the files that it would read.

A version that the workspace names is only ever compared with the names of what is installed.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jailbind.fs.paths import ancestors, real_path
from jailbind.fs.programs import SYSTEM_PATH, is_program
from jailbind.toolchains import Search, place, text_of

_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_MISE_FILES = ("mise.local.toml", ".mise.local.toml", "mise.toml", ".mise.toml", ".config/mise/config.toml")
_WHOLE = r"\A(?:\s*#.*\n)*\s*(\S+)"


class Language(NamedTuple):
    programs: tuple[str, ...]
    # What asdf and mise call it, and what CI tool caches do.
    names: tuple[str, ...]
    cached_as: str
    # Folders that hold one installation for each version, with what leads from each to its prefix.
    stores: tuple[tuple[str, str], ...] = ()
    # Files that name a version, each with a pattern for it or "" for its first word: a project's, and a manager's.
    pins: tuple[tuple[str, str], ...] = ()
    defaults: tuple[tuple[str, str], ...] = ()
    variable: str = ""


def data_home(name: str) -> str:
    return f"{place('XDG_DATA_HOME', '~/.local/share')}/{name}"


def _numbers(label: str) -> tuple[int, ...]:
    found = _NUMBER.search(label[:100])
    return tuple(map(int, found[0].split("."))) if found else ()


def _installed(language: Language) -> list[tuple[str, str]]:
    """Each version's name and program, newest first."""
    roots = (place("ASDF_DATA_DIR", "~/.asdf"), place("MISE_DATA_DIR", data_home("mise")))
    stores = [(glob.escape(folder), tail) for folder, tail in language.stores]
    stores += [(f"{glob.escape(root)}/installs/{name}", "") for root in roots for name in language.names]
    stores += [(f"{glob.escape(roots[0])}/installs/golang", "/go")] if "golang" in language.names else []
    stores += [(f"{glob.escape(place('RUNNER_TOOL_CACHE', '/opt/hostedtoolcache'))}/{language.cached_as}", "/*")]
    found = [
        (os.path.basename(version), program)
        for folder, tail in stores
        for version in glob.glob(f"{folder}/*")
        for name in language.programs
        for program in glob.glob(f"{glob.escape(version)}{tail}/bin/{name}")
    ]
    # A bare number is the usual build: 3.10.4 comes before pypy3.10-7.3.
    return sorted(found, key=lambda one: (one[0].lstrip("v")[:1].isdigit(), _numbers(one[0])), reverse=True)


def _named_in(files: Iterable[tuple[str, str]]) -> Iterator[str]:
    for path, pattern in files:
        if found := re.search(pattern or _WHOLE, text_of(path)[:20000], re.MULTILINE):
            yield found[1]


def _pinned(language: Language, search: Search) -> Iterator[str]:
    if chosen := os.environ.get(language.variable):
        yield chosen.partition(":")[0]
    names = "|".join(language.names)
    pins = [*language.pins, (".tool-versions", rf"^(?:{names})[ \t]+(\S+)")]
    pins += [(name, rf"""^(?:{names})[ \t]*=[^"'\n]*["']([^"'\n]+)""") for name in _MISE_FILES]
    yield from _named_in((f"{folder}/{name}", pattern) for folder in ancestors(search.cwd) for name, pattern in pins)


def _matching(versions: Iterable[str], installed: list[tuple[str, str]]) -> Iterator[str]:
    for version in versions if installed else ():
        yield from (program for label, program in installed if label == version)
        if wanted := _numbers(version):
            yield from (program for label, program in installed if _numbers(label)[: len(wanted)] == wanted)


def is_shim(program: str) -> bool:
    return "/shims/" in program or os.path.basename(real_path(program)) in ("volta-shim", "mise")


def _preferred(language: Language, search: Search, chosen: Iterable[str]) -> Iterator[str]:
    if "/" in search.program and search.operators(search.program):
        # /opt/node/bin/npm means the node beside it.
        yield from (f"{os.path.dirname(search.program)}/{name}" for name in language.programs)
    yield from chosen
    installed = _installed(language)
    for program in search.on_path(*language.programs):
        # A version that the operator has put on PATH is the one that runs unjailed, whatever the project pins.
        if is_shim(program) or os.path.dirname(program) in SYSTEM_PATH:
            yield from _matching(_pinned(language, search), installed)
        yield from _matching(_named_in(language.defaults), installed) if is_shim(program) else (program,)
    # An editor or a service starts programs without the shell's set-up, so nothing of a manager's is on PATH.
    yield from _matching((*_pinned(language, search), *_named_in(language.defaults)), installed)
    yield from (program for _, program in installed)
    yield from (f"{folder}/{name}" for folder in SYSTEM_PATH for name in language.programs)


def candidates(language: Language, search: Search, chosen: Iterable[str] = ()) -> Iterator[str]:
    """Programs, best first. `chosen` come before any on PATH. The caller checks that each is what it seems."""
    return (path for path in _preferred(language, search, chosen) if is_program(path) and not is_shim(path))
