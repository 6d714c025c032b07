"""The workspace's virtual environment, else the active one, else the first Python on PATH."""

import glob
import os
import re
from collections.abc import Iterator

from jailbind.jail.gitdata import read_small
from jailbind.jail.toolchains import Search, Toolchain, is_program
from jailbind.places import beneath

_NAME = re.compile(r"(?:python|pypy)[\d.]*t?")
_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


def _first_word(path: str) -> str | None:
    words = (read_small(path, 4096) or b"").decode("utf-8-sig", "replace").split()
    return words[0] if words else None


def _behind_shim(shim: str, search: Search) -> Iterator[str]:
    """pyenv's shim would pick a version by these files."""
    root = os.path.dirname(os.path.dirname(shim))
    chosen = (
        search.environ.get("PYENV_VERSION", "").partition(":")[0]
        or _first_word(f"{search.workspace}/.python-version")
        or _first_word(f"{root}/version")
    )
    if chosen and "/" not in chosen:
        versions = f"{glob.escape(root)}/versions/{glob.escape(chosen)}"
        for pattern in (versions, f"{versions}.*"):
            yield from sorted(glob.glob(f"{pattern}/bin/python"), reverse=True)


def _candidates(search: Search) -> Iterator[str]:
    if "/" in search.program and _NAME.fullmatch(os.path.basename(search.program)):
        yield os.path.join(search.cwd, search.program)
    for folder in dict.fromkeys((search.cwd, search.workspace)):
        yield from (f"{folder}/{name}/bin/python" for name in (".venv", "venv"))
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if search.environ.get(variable, "").startswith("/"):
            yield f"{search.environ[variable]}/bin/python"
    for program in search.on_path("python3", "python"):
        yield from _behind_shim(program, search) if "/shims/" in program else (program,)


def _installation(program: str, search: Search) -> list[str] | None:
    """What an interpreter needs, if `program` leads to one. A link in the workspace could lead anywhere."""
    real = os.path.realpath(program)
    prefix = os.path.dirname(os.path.dirname(real))
    landmarks = glob.glob(f"{glob.escape(prefix)}/lib*/*/os.py")
    if not _NAME.fullmatch(os.path.basename(real)) or not landmarks:
        return None
    home = os.path.realpath(os.path.expanduser("~"))
    if beneath(home, prefix) or prefix in (f"{home}/.local", "/usr", "/usr/local"):
        # A prefix that other programs share is not granted whole.
        libraries = glob.glob(f"{glob.escape(prefix)}/lib*/libpython*")
        return [real, *map(os.path.dirname, landmarks), *libraries, *glob.glob("/etc/python3*")]
    return _parts(prefix, search)


def _parts(prefix: str, search: Search) -> list[str]:
    # The workspace has its own grant. A link in it, such as `.venv/lib -> ~`, is not followed.
    real = os.path.realpath(prefix)
    return [] if beneath(real, search.workspace) else [f"{real}/{part}" for part in _PARTS]


def _is_venv(prefix: str) -> bool:
    return os.path.isfile(f"{prefix}/pyvenv.cfg")


def _base_of(venv: str) -> Iterator[str]:
    """The interpreter of an environment that was made with --copies."""
    home = re.search(rb"^home\s*=\s*(/[^\0\r\n]*)", read_small(f"{venv}/pyvenv.cfg") or b"", re.MULTILINE)
    if home:
        yield from (os.path.join(os.fsdecode(home[1].strip()), name) for name in ("python3", "python"))


def find(search: Search) -> Toolchain:
    for program in filter(is_program, _candidates(search)):
        prefix = os.path.dirname(os.path.dirname(program))
        bases = (program, *(_base_of(prefix) if _is_venv(prefix) else ()))
        read = next((found for base in bases if (found := _installation(base, search)) is not None), None)
        if read is None:
            continue
        env = {}
        if _is_venv(prefix):
            read += _parts(prefix, search)
            env["VIRTUAL_ENV"] = prefix
        else:
            # HOME is scratch in the jail, so `pip install --user` packages must be pointed to.
            user = env["PYTHONUSERBASE"] = search.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
            read += glob.glob(f"{glob.escape(user)}/lib/python*/site-packages")
        programs = {"python": program, "python3": program}
        return Toolchain(bins=(os.path.dirname(program),), read=tuple(read), env=env, programs=programs)
    return Toolchain()
