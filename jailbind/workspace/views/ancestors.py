"""The folders above a copy, which mirror those above the workspace so that `../` leads where it did.

They hold links, so the jail's grants still decide. Only what leads to a grant is linked: many tools look upwards
for configuration, and fail on a file that they can see and not read.
"""

import contextlib
import os
from collections.abc import Iterable, Set

from jailbind.fs import folders
from jailbind.fs.files import read_small, replace_file
from jailbind.fs.paths import ancestors, lies_under

# git refuses to read these through a link.
_COPIED = (".gitignore", ".gitattributes")


def links_for(workspace: str, granted: Iterable[str]) -> dict[str, set[str]]:
    """For each folder above the workspace, the names in it that lead to something granted."""
    names: dict[str, set[str]] = {folder: set() for folder in ancestors(os.path.dirname(workspace))}
    granted = set(granted)
    for path in granted:
        while path not in names and path != "/":
            path, _, name = path.rpartition("/")
            if path in names:
                names[path].add(name)
    for folder, found in names.items():
        if lies_under(folder, granted):
            with contextlib.suppress(PermissionError):
                found.update(os.listdir(folder or "/"))
    return names


def mirror(top: str, workspace: str, links: dict[str, set[str]], repository: str | None, hidden: Set[str]) -> None:
    """`repository` is the top of the work tree, if that lies above the workspace and has a private git folder."""
    way = workspace
    for folder in ancestors(os.path.dirname(workspace)):
        wanted = {name for name in links[folder] if f"{folder}/{name}" not in hidden}
        spared = {os.path.basename(way), *([".git"] if folder == repository else [])}
        if repository and lies_under(folder, {repository}):
            spared.update(name for name in _COPIED if _copy_file(f"{folder}/{name}", top))
        fd = os.open(top + folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(fd) as found:
                is_link = {entry.name: entry.is_symlink() for entry in found if entry.name not in spared}
            for name in is_link:
                if not (is_link[name] and name in wanted):
                    folders.remove_entry(name, fd)
            for name in wanted - spared:
                if not is_link.get(name):
                    os.symlink(f"{folder}/{name}", name, dir_fd=fd)
        finally:
            os.close(fd)
        way = folder


def _copy_file(real: str, top: str) -> bool:
    if os.path.islink(real) or (content := read_small(real)) is None:
        return False
    if os.path.islink(top + real) or read_small(top + real) != content:
        replace_file(top + real, content)
    return True
