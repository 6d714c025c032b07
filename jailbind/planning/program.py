"""Which file a tool's first word stands for."""

import os
from collections.abc import Mapping, Sequence

from jailbind.errors import ProgramMissing
from jailbind.fs import programs
from jailbind.fs.paths import beneath
from jailbind.jail import places
from jailbind.jail.facts import Supply
from jailbind.jail.plan import search_path
from jailbind.workspace.workspace import Workspace

_OWN = "; one in the project's own environment needs that language's profile, such as python or node"


def named(written: str, cwd: str, known: Mapping[str, places.Text]) -> str:
    """A bare name, or an absolute path."""
    name = places.show(places.fill(places.parse(written), known))
    return os.path.normpath(os.path.join(cwd, os.path.expanduser(name))) if "/" in name else name


def only_in_draft(name: str, workspace: Workspace) -> str | None:
    """The digest of a program that the draft has made, or has made executable."""
    if not (workspace.draft and beneath(name, workspace.root)) or programs.is_program(name):
        return None
    return workspace.draft.overlay().program(name[len(workspace.root) + 1 :])


def find(name: str, supplies: Sequence[Supply], root: str, known: Mapping[str, places.Text], language: bool) -> str:
    """Raises ProgramMissing."""
    candidates = [name]
    if "/" not in name:
        candidates = [supply.programs[name] for supply in supplies if name in supply.programs]
        candidates += [f"{places.show(places.fill(folder, known))}/{name}" for folder in search_path(supplies)]
    found = next(filter(programs.is_program, candidates), None)
    if found is None and "/" not in name:
        found = next(programs.on_path((name,), root), None)
    if found is None:
        raise ProgramMissing("" if "/" in name or language else _OWN)
    return found
