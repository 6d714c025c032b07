"""A profile's toolchains, worked out against this host into what they add to a jail."""

import importlib
import os
import re
import shlex
from collections.abc import Iterator
from typing import Any

from jailbind.fs.paths import real_path
from jailbind.fs.programs import SYSTEM_PATH
from jailbind.jail import places
from jailbind.jail.facts import Supply
from jailbind.jail.places import Text
from jailbind.toolchains import managers, operators_path, prefixes, support
from jailbind.toolchains.definitions import Definition, Store, with_companions
from jailbind.toolchains.search import Search

_PLACES = ("workspace", "scratch", "cache", "proxy")


def merged(*supplies: Supply) -> Supply:
    """The earlier one's folders come first on PATH, and the later one's variables win."""
    fields: dict[str, Any] = {}
    for name, empty in Supply()._asdict().items():
        values = [getattr(supply, name) for supply in supplies]
        if isinstance(empty, tuple):
            fields[name] = tuple(dict.fromkeys(item for value in values for item in value))
        else:
            fields[name] = {key: item for value in values for key, item in value.items()}
    return Supply(**fields)


def candidates(definition: Definition, search: Search) -> Iterator[str]:
    names = definition.program.names
    if "/" in search.program and search.operators(search.program):
        # /opt/node/bin/npm means the node beside it.
        yield from filter(search.is_program, (f"{os.path.dirname(search.program)}/{name}" for name in names))
    yield from managers.candidates(definition, names, search)


def _prefix(definition: Definition, program: str, search: Search) -> str | None:
    """That of the installation which `program` belongs to, if it is a real one."""
    prefix, landmarks = prefixes.of(program), definition.program.landmarks
    if not landmarks or prefix == "/usr" or search.matching(prefix, *landmarks):
        return prefix
    above = os.path.dirname(prefix)
    return above if not prefixes.is_shared(above, search) and search.matching(above, *landmarks) else None


def installation(definition: Definition, program: str, search: Search) -> Supply | None:
    if not search.operators(program) or (prefix := _prefix(definition, program, search)) is None:
        return None
    search.folders = {**search.folders, "prefix": [prefix]}
    read = prefixes.installation(prefix, search, definition.program.own, definition.program.parts)
    named, real = os.path.dirname(program), real_path(program)
    # Debian's /usr/bin/java leads to a folder that has the JDK's other programs too.
    folder = os.path.dirname(real) if os.path.basename(real) == os.path.basename(program) else named
    wrappers: tuple[str, ...] = ()
    if definition.program.wrapper and search.profile.scratch:
        script = f"#!/bin/sh\nprogram={shlex.quote(real)}\n{definition.program.wrapper}"
        wrappers = (support.furnish(search, {os.path.basename(program): os.fsencode(script)}),)
    return Supply(bins=(*wrappers, folder), read=(*read, *operators_path.needs_of(real, search)), support=wrappers)


def _text(written: str, search: Search) -> Text:
    parts = places.parse(written.replace("${", "$\\{"), _PLACES)
    return places.join(
        *(("", part, "") if at & 1 else search.expand(part.replace("$\\{", "${")) for at, part in enumerate(parts))
    )


def _store(store: Store, search: Search) -> Supply:
    if store.project and (own := search.own_store(store.project, store.filled)):
        return Supply(env={store.variable: own})
    folder = "" if store.offline and search.profile.hosts else search.expand(store.folder)
    if folder and (read := search.operators(*(search.matching(folder, *store.parts) if store.parts else [folder]))):
        return Supply(read=tuple(read), env={store.variable: folder})
    return Supply(env={store.variable: _text(store.otherwise, search)} if store.otherwise else {})


def _settings(definition: Definition, search: Search) -> Supply:
    """Tools look for these in each folder above their own, and give up at one that they cannot read."""
    read, blank = [], [path for pattern in definition.blank for path in search.find(pattern)]
    blank += filter(search.exists, search.above(*definition.blank_above))
    for path in filter(os.path.isfile, filter(search.exists, search.above(*definition.above))):
        # A link to a file of another name could lead anywhere. Dotfile managers keep the name.
        if not (real := search.operators(path)) or os.path.basename(real[0]) != os.path.basename(path):
            continue
        if support.holds_credential(search.text(path)):
            name = os.path.relpath(path, search.workspace)
            search.notes.append(f"{name} was withheld, because it seems to hold a credential")
            # An empty file is no JSON.
            blank += [] if path.endswith(".json") else [path]
        else:
            read += real
    return Supply(read=tuple(read), blank=tuple(blank))


def _environment(definition: Definition, search: Search) -> dict[str, Text]:
    profile = search.profile
    written = {**definition.env, **(definition.online_env if profile.hosts else definition.offline_env)}
    written |= definition.direct_env if profile.workspace == "direct" else {}
    env: dict[str, Text] = {name: search.variables[name] for name in definition.carry if search.variables.get(name)}
    return env | {name: _text(value, search) for name, value in written.items()}


def _declared(definition: Definition, search: Search) -> Supply:
    """All that the file states beside its program."""
    env = _environment(definition, search)
    read = search.operators_matching(*definition.read)
    for name, patterns in definition.search_paths.items():
        if found := search.operators_matching(*filter(None, patterns)):
            env[name] = ":".join(found) + (":" if "" in patterns else "")
            read += found
    for name in definition.program_variables:
        # One word only: `sccache gcc` needs a server outside the jail.
        if re.fullmatch(r"[\w./+-]+", program := search.variables.get(name, "")):
            env[name] = program
            for real in search.operators(program) if program.startswith("/") else ():
                read += operators_path.needs_of(real, search)
    folders = (path for path in search.nearby(*definition.project_bins) if real_path(path) == path)
    bins = [("", "workspace", path[len(search.workspace) :]) for path in folders if search.exists(path)]
    own = Supply(bins=tuple(bins), read=tuple(read), env=env)
    return merged(own, _settings(definition, search), *(_store(store, search) for store in definition.stores))


def first_installation(definition: Definition, search: Search) -> Supply | None:
    found = (installation(definition, program, search) for program in candidates(definition, search))
    supply = next((supply for supply in found if supply is not None), None)
    return Supply() if supply is None and (definition.program.optional or not definition.program.names) else supply


def resolve(definition: Definition, search: Search) -> Supply:
    """Empty if the toolchain is not installed."""
    search = search.within(definition.folders, definition.saved_variables)
    find = first_installation
    if definition.code:
        find = importlib.import_module(f"jailbind.toolchains.particular.{definition.code}").find
    if (found := find(definition, search)) is None:
        return Supply()
    declared = _declared(definition, search)
    # As under `npm run`, the project's own commands come before those that lie beside the interpreter.
    supply = merged(declared, found)
    return supply._replace(bins=(*found.bins, *declared.bins)) if definition.code else supply


def supply_for(search: Search) -> Supply:
    """The profile's toolchains, and the programs on the operator's PATH."""
    found = [resolve(definition, search) for definition in with_companions(search.profile.toolchains)]
    # The system's folders take their place on the operator's PATH, or one toolchain there would shadow the others.
    found = [one._replace(bins=tuple(folder for folder in one.bins if folder not in SYSTEM_PATH)) for one in found]
    whole = merged(*found, operators_path.supply(search))
    # The first toolchain is the project's, so its choice of a program stands.
    programs = merged(*reversed(found)).programs
    return whole._replace(programs=programs, consulted=tuple(sorted(search.consulted)), notes=tuple(search.notes))
