"""The program that a version manager's shim would run, worked out from the files that it would read.

A version that the workspace names is only ever compared with the names of what is installed.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from jailbind.fs.paths import ancestors, real_path
from jailbind.fs.programs import SYSTEM_PATH
from jailbind.toolchains.definitions import Definition, Versions
from jailbind.toolchains.search import Search

_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_MISE_FILES = ("mise.local.toml", ".mise.local.toml", "mise.toml", ".mise.toml", ".config/mise/config.toml")
_FIRST_WORD = r"\A(?:\s*#.*\n)*\s*(\S+)"
# A version's name, and its program.
Installed = list[tuple[str, str]]


def _numbers(label: str) -> tuple[int, ...]:
    found = _NUMBER.search(label[:100])
    return tuple(map(int, found[0].split("."))) if found else ()


def installed(versions: Versions, programs: Sequence[str], search: Search) -> Installed:
    """Newest first."""
    patterns = [*versions.installed]
    patterns += [f"${{{manager}}}/installs/{name}/*" for manager in ("asdf", "mise") for name in versions.names]
    caches = search.find(f"${{tool_cache}}/{versions.tool_cache}") if versions.tool_cache else []
    stores = [
        (search.expand(pattern.partition("/*")[0] + "/")[:-1], pattern.partition("/*")[2]) for pattern in patterns
    ]
    found = [
        (program[len(folder) + 1 :].partition("/")[0], program)
        for folder, tail in (*stores, *((cache, "/*") for cache in caches))
        if folder
        for program in search.matching(folder, *(f"*{tail}/bin/{name}" for name in programs))
    ]
    # A bare number is the usual build: 3.10.4 comes before pypy3.10-7.3.
    return sorted(found, key=lambda one: (one[0].lstrip("v")[:1].isdigit(), _numbers(one[0])), reverse=True)


def _named_in(files: Iterable[tuple[str, str]], search: Search) -> Iterator[str]:
    for path, pattern in files:
        if path and (found := re.search(pattern or _FIRST_WORD, search.text(path)[:20000], re.MULTILINE)):
            yield found[1]


def _pinned(versions: Versions, search: Search) -> Iterator[str]:
    if chosen := search.variables.get(versions.variable):
        yield chosen.partition(":")[0]
    names = "|".join(versions.names)
    pins = [*versions.pins.items(), (".tool-versions", rf"^(?:{names})[ \t]+(\S+)")]
    pins += [(name, rf"""^(?:{names})[ \t]*=[^"'\n]*["']([^"'\n]+)""") for name in _MISE_FILES]
    files = ((f"{folder}/{name}", pattern) for folder in ancestors(search.cwd) for name, pattern in pins)
    yield from _named_in(files, search)


def _matching(wanted: Iterable[str], choices: Installed) -> Iterator[str]:
    for version in wanted if choices else ():
        yield from (program for label, program in choices if label == version)
        if numbers := _numbers(version):
            yield from (program for label, program in choices if _numbers(label)[: len(numbers)] == numbers)


def is_shim(program: str) -> bool:
    return "/shims/" in program or os.path.basename(real_path(program)) in ("volta-shim", "mise")


def _preferred(definition: Definition, names: Sequence[str], search: Search) -> Iterator[str]:
    versions = definition.versions
    yield from search.paths(definition.program.first)
    choices = installed(versions, names, search)
    defaults = [(search.expand(path), pattern) for path, pattern in versions.defaults.items()]
    for program in search.on_path(*names):
        # A version that the operator has put on PATH is the one that runs unjailed, whatever the project pins.
        if versions.pins_win or is_shim(program) or os.path.dirname(program) in SYSTEM_PATH:
            yield from _matching(_pinned(versions, search), choices)
        yield from _matching(_named_in(defaults, search), choices) if is_shim(program) else (program,)
    # An editor or a service starts programs without the shell's set-up, so nothing of a manager's is on PATH.
    yield from _matching(_pinned(versions, search), choices)
    yield from _matching(_named_in(defaults, search), choices)
    yield from (program for _, program in choices)
    yield from (f"{folder}/{name}" for folder in SYSTEM_PATH for name in names)
    yield from search.paths(definition.program.last)


def candidates(definition: Definition, names: Sequence[str], search: Search) -> Iterator[str]:
    """The operator's programs of these names, best first. The caller checks that each is what it seems."""
    return (path for path in _preferred(definition, names, search) if search.is_program(path) and not is_shim(path))
