"""Which Python environments are this project's.

An environment holds a project's code and often its settings. The workspace can point at any, by a link or by a name,
so one outside the workspace counts only if something outside the workspace ties it to this project.
"""

import base64
import hashlib
import os
import re
from collections.abc import Iterator

from jailbind.fs.paths import beneath, lies_under, real_path
from jailbind.toolchains.search import Search

_OWN = (".venv", "venv", "env", ".pixi/envs/default", ".conda")


def is_virtual(prefix: str, search: Search) -> bool:
    return search.exists(f"{prefix}/pyvenv.cfg")


def _tag(path: str) -> str:
    """How Poetry and Pipenv name the environment that they keep for a project."""
    return base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(path)).digest()).decode()[:8]


def _kept_for_project(search: Search) -> Iterator[str]:
    for folder in dict.fromkeys((search.cwd, search.workspace)):
        kept = search.matching(search.folder("poetry"), f"*-{_tag(folder)}-py*")
        yield from sorted(kept, key=os.path.getmtime, reverse=True)
        yield from search.matching(search.folder("pipenv"), f"*-{_tag(f'{folder}/Pipfile')}")


def belongs(prefix: str, search: Search) -> bool:
    """Whether the project may have the environment at this resolved path."""
    # As in ~/.virtualenvs, conda's envs and pyenv's versions, where each is named for its project.
    store, name = os.path.split(prefix)
    is_namesake = store.endswith(("envs", "/versions")) and name == os.path.basename(search.workspace)
    if is_namesake or beneath(prefix, search.workspace):
        return True
    named = [*map(search.folder, ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")), *_kept_for_project(search)]
    if prefix in search.operators(*filter(None, named), *map(os.path.dirname, search.path)):
        return True
    granted = (os.path.expanduser(path) for path in (*search.profile.system, *search.profile.read))
    if lies_under(prefix, search.operators(*filter(os.path.isabs, granted))):
        return True
    # virtualenvwrapper and Pipenv record an environment's project in it.
    return search.text(f"{prefix}/.project").strip() == search.workspace


def pass_over(pointer: str, search: Search) -> None:
    note = (
        f"{pointer} leads to a Python environment outside the workspace, which was not used. "
        "If it is this project's, activate it before starting jailbind, or add its folder to the profile's `system`"
    )
    search.notes += [] if note in search.notes else [note]


def _pointed_at(search: Search) -> Iterator[tuple[str, str]]:
    """Each prefix, best first, with what points at it."""
    if chosen := os.environ.get("UV_PROJECT_ENVIRONMENT"):
        yield os.path.join(search.workspace, chosen), "UV_PROJECT_ENVIRONMENT"
    yield from ((path, os.path.relpath(path, search.workspace)) for path in search.nearby(*_OWN))
    yield search.folder("VIRTUAL_ENV"), "VIRTUAL_ENV"
    yield from ((path, "the project's path") for path in _kept_for_project(search))
    # conda activates `base` in every shell, so that says less than the project's own file does.
    if os.environ.get("CONDA_DEFAULT_ENV") != "base":
        yield search.folder("CONDA_PREFIX"), "CONDA_PREFIX"
    for file in search.nearby("environment.yml", "environment.yaml"):
        if name := re.search(r"""^name:[ \t]*["']?([\w.-]+)""", search.text(file), re.MULTILINE):
            known = search.text(f"{search.home}/.conda/environments.txt").splitlines()
            yield from ((path, os.path.basename(file)) for path in known if path.endswith(f"/envs/{name[1]}"))
    yield search.folder("CONDA_PREFIX"), "CONDA_PREFIX"


def of_project(search: Search) -> Iterator[str]:
    """Prefixes, best first."""
    for prefix, pointer in _pointed_at(search):
        if prefix and search.is_program(f"{prefix}/bin/python"):
            if belongs(real_path(prefix), search):
                yield prefix
            else:
                pass_over(pointer, search)


def further(search: Search) -> list[str]:
    """Those in the workspace that the project's tests may start: tox's, nox's, and those of its subprojects."""
    # Without `search`, which would then look again whenever a name is added to the workspace.
    try:
        folders = [entry.path for entry in os.scandir(search.cwd) if entry.is_dir(follow_symlinks=False)]
    except OSError:
        folders = []
    found = search.matching(search.cwd, ".tox/*", ".tox/.pkg", ".nox/*") + [f"{path}/.venv" for path in folders[:100]]
    return [prefix for prefix in found if is_virtual(prefix, search) and real_path(prefix) == prefix]
