"""A workspace, and what is hidden or protected in and around it."""

import os
import site
import stat
import sys
from _thread import RLock
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jailbind import places
from jailbind.errors import JailbindError
from jailbind.jail import gitdata
from jailbind.jail.secrets import Secrecy, enters_git, is_protected_name, is_template
from jailbind.jail.tree import Folder, Tree
from jailbind.places import beneath

_MOST_LISTINGS = 4096


class Marks(NamedTuple):
    """What a search of some trees found, as resolved paths."""

    hidden: set[str]
    protected: set[str]
    # What git is given in place of a configuration that holds credentials.
    stand_ins: dict[str, bytes]
    # Files whose content was consulted. A tree notices only names.
    consulted: list[str]


def resolve_root(path: str | os.PathLike[str]) -> str:
    root = os.path.realpath(path)
    if not os.path.isdir(root):
        raise JailbindError(f"the workspace {os.fspath(path)} is not a folder")
    if beneath(os.path.realpath(os.path.expanduser("~")), root):
        raise JailbindError(f"{root} cannot be a workspace: it is or holds the home folder. Name a project's folder")
    return root


def _own_installation(root: str) -> set[str]:
    """The code that jailbind runs from. A tool that changed it would run outside the jail next time."""
    found = {
        os.path.dirname(places.__file__),
        places.shipped_dir(),
        sys.executable,
        site.getusersitepackages(),
    }
    for prefix in {sys.prefix, sys.base_prefix}:
        # A prefix such as /usr can hold the workspace itself.
        whole = not beneath(root, os.path.realpath(prefix))
        parts = ("bin", "pyvenv.cfg", os.path.dirname(os.__file__), *site.getsitepackages([prefix]))
        found.update([prefix] if whole else (os.path.join(prefix, part) for part in parts))
    return found


def _with_links(path: str) -> list[str]:
    """Where a path leads, and the links on its way there: replacing one would send the next run elsewhere."""
    steps = os.path.join(os.getcwd(), path).split("/") if path[:1] != "/" else path.split("/")
    links = filter(os.path.islink, ("/".join(steps[:end]) for end in range(2, len(steps) + 1)))
    found = [os.path.realpath(path)]
    for folder, name in map(os.path.split, links):
        found.append(os.path.join(os.path.realpath(folder), name))
    return found


def _inodes(paths: Iterable[str]) -> set[int]:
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


class Workspace:
    def __init__(self, path: str | os.PathLike[str], protected: Iterable[str] = (), private: Iterable[str] = ()):
        """No tool can change what is `protected`, or read or change what is `private`."""
        self.root = resolve_root(path)
        self.as_given = os.path.abspath(path)
        self.private = {os.path.realpath(p) for p in (places.state_dir(), places.cache_dir(), *private)}
        self.protected = {p for path in (*protected, *_own_installation(self.root)) for p in _with_links(path)}
        if any(beneath(self.root, path) for path in self.private):
            raise JailbindError(f"{self.root} cannot be a workspace: it lies among jailbind's own files")
        self._private_prefixes = tuple(f"{path}/" for path in self.private)
        self._listings: dict[str, Folder] = {}
        self.reset()

    def reset(self) -> None:
        """Drop the trees. A forked child must: it shares its parent's watches, and would take their events."""
        self.lock = RLock()
        self._trees: dict[str, Tree] = {}

    def tree(self, root: str, in_git: bool = False) -> Tree:
        """The up-to-date tree that covers `root`. Hold `lock` while using it."""
        root = self.root if beneath(root, self.root) else root
        if root not in self._trees:
            self._trees[root] = Tree(root, frozenset(self.private), in_git)
        self._trees[root].refresh()
        return self._trees[root]

    def _secrets_in(self, path: str, folder: Folder, secrecy: Secrecy) -> list[str]:
        if secrecy not in folder.memo:
            relative = f"{path}/"[len(self.root) + 1 :] if beneath(path, self.root) else f"{path}/"
            folder.memo[secrecy] = secrecy.among(relative, folder.files.keys() | folder.links.keys())
        return folder.memo[secrecy]

    def _hidden_in(self, path: str, folder: Folder, secrecy: Secrecy) -> list[str]:
        found = []
        for name in self._secrets_in(path, folder, secrecy):
            found.append(f"{path}/{name}")
            # Landlock checks where a link leads, so that is what must be hidden, unless it is a template.
            if name in folder.links and os.path.isfile(target := os.path.realpath(found[-1])):
                found += [] if is_template(os.path.basename(target)) else [target]
        return found

    def marks(self, trees: Sequence[Tree], secrecy: Secrecy) -> Marks:
        marks = Marks(set(self.private), set(self.protected), {}, [])
        in_git: list[str] = []
        for tree in trees:
            for path, folder in tree.folders.items():
                if not folder.readable:
                    marks.hidden.add(path)  # It could hold anything.
                marks.hidden.update(self._hidden_in(path, folder, secrecy))
                # A socket or a FIFO leads to a process outside the call.
                marks.hidden.update(f"{path}/{name}" for name in folder.others)
                _mark_protected(path, folder, marks)
                if "HEAD" in folder.files:
                    _mark_git_config(path, folder, marks)
                if enters_git(path):
                    in_git += [f"{path}/{name}" for name in folder.files]
        for marked, within in ((marks.hidden, []), (marks.protected, in_git)):
            if inodes := _inodes((*marked, *within)):
                marked.update(_names_of(inodes, trees))
        return marks

    def _has_marked_name(self, path: str, secrecy: Secrecy, writing: bool) -> bool:
        with self.lock:
            marks = self.marks([self.tree(self.root)], secrecy)
        return any(beneath(path, mark) for mark in (*marks.hidden, *(marks.protected if writing else ())))

    def _credentials_for(self, folder: str) -> list[str]:
        """The files with credentials that the configuration of each checkout around `folder` names."""
        found: list[str] = []
        while beneath(folder, self.root):
            found += gitdata.credential_files(folder) if os.path.lexists(f"{folder}/.git") else ()
            folder = os.path.dirname(folder)
        return found

    def conceals(self, path: str, secrecy: Secrecy, links: int = 1) -> bool:
        """Whether a resolved path in the workspace is hidden. Only a hard link makes this search the tree."""
        relative = path[len(self.root) + 1 :]
        if enters_git(relative) or f"{path}/".startswith(self._private_prefixes):
            return True
        parent, nearest = path, True
        while len(parent) > len(self.root):
            parent = parent[: parent.rindex("/")]
            folder = self._listings.get(parent)
            if not (folder and folder.is_current(parent)):
                if len(self._listings) > _MOST_LISTINGS:
                    self._listings.clear()
                folder = self._listings[parent] = Folder(parent)
            if path in self._hidden_in(parent, folder, secrecy) or (not folder.readable and os.path.isdir(parent)):
                return True
            if nearest:
                if "credentials" not in folder.memo:
                    folder.memo["credentials"] = self._credentials_for(parent)
                if path in folder.memo["credentials"]:
                    return True
                nearest = False
            if "HEAD" in folder.files and "objects" in folder.folders and parent != self.root:
                return True  # git data under another name than .git.
        return links > 1 and self._has_marked_name(path, secrecy, writing=False)

    def refuses_write(self, path: str, secrecy: Secrecy) -> bool:
        """Whether a resolved path in the workspace, existing or not, is hidden or protected."""
        relative = path[len(self.root) + 1 :]
        return (
            any(map(is_protected_name, relative.split("/")))
            or secrecy.hides(relative)
            or self._has_marked_name(path, secrecy, writing=True)
        )


def _mark_protected(path: str, folder: Folder, marks: Marks) -> None:
    if "protected" not in folder.memo:
        folder.memo["protected"] = list(filter(is_protected_name, (*folder.files, *folder.folders, *folder.links)))
    for name in folder.memo["protected"]:
        entry = f"{path}/{name}"
        marks.protected.update((entry, os.path.realpath(entry)) if name in folder.links else (entry,))
        if name == ".git" and name in folder.files:
            marks.consulted.append(entry)
            if (data := gitdata.linked_folder(entry)) and os.path.isfile(f"{data}/HEAD"):
                marks.protected.add(data)


def _mark_git_config(path: str, folder: Folder, marks: Marks) -> None:
    for name in gitdata.CONFIG_NAMES:
        if name not in folder.files and name not in folder.links:
            continue
        file = os.path.realpath(f"{path}/{name}")
        marks.consulted.append(file)
        config = gitdata.read_small(file)
        stand_in = b"" if config is None else gitdata.without_credentials(config)
        if stand_in is not None and file not in marks.hidden and os.path.isfile(file):
            marks.hidden.add(file)
            # Through a link, a stand-in would show parts of any file on the host.
            marks.stand_ins[file] = stand_in if name in folder.files else b""
        for named, secret in gitdata.named_files(path, config or b"").items():
            marks.consulted.append(named)
            # Also one that does not exist, or a tool could supply it.
            marks.protected.add(named)
            if secret and os.path.isfile(named):
                marks.hidden.add(named)


def _names_of(inodes: set[int], trees: Sequence[Tree]) -> list[str]:
    return [
        f"{path}/{name}"
        for tree in trees
        for path, folder in tree.folders.items()
        if not inodes.isdisjoint(folder.files.values())
        for name, inode in folder.files.items()
        if inode in inodes
    ]
