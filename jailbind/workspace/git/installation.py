"""The user's own git, and the programs that its filters run."""

import os
import re
from collections.abc import Iterable

from jailbind.fs import programs
from jailbind.fs.paths import real_path
from jailbind.workspace.git.config import Setting

# Code and templates only: an installation's `etc` can hold credentials. Homebrew keeps libraries in the last two.
_CODE = ("lib", "lib64", "libexec/git-core", "share/git-core", "Cellar", "opt")
_FIRST_WORD = re.compile(r"""\s*["']?([^\s"';|&]+)""")


def find_git(workspace: str) -> str | None:
    system = (f"{folder}/git" for folder in programs.SYSTEM_PATH)
    found = (*programs.on_path(("git",), workspace), *filter(programs.is_program, system))
    return next((path for path in found if programs.resolve_outside(path, workspace)), None)


def prefix_of(program: str) -> str:
    return os.path.dirname(os.path.dirname(real_path(program)))


def needed_by(program: str, workspace: str) -> list[str]:
    """What must be readable for this program to run."""
    prefixes = {prefix_of(program), real_path(os.path.dirname(os.path.dirname(program)))} - {"/", "/usr"}
    # Elsewhere, a folder named `lib` or `opt` can be anything.
    installed = prefixes - {os.path.realpath(os.path.expanduser("~"))} if "/bin/" in program else set()
    folders = filter(os.path.isdir, (f"{prefix}/{part}" for prefix in sorted(installed) for part in _CODE))
    return list(filter(None, (programs.resolve_outside(path, workspace) for path in (program, *folders))))


def filter_programs(user: Iterable[Setting], local: Iterable[Setting], workspace: str) -> list[str]:
    """The repository's own settings can name only what is on PATH, since the workspace widens no grant."""
    found: list[str] = []
    for settings, is_users in ((user, True), (local, False)):
        commands = (setting.value for setting in settings if setting.section == "filter" and setting.key != "required")
        for name in (word[1] for word in map(_FIRST_WORD.match, commands) if word):
            on_path = list(programs.on_path((os.path.basename(name),), workspace))
            if "/" not in name:
                found += on_path[:1]
            elif name in on_path or (is_users and name[0] == "/" and programs.is_program(name)):
                found.append(name)
    return list(dict.fromkeys(found))
