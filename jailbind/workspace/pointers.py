"""What links and git's configuration make hidden or protected, wherever in the tree they are."""

import errno
import functools
import os
from collections.abc import Iterator, Sequence

from jailbind.fs.files import read_small
from jailbind.fs.listing import Folder
from jailbind.fs.paths import ancestors, beneath, follow, lies_under
from jailbind.fs.programs import Stamp, stamp
from jailbind.workspace import autorun
from jailbind.workspace.autorun import Guard
from jailbind.workspace.git import gitdata
from jailbind.workspace.index import Tree
from jailbind.workspace.inspection import Inspector
from jailbind.workspace.secrets import Reason, Secrecy, dependencies, enters_git, is_protected_name, is_template


def _pointers_in(folder: Folder) -> tuple[object, ...]:
    return folder.readable, folder.links, "HEAD" in folder.files, folder.files.get(".git"), folder.folders.get(".git")


class Pointers:
    """All paths are resolved. Whatever makes a file hidden is protected, or one call could show it to the next.

    A pointer that git tracks came with the checkout, and hides no tracked file: it could take a test out of a run.
    """

    def __init__(self, root: str, trees: Sequence[Tree], secrecy: Secrecy, inspector: Inspector) -> None:
        self.hidden: dict[str, Reason] = {}
        self.protected: set[str] = set()
        # git data under any name, which no path argument enters.
        self.git_folders: set[str] = set()
        self._root = root
        self.trees = trees
        self._secrecy = secrecy
        self._inspector = inspector
        self._marks = [tree.version for tree in trees]
        self._stamps: dict[str, Stamp] = {}
        self._sources = {path: tree.folders[path] for tree in trees for path in tree.with_pointers}
        # The folders that links lead to, where the names of plain files count too.
        self._visited: set[str] = set()
        # The git folders that a `.git` file leads to.
        self._behind: set[str] = set()
        self._in_use: dict[str, Folder] = {}
        for path, folder in self._sources.items():
            if ".git" in folder.files:
                self._protect_git_data(path)
        for path, folder in self._sources.items():
            if not folder.readable:
                # It could hold anything.
                self.hidden[path] = Reason.TOO_DEEP if folder.error == errno.ENAMETOOLONG else Reason.UNLISTABLE
            if folder.links:
                self._follow_links(path, folder)
            if "HEAD" in folder.files and not self._came_with_checkout(f"{path}/HEAD"):
                self._mark_git_folder(path, folder)

    def is_current(self) -> bool:
        """Ask after the trees were refreshed."""
        for number, tree in enumerate(self.trees):
            if tree.version != self._marks[number]:
                relisted = tree.relisted.since(self._marks[number])
                if relisted is None or not all(self._is_unaffected(path, tree) for path in relisted):
                    return False
                self._marks[number] = tree.version
                # A hook's word is taken for a script once a file has that name.
                vars(self).pop("guards", None)
        if not all(checkout.is_current() for checkout in self._inspector.consulted):
            return False
        return all(stamp(path) == seen for path, seen in self._stamps.items())

    def _is_unaffected(self, path: str, tree: Tree) -> bool:
        old, new = self._sources.get(path), tree.folders.get(path) if path in tree.with_pointers else None
        if path in self._visited or not (old and new):
            return not (path in self._visited or old or new)
        self._sources[path] = new
        return "HEAD" not in old.files and _pointers_in(old) == _pointers_in(new)

    def _consult(self, path: str) -> str:
        self._stamps.setdefault(path, stamp(path))
        return path

    def _relative(self, folder: str) -> str:
        return f"{folder}/"[len(self._root) + 1 :] if beneath(folder, self._root) else f"{folder}/"

    def _came_with_checkout(self, path: str) -> bool:
        return "/.git/" not in path and beneath(path, self._root) and self._inspector.is_tracked(path)

    def _protect_way(self, link: str) -> str:
        """Where a link leads. No link on the way can be removed or replaced."""
        way = follow(link)
        self.protected.update(way.links)
        return way.end

    def _beneath(self, link: str, alias: str) -> Iterator[tuple[str, str, Folder]]:
        """Each folder that a link to a folder leads to, with the relative path that it has by that link."""
        waiting, seen = [(link, alias)], set()
        while waiting:
            entry, alias = waiting.pop()
            path = follow(entry).end
            self._visited.add(path)
            folder = next((tree.folders[path] for tree in self.trees if path in tree.folders), None)
            if folder and path not in seen:
                seen.add(path)
                yield entry, f"{alias}/", folder
                waiting += [(f"{entry}/{name}", f"{alias}/{name}") for name in (*folder.folders, *folder.links)]

    def _follow_links(self, path: str, folder: Folder) -> None:
        relative = self._relative(path)
        if (self._secrecy, "links") not in folder.memo:
            leading = [name for name in folder.links if self._secrecy.could_hide_beneath(relative + name)]
            protected = list(filter(is_protected_name, folder.links))
            folder.memo[self._secrecy, "links"] = self._secrecy.among(relative, folder.links), leading, protected
        secret, leading, protected = folder.memo[self._secrecy, "links"]
        for name, reason in secret.items():
            self._hide_target(f"{path}/{name}", f"{path}/{name}", reason)
        for name in leading:
            for entry, alias, found in self._beneath(link := f"{path}/{name}", relative + name):
                for file, reason in self._secrecy.among(alias, [*found.files, *found.links]).items():
                    self._hide_target(link, f"{entry}/{file}", reason)
        self.protected.update([self._protect_way(f"{path}/{name}") for name in protected])

    def _hide_target(self, link: str, alias: str, reason: Reason) -> None:
        """Landlock checks where a link leads, so that is what must be hidden."""
        if reason is Reason.DOUBTFUL and (not beneath(link, self._root) or dependencies().of(self._relative(link))):
            return
        target = self._protect_way(self._consult(alias))
        if not os.path.isfile(target) or is_template(os.path.basename(target)):
            return
        if reason is Reason.DOUBTFUL and not beneath(target, self._root):
            return  # Such as a link to the system's certificates.
        if reason is not Reason.PATTERN and self._came_with_checkout(link) and self._came_with_checkout(target):
            return
        checkout = reason is Reason.DOUBTFUL and self._inspector.checkout(os.path.dirname(target))
        if not (checkout and checkout.is_as_committed(target)):
            self.hidden[target] = reason if reason is Reason.PATTERN else Reason.OTHER_NAME

    def _protect_git_data(self, top: str) -> None:
        for named in gitdata.data_folders(self._consult(f"{top}/.git")):
            self._behind.add(data := self._protect_way(named))
            self.protected.update(gitdata.own_entries(data) if beneath(top, data) else [data])

    def _mark_git_folder(self, path: str, folder: Folder) -> None:
        if "objects" in folder.folders and not beneath(self._root, path):
            self.git_folders.add(path)
        is_in_use = enters_git(self._relative(path)) or lies_under(path, self._behind)
        if is_in_use and ("objects" in folder.folders or "objects" in folder.links or "commondir" in folder.files):
            self._in_use[path] = folder
        for name in {*folder.files, *folder.links}.intersection(gitdata.CONFIG_NAMES):
            file = self._protect_way(self._consult(f"{path}/{name}"))
            if name in folder.links:
                self.protected.add(file)
            config = read_small(file)
            if os.path.isfile(file) and (config is None or gitdata.without_credentials(config) is not None):
                self.hidden[file] = Reason.GIT_CREDENTIAL
            for named, secret in gitdata.named_files(path, config or b"").items():
                # Also one that does not exist, or a tool could supply it.
                self.protected.add(end := self._protect_way(self._consult(named)))
                if secret and os.path.isfile(end):
                    self.hidden[end] = Reason.GIT_CREDENTIAL

    @functools.cached_property
    def closed_in_git(self) -> list[str]:
        """The stash, reflogs, hooks and keys. No path argument gets as far as these."""
        from jailbind.workspace.git import closed

        for path in self._in_use:
            for name in ("packed-refs", "refs", "lfs"):
                self._consult(f"{path}/{name}")
        return [entry for path, folder in self._in_use.items() for entry in closed.entries(path, folder)]

    @functools.cached_property
    def guards(self) -> dict[str, Guard]:
        """What runs by itself although its own name does not say so. Only a write needs to know."""
        from jailbind.workspace.git.commands import run_by_git

        found: list[tuple[str, Guard]] = []
        inside = {path: folder for path, folder in self._sources.items() if beneath(path, self._root)}
        tops = [path for path, folder in inside.items() if ".git" in (*folder.files, *folder.folders, *folder.links)]
        for top in {*tops, *ancestors(self._root)}:
            folders = [f"{top}/.git"] if os.path.isdir(f"{top}/.git") else gitdata.data_folders(f"{top}/.git")
            found += [(path, autorun.RUN_BY_GIT) for path in run_by_git(top, folders, self._consult)] if folders else []
        for path, folder in inside.items():
            if folder.links and not dependencies().of(self._relative(path)):
                found += self._guarded_links(path, folder)
        guards: dict[str, Guard] = {}
        for named, guard in sorted(found, key=lambda pair: pair[1].strictness()):
            way = follow(named)
            # A hook that is a link to the workspace's top, or above, must not lock every file.
            guards.update((path, guard) for path in (way.end, *way.links) if path.startswith(f"{self._root}/"))
        return guards

    def _guarded_links(self, path: str, folder: Folder) -> Iterator[tuple[str, Guard]]:
        for name in folder.links:
            link, alias = f"{path}/{name}", self._relative(path) + name
            if guard := autorun.by_name(alias):
                # An environment's links lead to the project's own code, which is there to be changed.
                if guard.kind != "environment" or not autorun.by_name(os.path.dirname(alias)):
                    yield link, guard
            elif autorun.names().has_say_in(name):
                for entry, inner, found in self._beneath(link, alias):
                    guards = ((child, autorun.by_name(inner + child)) for child in (*found.files, *found.folders))
                    yield from ((f"{entry}/{child}", guard) for child, guard in guards if guard)
