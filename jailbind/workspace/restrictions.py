"""The search of a tree for what is hidden or protected, under whatever name it can be reached."""

import os
import stat
from collections.abc import Iterable, Sequence

from jailbind.fs.files import read_small
from jailbind.fs.listing import Folder
from jailbind.fs.paths import beneath, follow
from jailbind.fs.programs import Stamp, stamp
from jailbind.workspace.git import gitdata
from jailbind.workspace.index import Tree
from jailbind.workspace.secrets import Secrecy, enters_git, is_protected_name, is_template


def _shared_inodes(paths: Iterable[str]) -> set[int]:
    """The inodes of those files that have more than one name."""
    found = set()
    for path in paths:
        try:
            status = os.lstat(path)
        except OSError:
            continue
        if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
            found.add(status.st_ino)
    return found


class Restrictions:
    """All paths are resolved. Whatever makes a file hidden is protected, or one call could show it to the next."""

    def __init__(
        self, root: str, trees: Sequence[Tree], secrecy: Secrecy, hidden: Iterable[str], protected: Iterable[str]
    ) -> None:
        self.hidden = set(hidden)
        self.protected = set(protected)
        # What git is given in place of a configuration that holds credentials.
        self.stand_ins: dict[str, bytes] = {}
        # git data under any name, which no path argument enters.
        self.git_folders: set[str] = set()
        self.roots = [tree.root for tree in trees]
        self._root = root
        self._secrecy = secrecy
        self._versions = [(tree, tree.version) for tree in trees]
        # The files whose content was consulted. A tree notices only names.
        self._stamps: dict[str, Stamp] = {}
        # The listings that were searched. Grants are made from these, so nothing newer is granted unsearched.
        self.folders = {path: folder for tree in trees for path, folder in tree.folders.items()}
        self._search()

    def is_current(self) -> bool:
        for tree, version in self._versions:
            tree.refresh()
            if tree.version != version:
                return False
        return all(stamp(path) == seen for path, seen in self._stamps.items())

    def _consult(self, path: str) -> str:
        self._stamps.setdefault(path, stamp(path))
        return path

    def _search(self) -> None:
        in_git: list[str] = []
        for path, folder in self.folders.items():
            if not folder.readable:
                self.hidden.add(path)  # It could hold anything.
            if self._secrecy not in folder.memo:
                folder.memo[self._secrecy] = self._secrecy.among(self._relative(path), _names(folder))
            if folder.memo[self._secrecy]:
                self._hide(path, folder, folder.memo[self._secrecy])
            for name in folder.links:
                if self._secrecy.could_hide_beneath(alias := self._relative(path) + name):
                    self._hide_through(f"{path}/{name}", alias)
            if folder.others:
                # A socket or a FIFO leads to a process outside the call.
                self.hidden.update(f"{path}/{name}" for name in folder.others)
            self._protect_names(path, folder)
            if "HEAD" in folder.files:
                self._mark_git_folder(path, folder)
            if enters_git(path):
                in_git += [f"{path}/{name}" for name in folder.files]
        for marked, within in ((self.hidden, []), (self.protected, in_git)):
            if inodes := _shared_inodes((*marked, *within)):
                marked.update(self._names_of(inodes))

    def _relative(self, folder: str) -> str:
        return f"{folder}/"[len(self._root) + 1 :] if beneath(folder, self._root) else f"{folder}/"

    def _protect_way(self, link: str) -> str:
        """Where a link leads. No link on the way can be removed or replaced."""
        way = follow(link)
        self.protected.update(way.links)
        return way.end

    def _hide(self, path: str, folder: Folder, names: Iterable[str]) -> None:
        for name in names:
            self.hidden.add(entry := f"{path}/{name}")
            if f"{name}.pub" in folder.files or f"{name}.pub" in folder.links:
                self.protected.add(f"{entry}.pub")
            # Landlock checks where a link leads, so that is what must be hidden, unless it is a template.
            target = self._protect_way(entry) if name in folder.links else None
            if target and os.path.isfile(target) and not is_template(os.path.basename(target)):
                self.hidden.add(target)

    def _hide_through(self, link: str, alias: str) -> None:
        """The files that are hidden by the names which a link to their folder gives them."""
        waiting, seen = [(link, alias)], set()
        while waiting:
            entry, alias = waiting.pop()
            path = entry if entry in self.folders else self._protect_way(entry)
            if path in self.folders and path not in seen:
                seen.add(path)
                folder = self.folders[path]
                self._hide(path, folder, self._secrecy.among(f"{alias}/", _names(folder)))
                waiting += [(f"{path}/{name}", f"{alias}/{name}") for name in (*folder.folders, *folder.links)]

    def _protect_names(self, path: str, folder: Folder) -> None:
        if "protected" not in folder.memo:
            folder.memo["protected"] = list(filter(is_protected_name, (*folder.files, *folder.folders, *folder.links)))
        for name in folder.memo["protected"]:
            self.protected.add(self._protect_way(entry := f"{path}/{name}"))
            for named in gitdata.data_folders(self._consult(entry)) if name == ".git" and name in folder.files else ():
                data = self._protect_way(named)
                self.protected.update(gitdata.own_entries(data) if beneath(path, data) else [data])

    def _mark_git_folder(self, path: str, folder: Folder) -> None:
        if "objects" in folder.folders and not beneath(self._root, path):
            self.git_folders.add(path)
        for name in _names(folder).intersection(gitdata.CONFIG_NAMES):
            file = self._protect_way(self._consult(f"{path}/{name}"))
            if name in folder.links:
                self.protected.add(file)
            config = read_small(file)
            stand_in = b"" if config is None else gitdata.without_credentials(config)
            if stand_in is not None and file not in self.hidden and os.path.isfile(file):
                self.hidden.add(file)
                # Through a link, a stand-in would show parts of any file on the host.
                self.stand_ins[file] = stand_in if name in folder.files else b""
            for named, secret in gitdata.named_files(path, config or b"").items():
                # Also one that does not exist, or a tool could supply it.
                self.protected.add(end := self._protect_way(self._consult(named)))
                if secret and os.path.isfile(end):
                    self.hidden.add(end)

    def _names_of(self, inodes: set[int]) -> list[str]:
        return [
            f"{path}/{name}"
            for path, folder in self.folders.items()
            if not inodes.isdisjoint(folder.files.values())
            for name, inode in folder.files.items()
            if inode in inodes
        ]


def _names(folder: Folder) -> set[str]:
    return folder.files.keys() | folder.links.keys()
