"""The programs on the operator's PATH, each with its libraries and its interpreter.

A folder on PATH can be anything, the home folder included. So only its executable files are granted, unless it is
plainly the `bin` of one installation.
"""

import os
import re

from jailbind.fs.paths import lies_under, real_path
from jailbind.fs.programs import SYSTEM_PATH, is_program
from jailbind.jail.facts import Supply
from jailbind.jail.grants import SYSTEM
from jailbind.toolchains import executables, managers, prefixes
from jailbind.toolchains.search import Search

_ALWAYS_READABLE = frozenset(SYSTEM)
# Enough for a script that a virtual environment's Python runs, which in turn is a link.
_DEEPEST = 3


def _libraries(folder: str, search: Search) -> list[str]:
    if not search.operators(folder) and real_path(folder) != search.home:
        return []
    return search.operators(*search.matching(folder, "*.so", "*.so.*"))


def _of_prefix(prefix: str, search: Search) -> list[str]:
    if prefix == f"{search.home}/.local":
        # Not share: programs keep their logins there.
        return prefixes.parts(prefix, search, "lib", "lib64", "libexec")
    if prefixes.is_shared(prefix, search):
        return _libraries(f"{prefix}/lib", search)
    return prefixes.installation(prefix, search)


def _of_environment(prefix: str, search: Search, depth: int) -> list[str]:
    """A virtual environment also needs the Python that it was made from."""
    read = _of_prefix(prefix, search)
    if search.exists(f"{prefix}/pyvenv.cfg"):
        read += [
            path for base in search.operators(f"{prefix}/bin/python") for path in needs_of(base, search, depth + 1)
        ]
    return read


def needs_of(real: str, search: Search, depth: int = 0) -> list[str]:
    """What one of the operator's programs needs in order to run."""
    if lies_under(real, _ALWAYS_READABLE) or depth > _DEEPEST:
        return []
    folder, read = os.path.dirname(real), [real]
    if package := re.match(r".*?/node_modules(?=/)", real):
        read += search.operators(package[0])
    elif os.path.basename(folder) in ("bin", "sbin"):
        read += [path for path in _of_prefix(os.path.dirname(folder), search) if path != folder]
    interpreter = executables.interpreter_of(real)
    if interpreter and search.operators(interpreter):
        read += needs_of(real_path(interpreter), search, depth + 1)
        prefix = os.path.dirname(os.path.dirname(interpreter))
        if search.exists(f"{prefix}/pyvenv.cfg"):
            read += _of_environment(prefix, search, depth)
    for libraries in executables.library_folders(real):
        read += [] if lies_under(libraries, {*read, *_ALWAYS_READABLE}) else _libraries(libraries, search)
    return read


def _of_folder(folder: str, search: Search) -> list[str]:
    if lies_under(folder, _ALWAYS_READABLE) and folder != "/usr/local/bin":
        return []
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except OSError:
        return []
    prefix, read = os.path.dirname(folder), list[str]()
    is_own_bin = os.path.basename(folder) == "bin" and not prefixes.is_shared(prefix, search)
    if is_own_bin and search.matching(prefix, "pyvenv.cfg", "conda-meta"):
        return _of_environment(prefix, search, 0)
    granted = {*_ALWAYS_READABLE}
    for entry in entries:
        for real in search.operators(entry.path) if entry.is_symlink() else [entry.path]:
            if not lies_under(real, granted) and is_program(real):
                read += (needed := needs_of(real, search))
                granted.update(needed)
    return read


def supply(search: Search) -> Supply:
    named = [search.program] if "/" in search.program else search.on_path(search.program)
    read = [path for real in search.operators(*named)[:1] for path in needs_of(real, search)]
    # A shim runs its manager, which is not in the jail. The toolchains' files say what it would choose.
    folders = [folder for folder in search.path if not managers.is_shim(f"{folder}/") and os.path.isdir(folder)]
    if search.profile.limits.processes == 1:
        folders = []  # It has no children.
    for real in dict.fromkeys(map(real_path, folders)):
        read += _of_folder(real, search)
    env = {}
    entries = search.variables.get("LD_LIBRARY_PATH", "").split(":")
    if libraries := [entry for entry in entries if entry.startswith("/") and search.operators(entry)]:
        env["LD_LIBRARY_PATH"] = ":".join(libraries)
        read += [path for folder in libraries for path in _libraries(folder, search)]
    # A language's tests get the order that the operator's shell has. Other tools get the system's programs first.
    bins = folders if search.profile.toolchains else [*SYSTEM_PATH, *folders]
    return Supply(bins=tuple(bins), read=tuple(read), env=env)
