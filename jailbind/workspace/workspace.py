"""A workspace, and what is hidden or protected in and around it."""

import os
import site
import stat
import sys
from _thread import RLock
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from jailbind.errors import JailbindError, JailUnavailable
from jailbind.fs.locations import cache_dir, package_dir, shipped_dir, state_dir
from jailbind.fs.paths import ancestors, beneath, follow, lies_under
from jailbind.workspace import autorun, patterns
from jailbind.workspace.autorun import Guard
from jailbind.workspace.git import gitdata
from jailbind.workspace.git.checkouts import Checkouts
from jailbind.workspace.index import Tree
from jailbind.workspace.inspection import Inspector
from jailbind.workspace.names import shipped
from jailbind.workspace.pointers import Pointers
from jailbind.workspace.restrictions import Restrictions, Search
from jailbind.workspace.secrets import Reason, Secrecy, enters_git, is_protected_name
from jailbind.workspace.secrets import secrecy as secrecy_of

if TYPE_CHECKING:
    from jailbind.workspace.drafts.store import Draft

_Scope = tuple[Secrecy, frozenset[str]]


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
        package_dir(),
        shipped_dir(),
        sys.executable,
        site.getusersitepackages(),
    }
    for prefix in {sys.prefix, sys.base_prefix}:
        # A prefix such as /usr can hold the workspace itself.
        whole = not beneath(root, os.path.realpath(prefix))
        parts = ("bin", "pyvenv.cfg", os.path.dirname(os.__file__), *site.getsitepackages([prefix]))
        found.update([prefix] if whole else (os.path.join(prefix, part) for part in parts))
    return found


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


class Changes(NamedTuple):
    """`paths` were made, removed, written or given another mode. A folder stands for all beneath it; None for all."""

    mark: int
    paths: set[str] | None
    restrictions: Restrictions


class Workspace:
    """Its methods take resolved paths that lie in it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        protected: Iterable[str] = (),
        private: Iterable[str] = (),
        unprotect: Iterable[str] = (),
    ):
        """No tool can change what is `protected`, or read or change what is `private`.

        `unprotect` has patterns for files that run by themselves, and that a person may let a tool change all the same.
        """
        self.root = resolve_root(path)
        self.as_given = os.path.abspath(path)
        self.private = {os.path.realpath(p) for p in (state_dir(), cache_dir(), *private)}
        self.protected: set[str] = set()
        # What calls see laid over it, if they work in a draft.
        self.draft: Draft | None = None
        self._is_opened = patterns.matcher(unprotect)
        if any(beneath(self.root, path) for path in self.private):
            raise JailbindError(f"{self.root} cannot be a workspace: it lies among jailbind's own files")
        self.reset()
        self.protect((*protected, *_own_installation(self.root)))

    def reset(self) -> None:
        """Drop the trees. A forked child must: it shares its parent's watches, and would take their events."""
        self.lock = RLock()
        self._checkouts = Checkouts(self.root)
        self._trees: dict[str, Tree] = {}
        self._searches: dict[tuple[Secrecy, str], Search] = {}
        self._pointers: dict[_Scope, Pointers] = {}
        self._restrictions: dict[_Scope, Restrictions] = {}

    def protect(self, paths: Iterable[str]) -> None:
        """With the links on the way to them: replacing one would send the next run elsewhere."""
        ways = [follow(path if path[:1] == "/" else f"{os.getcwd()}/{path}") for path in paths]
        with self.lock:
            if new := {path for way in ways for path in (way.end, *way.links)} - self.protected:
                self.protected |= new
                self._restrictions.clear()

    def require_root(self) -> None:
        if not os.path.isdir(self.root):
            name = os.path.basename(self.root)
            raise JailUnavailable(f"the workspace {name} was renamed or removed; start jailbind again in its new place")

    def _tree(self, root: str, in_git: bool = False) -> Tree:
        if root not in self._trees:
            bulky = frozenset(entry[:-1] for entry in shipped("secrets")["dependencies"])
            self._trees[root] = Tree(root, frozenset(self.private), in_git, bulky)
        return self._trees[root]

    def _inspector(self, secrecy: Secrecy) -> Inspector:
        return Inspector(self.root, self._checkouts, secrecy)

    def _current_pointers(
        self, secrecy: Secrecy, outside: frozenset[str] = frozenset(), whole: bool = False
    ) -> Pointers:
        """Call it with the lock held."""
        if pointers := self._pointers.get((secrecy, outside)):
            for tree in pointers.trees:
                tree.refresh(whole)
            if pointers.is_current():
                return pointers
        self.require_root()
        trees = [self._tree(root) for root in (self.root, *outside)]
        if data := gitdata.outside_data(self.root):
            trees.append(self._tree(data, in_git=True))
        for tree in set(trees).difference(pointers.trees if pointers else ()):
            tree.refresh(whole)
        pointers = self._pointers[secrecy, outside] = Pointers(self.root, trees, secrecy, self._inspector(secrecy))
        return pointers

    def restrictions(self, secrecy: Secrecy, outside: frozenset[str] = frozenset()) -> Restrictions:
        """What is now hidden or protected in the workspace, in its git data, and in these other folders.

        It is the same object for as long as no name and no verdict has changed.
        """
        with self.lock:
            pointers, inspector = self._current_pointers(secrecy, outside, whole=True), self._inspector(secrecy)
            searches = []
            for tree in pointers.trees:
                if (secrecy, tree.root) not in self._searches:
                    self._searches[secrecy, tree.root] = Search(self.root, tree, secrecy)
                searches.append(search := self._searches[secrecy, tree.root])
                search.update(inspector)
            pointers.trees[0].store(inspector.files_read)
            known = self._restrictions.get((secrecy, outside))
            if not (known and known.follows_from(searches, pointers)):
                known = Restrictions(self.root, searches, secrecy, self.private, self.protected, pointers)
                self._restrictions[secrecy, outside] = known
            return known

    def changes_since(self, mark: int | None, secrecy: Secrecy) -> Changes:
        """`mark` is from this process's last answer. A write through a hard link outside the workspace is missed."""
        with self.lock:
            restrictions, touched = self.restrictions(secrecy), self._trees[self.root].touched
            return Changes(touched.mark, touched.since(mark), restrictions)

    def why_hidden(self, path: str, secrecy: Secrecy, fd: int | None = None) -> Reason | None:
        """For one path, existing or not, at the cost of that path and not of the tree. `fd` has the file open."""
        status = _status(path) if fd is None else os.fstat(fd)
        kind = stat.S_IFMT(status.st_mode) if status else 0
        with self.lock:
            if lies_under(path, self.private):
                return Reason.OWN
            if status and kind == stat.S_IFREG:
                if reason := self._inspector(secrecy).judge(path, status, fd):
                    return reason
                if status.st_nlink > 1:
                    return self.restrictions(secrecy).withholds(path[len(self.root) + 1 :])
            # A virtual environment may be named .env; the secret names are those of files.
            elif kind != stat.S_IFDIR and secrecy.hides(relative := path[len(self.root) + 1 :]):
                return secrecy.by_name(relative)
            pointers = self._current_pointers(secrecy)
        if lies_under(path, pointers.git_folders):
            return Reason.GIT_DATA
        return next(filter(None, map(pointers.hidden.get, ancestors(path))), None)

    def conceals(self, path: str, secrecy: Secrecy) -> bool:
        """Whether a path is hidden, or lies in git's data."""
        return bool(enters_git(path[len(self.root) :]) or self.why_hidden(path, secrecy))

    def _guard(self, path: str, secrecy: Secrecy) -> Guard | None:
        with self.lock:
            pointed = self._current_pointers(secrecy).guards
        found = autorun.guard_of(path, self.root), *map(pointed.get, ancestors(path))
        guard = max(filter(None, found), key=Guard.strictness, default=None)
        if guard and self._is_opened(path[len(self.root) + 1 :], os.path.isdir(path)):
            return guard._replace(kind="person")
        return guard

    def _why_closed(self, path: str, secrecy: Secrecy, allowed: tuple[str, ...]) -> str | None:
        if any(map(is_protected_name, path[len(self.root) + 1 :].split("/"))):
            return "it is git's data or a jailbind policy"
        if reason := self.why_hidden(path, secrecy):
            return reason.value
        status = _status(path)
        with self.lock:
            has_other_names = status and stat.S_ISREG(status.st_mode) and status.st_nlink > 1
            found = self.restrictions(secrecy) if has_other_names else self._current_pointers(secrecy)
        if lies_under(path, self.protected) or lies_under(path, found.protected):
            return "jailbind or git relies on it"
        guard = self._guard(path, secrecy)
        return guard.run_by if guard and guard.kind not in allowed else None

    def why_unwritable(self, path: str, secrecy: Secrecy) -> str | None:
        """Why no change may touch a path, existing or not."""
        return self._why_closed(path, secrecy, ("person",))

    def why_ungrantable(self, path: str, secrecy: Secrecy) -> str | None:
        """The same for a profile's write grant, which opens an environment by naming it."""
        return self._why_closed(path, secrecy, ("person", "environment"))

    def refuses_write(self, path: str, secrecy: Secrecy) -> bool:
        return self.why_unwritable(path, secrecy) is not None

    def run_by(self, path: str) -> str | None:
        """What will run a file, existing or not, if a change to it always needs a person."""
        guard = self._guard(path, secrecy_of((), ()))
        return guard.run_by if guard and guard.kind == "person" else None

    def is_tracked(self, path: str) -> bool:
        with self.lock:
            return self._inspector(secrecy_of((), ())).is_tracked(path)

    def committed(self, path: str) -> tuple[bytes, int] | None:
        """A tracked regular file's content and mode at HEAD."""
        with self.lock:
            checkout = self._inspector(secrecy_of((), ())).checkout(os.path.dirname(path))
            return checkout.committed(path) if checkout else None
