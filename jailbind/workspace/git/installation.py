"""The user's own git. What it needs in order to run is granted with the other programs on PATH."""

import os

from jailbind.fs import programs
from jailbind.fs.paths import real_path


def find_git(workspace: str) -> str | None:
    system = (f"{folder}/git" for folder in programs.SYSTEM_PATH)
    found = (*programs.on_path(("git",), workspace), *filter(programs.is_program, system))
    return next((path for path in found if programs.resolve_outside(path, workspace)), None)


def prefix_of(program: str) -> str:
    return os.path.dirname(os.path.dirname(real_path(program)))
