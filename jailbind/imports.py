"""Keeps jailbind's own imports out of the workspace, which Python searches first for a script that lies in it.

The program's imports are left as they are. This module imports only what Python has loaded before any script.
"""

import os
import sys
from _frozen_importlib_external import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import FrameType

_PACKAGE = os.path.dirname(os.path.realpath(__file__))
_STANDARD = os.path.dirname(os.path.realpath(os.__file__))
_workspaces: set[str] = set()


def _is_installed(path: str) -> bool:
    return path.startswith((f"{_STANDARD}/", "<frozen ")) or "/site-packages/" in path or "/dist-packages/" in path


def _is_suspect(entry: str) -> bool:
    if not entry.startswith("/"):
        return True
    folder = f"{os.path.realpath(entry)}/"
    if _is_installed(folder):
        return False
    is_scripts = entry == sys.path[0] and not sys.flags.safe_path
    return is_scripts or folder.startswith(tuple(_workspaces))


def _on_behalf_of_jailbind(frame: "FrameType | None") -> bool:
    """Whether jailbind asks, itself or through libraries, with none of the program's code in between."""
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] == "jailbind":
            return True
        file = frame.f_code.co_filename
        if not (_is_installed(file) or _is_installed(os.path.realpath(file))):
            return False
        frame = frame.f_back
    return False


class _Guard:
    _sorted: "tuple[object, list[str], list[str]]" = (None, [], [])

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if path is not None:
            return None
        entries = [entry for entry in sys.path if isinstance(entry, str)]
        if cls._sorted[0] != (key := (entries, len(_workspaces))):
            suspect = list(filter(_is_suspect, entries))
            cls._sorted = key, suspect, [entry for entry in entries if entry not in suspect]
        _, suspect, trusted = cls._sorted
        if not (PathFinder.find_spec(name, suspect) and _on_behalf_of_jailbind(sys._getframe(1))):
            return None
        # The folder that holds jailbind last: `pip install --target` puts its libraries there too.
        found: ModuleSpec | None = PathFinder.find_spec(name, [*trusted, os.path.dirname(_PACKAGE)])
        if found is None:
            # Libraries try modules that may be absent, such as msvcrt, and the workspace could supply one.
            raise ModuleNotFoundError(f"No module named {name!r} outside the workspace", name=name)
        return found


def avoid(workspace: str) -> None:
    """`workspace` is a resolved path."""
    _workspaces.add(f"{workspace}/")


def guard() -> None:
    # Until a binder names the workspace, the working folder is the likeliest one.
    try:
        if not f"{os.path.expanduser('~')}/".startswith(f"{os.getcwd().rstrip('/')}/"):
            avoid(os.getcwd())
    except FileNotFoundError:
        pass
    finders = sys.meta_path
    finders.insert(finders.index(PathFinder) if PathFinder in finders else 0, _Guard)
