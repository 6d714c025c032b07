"""node_modules in a copy: a folder of links, one to each package.

One link to the whole would lead a monorepo's own packages back to the real workspace, and would leave tools
nowhere to write node_modules/.cache. The folder is kept between calls, so it usually only needs checking.
"""

import os
from collections.abc import Callable, Mapping

from jailbind.fs import folders
from jailbind.fs.listing import Folder

# Tools write these, so the copy has its own.
_CACHES = frozenset((".cache", ".vite", ".vite-temp", ".vitest", ".tmp"))


def _remove(entry: os.DirEntry[str]) -> None:
    if entry.is_dir(follow_symlinks=False):
        folders.remove(entry.path)
    else:
        os.unlink(entry.path)


def mirror(
    source: str, target: str, listings: Mapping[str, Folder], hidden: set[str], link_text: Callable[[str], str]
) -> int:
    """Make `target`, which an earlier call may have left in any state, mirror `source`. Returns its entries."""
    folder = listings[source]
    links = {name: f"{source}/{name}" for name in (*folder.files, *folder.folders, *folder.links)}
    links = {name: path for name, path in links.items() if path not in hidden and name not in _CACHES}
    links |= {name: link_text(links[name]) for name in folder.links if name in links}
    # Only a folder with links in it can lead to the workspace's own packages.
    groups = {name for name in folder.folders if (name[0] == "@" or name == ".bin") and name in links}
    groups = {name for name in groups if (group := listings.get(links[name])) and group.links}
    count = len(links)
    if os.path.islink(target) or (os.path.exists(target) and not os.path.isdir(target)):
        os.unlink(target)
    os.makedirs(target, exist_ok=True)
    os.chmod(target, 0o755)
    for entry in list(os.scandir(target)):
        if entry.name in groups or entry.name in _CACHES:
            if not entry.is_dir(follow_symlinks=False):
                _remove(entry)
        elif entry.is_symlink() and os.readlink(entry.path) == links.get(entry.name):
            del links[entry.name]
        else:
            _remove(entry)
    for name, text in links.items():
        if name in groups:
            count += mirror(text, f"{target}/{name}", listings, hidden, link_text)
        else:
            os.symlink(text, f"{target}/{name}")
    return count
