"""The search of whole trees for what is hidden or protected, for a tool that is granted folders."""

import functools
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jailbind.fs.listing import Folder
from jailbind.fs.paths import ancestors, beneath
from jailbind.fs.programs import stamp
from jailbind.workspace import autorun, secrets
from jailbind.workspace.git.checkouts import Checkout
from jailbind.workspace.index import Tree
from jailbind.workspace.inspection import Inspector
from jailbind.workspace.names import shipped
from jailbind.workspace.pointers import Pointers
from jailbind.workspace.secrets import Reason, Secrecy, enters_git, is_protected_name
from jailbind.workspace.verdicts import Verdicts


class Found(NamedTuple):
    """What one folder's own entries say."""

    hidden: dict[str, Reason]
    protected: list[str]
    # Whether it is the top of a work tree or of an environment, which changes the rules for all beneath it.
    is_landmark: bool


class Search:
    """One tree's findings, brought up to date folder by folder."""

    def __init__(self, root: str, tree: Tree, secrecy: Secrecy) -> None:
        self.tree = tree
        self.found: dict[str, Found] = {}
        self._root = root
        self._secrecy = secrecy
        self._marks: tuple[int | None, int | None] = None, None
        self._consulted: set[Checkout] = set()
        self._baseline: bool | None = None

    def update(self, inspector: Inspector) -> None:
        """`found` stays the same object unless a finding has changed."""
        tree = self.tree
        relisted, touched = tree.relisted.since(self._marks[0]), tree.touched.since(self._marks[1])
        if tree.root != self._root:
            touched = set()  # Outside the workspace only names count.
        self._marks, before = (tree.relisted.mark, tree.touched.mark), self.found
        if relisted is not None and touched is not None and all(each.is_current() for each in self._consulted):
            if not (stale := relisted | {path.rpartition("/")[0] for path in touched}):
                return
            news = {path: new for path in stale if (new := self._look(path, inspector)) != before.get(path)}
            moved = any(_is_landmark(new) != _is_landmark(before.get(path)) for path, new in news.items())
            if not moved and (self._baseline is None or self._baseline == inspector.others_can_read()):
                self._consulted |= inspector.consulted
                self._baseline = inspector.baseline
                if news:
                    self.found = {path: found for path, found in (before | news).items() if found}
                return
        verdicts = self._verdicts(inspector)
        anew = {path: found for path in tree.folders if (found := self._look(path, inspector, verdicts))}
        if verdicts:
            verdicts.store(tree.folders)
        self._consulted, self._baseline = set(inspector.consulted), inspector.baseline
        self.found = before if anew == before else anew

    def _verdicts(self, inspector: Inspector) -> Verdicts | None:
        """They hold for as long as the same work trees have the same index and HEAD."""
        tree = self.tree
        if tree.root != self._root:
            return None
        checkouts = filter(None, map(inspector.checkout, {self._root, *tree.with_pointers}))
        names = shipped("secrets"), shipped("autorun"), stamp(secrets.__file__)
        grounds = names, {checkout.top: checkout.stamps for checkout in checkouts}
        return Verdicts(self._root, (self._secrecy.hide, self._secrecy.reveal), grounds)

    def _by_names(self, path: str, folder: Folder) -> Found | None:
        if self._secrecy not in folder.memo:
            relative = f"{path}/"[len(self._root) + 1 if beneath(path, self._root) else 0 :]
            protected = list(filter(is_protected_name, (*folder.files, *folder.folders, *folder.links)))
            hidden = self._secrecy.among(relative, [*folder.files, *folder.links])
            # A socket or a FIFO leads to a process outside the call.
            hidden |= dict.fromkeys(folder.others, Reason.SPECIAL)
            folder.memo[self._secrecy] = _found(
                hidden, protected, ".git" in protected or autorun.is_environment(folder)
            )
        found: Found | None = folder.memo[self._secrecy]
        return found

    def _look(self, path: str, inspector: Inspector, verdicts: Verdicts | None = None) -> Found | None:
        if not (folder := self.tree.folders.get(path)):
            return None
        known = verdicts.of(path, folder) if verdicts else None
        if known and known[1] and not known[2]:
            return None
        named = None if known and known[1] else self._by_names(path, folder)
        by_name, protected, is_landmark = named or ({}, [], False)
        if not beneath(path, self._root) or enters_git(path[len(self._root) :]):
            clear: dict[str, Reason] = {name: why for name, why in by_name.items() if why is not Reason.DOUBTFUL}
            return _found(clear, protected, is_landmark)
        unvouched = known[2] if known else inspector.unvouched(path, folder)
        if verdicts and not known:
            verdicts.add(path, folder, not named, unvouched)
        return _found(inspector.judge_folder(path, folder, by_name, unvouched), protected, is_landmark)


def _found(hidden: dict[str, Reason], protected: list[str], is_landmark: bool) -> Found | None:
    return Found(hidden, protected, is_landmark) if hidden or protected or is_landmark else None


def _is_landmark(found: Found | None) -> bool:
    return bool(found and found.is_landmark)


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
    """What was hidden or protected at one moment. All paths are resolved."""

    def __init__(
        self,
        root: str,
        searches: Sequence[Search],
        secrecy: Secrecy,
        hidden: Iterable[str],
        protected: Iterable[str],
        pointers: Pointers | None = None,
    ) -> None:
        self.reasons = dict.fromkeys(hidden, Reason.OWN)
        if pointers:
            self.reasons |= dict.fromkeys(pointers.closed_in_git, Reason.GIT_DATA) | pointers.hidden
        self.protected = {*protected, *(pointers.protected if pointers else ())}
        self.git_folders = pointers.git_folders if pointers else set()
        self.roots = [search.tree.root for search in searches]
        self._pointers = pointers
        self._sources = [(search.tree.version, search.found) for search in searches]
        self._root = root
        self._secrecy = secrecy
        # The listings that were searched. Grants are made from these, so nothing newer is granted unsearched.
        self.folders: dict[str, Folder] = {}
        for search in searches:
            self.folders |= search.tree.folders
            for path, found in search.found.items():
                self.reasons.update((f"{path}/{name}", reason) for name, reason in found.hidden.items())
                self.protected.update(f"{path}/{name}" for name in found.protected)
        for path in self._names_of(_shared_inodes(self.reasons)):
            self.reasons.setdefault(path, Reason.OTHER_NAME)
        self.hidden = set(self.reasons)
        self.protected.update(self._names_of(_shared_inodes((*self.protected, *self._control_files()))))

    def follows_from(self, searches: Sequence[Search], pointers: Pointers) -> bool:
        return pointers is self._pointers and self._sources == [(each.tree.version, each.found) for each in searches]

    def _control_files(self) -> list[str]:
        """git's own files, less its objects and refs."""
        files, waiting = [], [path for path in (*self.protected, *self.roots) if enters_git(path)]
        while waiting:
            if folder := self.folders.get(path := waiting.pop()):
                files += [f"{path}/{name}" for name in folder.files]
                waiting += [f"{path}/{name}" for name in folder.folders]
        return files

    def _names_of(self, inodes: set[int]) -> list[str]:
        return [
            f"{path}/{name}"
            for path, folder in (self.folders.items() if inodes else ())
            if not inodes.isdisjoint(folder.files.values())
            for name, inode in folder.files.items()
            if inode in inodes
        ]

    @functools.cached_property
    def guarded(self) -> Mapping[str, str]:
        """What runs by itself, each with the path that a write grant must name, or lie in, to open it."""
        found = {path: path for path in self._pointers.guards} if self._pointers else {}
        for path, folder in self.folders.items():
            if beneath(path, self._root):
                if "guarded" not in folder.memo:
                    folder.memo["guarded"] = autorun.guarded_in(path, folder, self._root)
                # An environment is guarded whole, so that a grant which opens it opens all of it.
                if folder.memo["guarded"] and not any(autorun.markers_above(path, self._root)):
                    found |= folder.memo["guarded"]
        return found

    @functools.cached_property
    def withheld(self) -> Mapping[str, Reason]:
        """The workspace's hidden files by their relative paths, in order, apart from git's own."""
        start = len(self._root) + 1
        inside = {path[start:]: why for path, why in self.reasons.items() if path.startswith(f"{self._root}/")}
        return {path: inside[path] for path in sorted(inside) if not enters_git(path)}

    def withholds(self, relative: str) -> Reason | None:
        """The one test for a file of the workspace, also if only git's history has it."""
        path = f"{self._root}/{relative}"
        if found := next(filter(None, map(self.reasons.get, ancestors(path))), None):
            return found
        reason = self._secrecy.by_name(relative)
        parent, _, name = path.rpartition("/")
        folder = self.folders.get(parent)
        was_judged = folder and (name in folder.files or name in folder.links)
        return None if reason is Reason.DOUBTFUL and was_judged else reason
