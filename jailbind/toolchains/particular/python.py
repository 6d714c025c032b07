"""The project's environment, else the active one, else the Python that a shell would run."""

import os
import re
from collections.abc import Iterator

from jailbind.fs.paths import beneath, lies_under, real_path
from jailbind.jail import places
from jailbind.jail.facts import Supply
from jailbind.jail.grants import SYSTEM
from jailbind.toolchains import executables, managers, prefixes, resolver, support
from jailbind.toolchains.definitions import Definition
from jailbind.toolchains.particular import editables, environments
from jailbind.toolchains.search import Search

_NAME = re.compile(r"(?:python|pypy)[\d.]*t?")
_PYTEST_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_PYTEST_SECTION = re.compile(r"^[ \t]*\[(tool[.:])?pytest\b", re.MULTILINE)


def _without_packages(real: str, search: Search) -> Supply:
    """An interpreter and its standard library, without what has been installed into it."""
    prefix = prefixes.of(real)
    libraries = ("lib*/*.so", "lib*/*.so.*", "lib*/python[23]*/*", "lib*/pypy*/*", "lib*/tcl*", "lib*/tk*")
    data = ("include/python*", "share/terminfo", "share/zoneinfo", *prefixes.CERTIFICATES)
    found = prefixes.parts(prefix, search, *libraries, *data) + prefixes.managed_libraries(prefix, search)
    read = (real, *(path for path in found if not path.endswith("/site-packages")))
    return Supply(read=read, listed=tuple(prefixes.parts(prefix, search, "lib*/python[23]*", "lib*/pypy*")))


def _base(definition: Definition, program: str, search: Search, trusted: bool) -> Supply | None:
    """What an interpreter needs, if `program` leads to one. A link in the workspace could lead anywhere."""
    real, prefix = real_path(program), prefixes.of(program)
    if not (_NAME.fullmatch(os.path.basename(real)) and search.matching(prefix, *definition.program.landmarks)):
        return None
    if beneath(real, search.workspace) or lies_under(real, SYSTEM):
        return Supply()
    if not (trusted or environments.belongs(prefix, search)):
        versions = managers.installed(definition.versions, definition.program.names, search)
        if not any(prefixes.of(path) == prefix for _, path in versions) or search.exists(f"{prefix}/conda-meta"):
            return _without_packages(real, search)
    return Supply(read=tuple(prefixes.installation(prefix, search, definition.program.own)))


def _needs(definition: Definition, program: str, search: Search, trusted: bool) -> Supply | None:
    """The same, with the virtual environment that `program` is in. `trusted`: the workspace did not choose it."""
    prefix = os.path.dirname(os.path.dirname(program))
    if not environments.is_virtual(prefix, search):
        return _base(definition, program, search, trusted)
    if not (trusted or environments.belongs(real_path(prefix), search)):
        environments.pass_over("a version file or a script", search)
        return None
    bases = [program]
    # An environment that was made with --copies names its interpreter only here.
    if folder := re.search(r"^home[ \t]*=[ \t]*(/.*)", search.text(f"{prefix}/pyvenv.cfg"), re.MULTILINE):
        bases += [os.path.join(folder[1].strip(), name) for name in ("python3", "python")]
    for base in bases:
        if (found := _base(definition, base, search, not beneath(real_path(prefix), search.workspace))) is not None:
            own = prefixes.installation(real_path(prefix), search, ("pyvenv.cfg", "lib/python[23]*"))
            return resolver.merged(found, Supply(read=tuple(own)))
    return None


def _for_script(definition: Definition, search: Search, bin_folder: str) -> Supply:
    """A script may belong to another environment than the project's, as those that pipx installs do."""
    name = search.program
    scripts = [name] if "/" in name else [f"{bin_folder}/{name}", *search.on_path(name)]
    for script in filter(search.is_program, scripts):
        if not managers.is_shim(script):
            interpreter = executables.interpreter_of(script)
            found = _needs(definition, interpreter, search, bool(search.operators(script))) if interpreter else None
            return Supply() if found is None else found._replace(programs={name: script})
    return Supply()


def _choose(definition: Definition, search: Search) -> Iterator[tuple[str, bool]]:
    """Each interpreter, best first, and whether the operator alone chose it."""
    name = os.path.basename(search.program)
    if _NAME.fullmatch(name) and "/" in search.program:
        yield search.program, bool(search.operators(search.program))
    exact = [name] if _NAME.fullmatch(name) and name not in definition.program.names else []
    for names in (exact, definition.program.names) if exact else (definition.program.names,):
        own = (f"{prefix}/bin/{exact[0] if names is exact else 'python'}" for prefix in environments.of_project(search))
        yield from ((program, False) for program in own if search.is_program(program))
        # A version file in the workspace can name one of pyenv's virtual environments.
        yield from ((program, False) for program in managers.candidates(definition, names, search))


def _pytest_limit(search: Search) -> Supply:
    """Without a configuration of its own, pytest takes one from above, and lists each folder from there down."""
    own = filter(search.exists, search.nearby(*_PYTEST_FILES))
    if any("pytest" in os.path.basename(file) or _PYTEST_SECTION.search(search.text(file)) for file in own):
        return Supply()
    if not any(map(search.exists, search.above(*_PYTEST_FILES, "setup.py"))):
        return Supply()
    if any(map(search.exists, search.above("conftest.py"))):
        search.notes.append("a conftest.py above the workspace cannot be read, so pytest does not load it")
    # Its cache would go beside that configuration too. TOX_ENV_DIR moves it, whether or not the cache plugin is on.
    limit = places.parse('"--confcutdir={workspace}"')
    return Supply(env={"TOX_ENV_DIR": places.parse("{scratch}")}, leading={"PYTEST_ADDOPTS": limit})


def _tox(search: Search) -> Supply:
    """tox uses the environments that it has already made, where they are, and installs nothing."""
    settings = (
        "package=skip",
        "env_log_dir={scratch}/tox/{{env_name}}/log",
        "env_tmp_dir={scratch}/tox/{{env_name}}/tmp",
    )
    # The second name is the section's in TOML.
    overrides = [f"{section}.{setting}" for section in ("testenv", "env_run_base") for setting in settings]
    overrides += [f"{section}.pass_env+=PYTHONPATH,JAILBIND_*" for section in ("testenv", "env_run_base")]
    return Supply(
        env={
            "TOX_WORK_DIR": f"{search.cwd}/.tox",
            "TOX_SKIP_ENV_INSTALL": "1",
            "TOX_OVERRIDE": places.parse(";".join([*overrides, "tox.temp_dir={scratch}/tox/tmp"])),
        }
    )


def find(definition: Definition, search: Search) -> Supply | None:
    for program, trusted in _choose(definition, search):
        if (needed := _needs(definition, program, search, trusted)) is not None:
            break
    else:
        return None
    bin_folder = os.path.dirname(program)
    prefix, further = os.path.dirname(bin_folder), environments.further(search)
    others = (_needs(definition, f"{other}/bin/python", search, False) or Supply() for other in further)
    # In a copy, uv would not know the project's .venv for the one that is active.
    uv = ["UV_PROJECT_ENVIRONMENT"] if any(map(search.exists, search.nearby("uv.lock"))) else []
    chosen = Supply(
        bins=(bin_folder,),
        read=tuple(prefixes.parts("/etc", search, "python3*")),
        env=dict.fromkeys(("VIRTUAL_ENV", *uv), prefix) if environments.is_virtual(prefix, search) else {},
        programs={"python": program, "python3": program},
    )
    found = [_for_script(definition, search, bin_folder), chosen, needed, *others, _pytest_limit(search)]
    uses_tox = not search.profile.write and any(f"{search.cwd}/.tox" == os.path.dirname(other) for other in further)
    found += [_tox(search), editables.startup(search)] if uses_tox else []
    # An interpreter that is granted without its packages has no editable install to show.
    with_packages = [] if needed.listed and not environments.is_virtual(prefix, search) else [prefix]
    found.append(editables.supply([*with_packages, *further, search.folder("user")], search))
    if not os.path.lexists(f"{bin_folder}/python"):
        # Debian has only python3, and a recipe's script says `python`.
        folder = support.furnish(search, {"python": program})
        found.append(Supply(bins=(folder,), support=(folder,)))
    return resolver.merged(*found)
