"""The project's environment, else the active one, else the Python that a shell would run."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator

from jailbind.fs.paths import real_path
from jailbind.fs.programs import is_program
from jailbind.jail.spec import WORKSPACE
from jailbind.protocol import SCRATCH
from jailbind.toolchains import Search, Toolchain, home, managers, place, prefixes, support, text_of

_NAME = re.compile(r"(?:python|pypy)[\d.]*t?")
_PYTEST_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_PYTEST_SECTION = re.compile(r"^\s*\[(tool[.:])?pytest\b", re.MULTILINE)
# pip writes the second form where the interpreter's path is long or has a space.
_INTERPRETER = re.compile(rb"\A#!(?:/bin/sh\n'''exec' [\"']?(/[^\"'\n\0]+?)[\"']? \"\$0\"|[ \t]*(/[^\s\0]+))")


def _language() -> managers.Language:
    pyenv = place("PYENV_ROOT", "~/.pyenv")
    return managers.Language(
        programs=("python3", "python"),
        names=("python",),
        cached_as="Python",
        stores=((f"{pyenv}/versions", ""), (place("UV_PYTHON_INSTALL_DIR", managers.data_home("uv/python")), "")),
        pins=((".python-version", ""),),
        defaults=((f"{pyenv}/version", ""),),
        variable="PYENV_VERSION",
    )


def _tag(path: str) -> str:
    """How Poetry and Pipenv name the environment that they keep for a project."""
    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(path)).digest()).decode()[:8]


def _environments(search: Search) -> Iterator[str]:
    if chosen := os.environ.get("UV_PROJECT_ENVIRONMENT"):
        yield os.path.join(search.workspace, chosen)
    yield from search.nearby(".venv", "venv", "env", ".pixi/envs/default", ".conda")
    if os.environ.get("VIRTUAL_ENV"):
        yield place("VIRTUAL_ENV", "/")
    poetry = place("POETRY_CACHE_DIR", f"{place('XDG_CACHE_HOME', '~/.cache')}/pypoetry")
    for folder in dict.fromkeys((search.cwd, search.workspace)):
        kept = prefixes.matching(place("POETRY_VIRTUALENVS_PATH", f"{poetry}/virtualenvs"), f"*-{_tag(folder)}-py*")
        yield from sorted(kept, key=os.path.getmtime, reverse=True)
        pipenv = place("WORKON_HOME", managers.data_home("virtualenvs"))
        yield from prefixes.matching(pipenv, f"*-{_tag(f'{folder}/Pipfile')}")
    # conda activates `base` in every shell, so that says less than the project's own file does.
    if os.environ.get("CONDA_PREFIX") and os.environ.get("CONDA_DEFAULT_ENV") != "base":
        yield place("CONDA_PREFIX", "/")
    known = text_of(f"{home()}/.conda/environments.txt").splitlines()
    for file in search.nearby("environment.yml", "environment.yaml"):
        if name := re.search(r"""^name:[ \t]*["']?([\w.-]+)""", text_of(file), re.MULTILINE):
            yield from (prefix for prefix in known if prefix.endswith(f"/envs/{name[1]}"))
    if os.environ.get("CONDA_PREFIX"):
        yield place("CONDA_PREFIX", "/")


def _installation(program: str, search: Search) -> list[str] | None:
    """What an interpreter needs, if `program` leads to one. A link in the workspace could lead anywhere."""
    real, prefix = real_path(program), prefixes.of(program)
    name = os.path.basename(real)
    if not (_NAME.fullmatch(name) and prefixes.matching(prefix, "lib*/python*/os.py", "lib*/pypy*/os.py")):
        return None
    own = (f"bin/{name}", "lib/python[23]*", "lib64/python[23]*", "lib/libpython*", "lib64/libpython*")
    return prefixes.installation(prefix, search, own) + (prefixes.parts("/etc", search, "python3*"))


def _is_venv(prefix: str) -> bool:
    return os.path.isfile(f"{prefix}/pyvenv.cfg")


def _needs(program: str, search: Search) -> list[str] | None:
    """The same, with the virtual environment that `program` is in."""
    prefix = os.path.dirname(os.path.dirname(program))
    if not _is_venv(prefix):
        return _installation(program, search)
    bases = [program]
    # An environment that was made with --copies names its interpreter only here.
    if folder := re.search(r"^home[ \t]*=[ \t]*(/.*)", text_of(f"{prefix}/pyvenv.cfg"), re.MULTILINE):
        bases += [os.path.join(folder[1].strip(), name) for name in ("python3", "python")]
    for base in bases:
        if (found := _installation(base, search)) is not None:
            return found + prefixes.installation(real_path(prefix), search, ("pyvenv.cfg", "lib/python[23]*"))
    return None


def _interpreter_of(script: str) -> str | None:
    try:
        with open(os.open(script, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            found = _INTERPRETER.match(file.read(4096))
    except OSError:
        return None
    return found and os.fsdecode(found[1] or found[2])


def _for_script(search: Search, bin_folder: str) -> tuple[list[str], dict[str, str]]:
    """A script may belong to another environment than the project's, as those that pipx installs do."""
    name = search.program
    found = [name] if "/" in name else [f"{bin_folder}/{name}", *search.on_path(name)]
    for script in filter(is_program, found):
        if not managers.is_shim(script):
            interpreter = _interpreter_of(script)
            if interpreter and (read := _needs(interpreter, search)) is not None:
                return read, {name: script}
            break
    return [], {}


def _choose(search: Search) -> Iterator[str]:
    if _NAME.fullmatch(name := os.path.basename(search.program)):
        if "/" in search.program:
            yield search.program
        elif name not in ("python", "python3"):
            yield from filter(is_program, (f"{prefix}/bin/{name}" for prefix in _environments(search)))
            yield from managers.candidates(_language()._replace(programs=(name,)), search)
    # A script's own interpreter is in its first line, so what lies beside it says nothing.
    environments = (f"{prefix}/bin/python" for prefix in _environments(search))
    yield from managers.candidates(_language(), search._replace(program=""), environments)


def _pytest_options(search: Search) -> str:
    # The workspace may be read-only, and pytest's cache would carry one call's failures into the next.
    options = f'-o "cache_dir={SCRATCH}/.pytest_cache"'
    own = filter(os.path.isfile, search.nearby(*_PYTEST_FILES))
    if any("pytest" in os.path.basename(file) or _PYTEST_SECTION.search(text_of(file)) for file in own):
        return options
    # Without a configuration pytest looks for one in every folder above, and stops at a file that it cannot read.
    steps = (search.tool_folder if search.profile.workspace == "copy" else search.workspace).split("/")
    above = ("/".join([*steps[:end], name]) for end in range(1, len(steps)) for name in (*_PYTEST_FILES, "setup.py"))
    if any(map(os.path.isfile, above)):
        options += f' -c /dev/null "--rootdir={WORKSPACE}" "--confcutdir={WORKSPACE}"'
    return options


def find(search: Search) -> Toolchain:
    for program in _choose(search):
        if (read := _needs(program, search)) is not None:
            break
    else:
        return Toolchain()
    bin_folder = os.path.dirname(program)
    env, leading, folder = {"PYTEST_ADDOPTS": _pytest_options(search)}, {}, None
    if _is_venv(prefix := os.path.dirname(bin_folder)):
        env["VIRTUAL_ENV"] = prefix
    else:
        # HOME is scratch in the jail, so `pip install --user` packages must be pointed to.
        user = env["PYTHONUSERBASE"] = place("PYTHONUSERBASE", "~/.local")
        read += search.operators(*prefixes.matching(user, "lib/python*/site-packages"))
    if search.profile.workspace == "copy":
        startup = text_of(os.path.join(os.path.dirname(__file__), "python_startup.py"))
        leading["PYTHONPATH"] = folder = support.furnish(search, {"sitecustomize.py": startup.encode()})
        env |= {"JAILBIND_WORKSPACE": search.workspace, "JAILBIND_COPY": WORKSPACE}
    more, scripts = _for_script(search, bin_folder)
    programs = {**scripts, "python": program, "python3": program}
    return Toolchain((bin_folder,), (*read, *more), env, leading, programs, folder)
