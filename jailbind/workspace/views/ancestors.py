"""The folders above a copy, which mirror those above the workspace so that `../` leads where it did.

They hold links, so the jail's grants still decide. Only what leads to a grant is linked: many tools look upwards
for configuration, and fail on a file that they can see and not read.
"""

import os
from collections.abc import Iterable, Set

from jailbind.fs import folders
from jailbind.fs.files import read_small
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
            found.update(os.listdir(folder or "/"))
    return names


def mirror(top: str, workspace: str, links: dict[str, set[str]], repository: str | None, hidden: Set[str]) -> None:
    """`repository` is the top of the work tree, if that lies above the workspace and has a private git folder."""
    way = workspace
    for folder in ancestors(os.path.dirname(workspace)):
        wanted = {name for name in links[folder] if f"{folder}/{name}" not in hidden}
        spared = {os.path.basename(way), *([".git"] if folder == repository else [])}
        fd = os.open(top + folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            present = set(os.listdir(fd)) - spared
            copied = set(_COPIED) if repository and lies_under(folder, {repository}) else set()
            for name in (present - wanted) | (present & copied):
                folders.remove_entry(name, fd)
            for name in wanted - present - spared - copied:
                os.symlink(f"{folder}/{name}", name, dir_fd=fd)
            for name in copied:
                if not os.path.islink(real := f"{folder}/{name}") and (content := read_small(real)) is not None:
                    with open(f"{top}{real}", "xb") as file:
                        file.write(content)
        finally:
            os.close(fd)
        way = folder
