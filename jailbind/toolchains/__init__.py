"""Finding a language's toolchain by reading files. Nothing is run: the workspace may have supplied it.

Each module named in KINDS has `find(search: Search) -> Toolchain`.
"""

import importlib
import os
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from jailbind.fs import programs
from jailbind.fs.files import read_small
from jailbind.fs.paths import ancestors, beneath, real_path
from jailbind.jail.spec import Profile

KINDS = ("python", "node", "rust", "go", "jvm", "cc")
_NONE: Mapping[str, str] = MappingProxyType({})


class Search(NamedTuple):
    workspace: str
    # The tool's working folder in the workspace, and its argv[0]: a bare name or an absolute path.
    cwd: str
    program: str
    profile: Profile
    tool_folder: str
    # Where CACHE is, for files that must name it.
    cache: str

    def on_path(self, *names: str) -> Iterator[str]:
        return programs.on_path(names, self.workspace)

    def nearby(self, *names: str) -> Iterator[str]:
        """These names in the tool's folder, then in each above it up to the workspace."""
        for folder in ancestors(self.cwd):
            if beneath(folder, self.workspace):
                yield from (f"{folder}/{name}" for name in names)

    def own_store(self, name: str) -> str | None:
        """Dependencies that the project keeps in its own tree. It is covered by the workspace's grant."""
        path = f"{self.workspace}/{name}"
        if real_path(path) != path or not os.path.isdir(path):
            return None
        # An install that failed leaves an empty one, which must not stand in for the operator's.
        return path if self.profile.write or os.listdir(path) else None

    def operators(self, *paths: str) -> list[str]:
        """Those of the operator's own paths that can be granted, resolved."""
        found = (programs.resolve_outside(path, self.workspace) for path in paths if os.path.exists(path))
        return [path for path in found if path and not beneath(home(), path)]


class Toolchain(NamedTuple):
    # Folders for the front of PATH. These, and the values in `env`, may hold the PLACES of jail.spec.
    bins: tuple[str, ...] = ()
    # Resolved paths, granted read-only with no search for secrets: never a folder that holds credentials.
    read: tuple[str, ...] = ()
    env: Mapping[str, str] = _NONE
    # Put in front of what the profile sets, rather than replaced by it.
    leading: Mapping[str, str] = _NONE
    # What an argv[0] stands for, where that is not simply the first match on PATH.
    programs: Mapping[str, str] = _NONE
    # A folder from `support.furnish`, granted read-only.
    support: str | None = None

    def extend(self, env: dict[str, str]) -> None:
        for name, value in self.leading.items():
            env[name] = (":" if name.endswith("PATH") else " ").join(filter(None, (value, env.get(name))))


def home() -> str:
    return real_path(os.path.expanduser("~"))


def place(variable: str, default: str) -> str:
    """The folder that one of the operator's variables names, or else the usual one."""
    value = os.environ.get(variable, "")
    return os.path.normpath(value if value.startswith("/") else os.path.expanduser(default))


def text_of(path: str) -> str:
    return (read_small(path) or b"").decode("utf-8-sig", "replace").replace("\0", "")


def find(kind: str, search: Search) -> Toolchain:
    found: Toolchain = importlib.import_module(f"{__name__}.{kind}").find(search)
    return found
