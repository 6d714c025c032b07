"""Starting one of jailbind's own processes, out of reach of the workspace and of the agent's environment."""

import _signal  # type: ignore[import-not-found]
import os
import sys
from collections.abc import Sequence

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# Signals that are meant for the agent's whole job. A helper leaves when its link ends, and cleans up first.
_JOB_SIGNALS = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM, _signal.SIGTSTP)


def _library_folders(libraries: Sequence[str]) -> list[str]:
    """Where a helper finds jailbind and these. The agent's sys.path may hold the workspace."""
    from importlib.machinery import PathFinder

    search = [folder for folder in sys.path if folder.endswith("-packages")] or sys.path[1:]
    specs = (PathFinder.find_spec(name, search) for name in libraries)
    packages = [os.path.dirname(spec.origin) for spec in specs if spec and spec.origin]
    return list(dict.fromkeys(map(os.path.dirname, [*packages, _PACKAGE])))


def _library_path() -> dict[str, str]:
    # Some builds of Python, such as CI's, find libpython only through this.
    own = os.path.join(sys.base_prefix, "lib")
    return {"LD_LIBRARY_PATH": own} if own in os.environ.get("LD_LIBRARY_PATH", "").split(":") else {}


def start_helper(package: str, link: int, arguments: Sequence[str], libraries: Sequence[str]) -> int:
    """Run the `__main__.py` of one of our packages, with `link` as descriptor 3, and return its pid.

    It gets `arguments`, and then the folders to append to sys.path. It should call setsid, which not every
    Python's posix_spawn can do. Until then the signals of the agent's job are blocked.
    """
    entry = os.path.join(_PACKAGE, package, "__main__.py")
    # posix_spawn does not copy the agent, however large.
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-S", "-Xutf8", entry, *arguments, *_library_folders(libraries)],
        # One arena: making another reads files, which a filter thread must not do with the GIL held.
        {"MALLOC_ARENA_MAX": "1", **_library_path()},
        file_actions=[
            (os.POSIX_SPAWN_DUP2, link, 3),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
            (os.POSIX_SPAWN_DUP2, 0, 1),
        ],
        setsigmask=_JOB_SIGNALS,
        setsigdef=_signal.valid_signals(),
    )
