"""Finding a language's toolchain by reading files. Nothing is run: the workspace may have supplied it.

Each module here has `find(search: Search) -> Toolchain`.
"""

import importlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from jailbind.places import beneath

KINDS = ("python",)


@dataclass(frozen=True, kw_only=True)
class Search:
    workspace: str
    # The tool's working folder in the workspace, and its argv[0].
    cwd: str
    program: str
    environ: Mapping[str, str]

    def on_path(self, *names: str) -> Iterator[str]:
        """Programs on the operator's PATH, in its order. The workspace's own folders are passed over."""
        for folder in self.environ.get("PATH", "").split(":"):
            if folder.startswith("/") and not self.in_workspace(folder):
                yield from filter(is_program, (os.path.join(folder, name) for name in names))

    def in_workspace(self, path: str) -> bool:
        """Whether the workspace's content could have a say in where this absolute path leads."""
        steps = path.split("/")
        return any(
            beneath(os.path.realpath("/".join(steps[:end]) or "/"), self.workspace) for end in range(1, len(steps) + 1)
        )


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    # Folders for the front of PATH.
    bins: tuple[str, ...] = ()
    # Granted read-only, with no search for secrets: never a folder that holds credentials.
    read: tuple[str, ...] = ()
    # Values may hold the PLACES of jail.spec.
    env: Mapping[str, str] = field(default_factory=dict)
    # What an argv[0] stands for, where that is not simply the first match on PATH.
    programs: Mapping[str, str] = field(default_factory=dict)


def is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def find(kind: str, search: Search) -> Toolchain:
    found: Toolchain = importlib.import_module(f"{__name__}.{kind}").find(search)
    return found
