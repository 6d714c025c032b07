"""A workspace, and what is hidden or protected in and around it."""

import os
import site
import sys
from _thread import RLock
from collections.abc import Iterable

from jailbind.errors import JailbindError
from jailbind.fs.locations import cache_dir, package_dir, shipped_dir, state_dir
from jailbind.fs.paths import beneath, follow, lies_under
from jailbind.workspace.git import gitdata
from jailbind.workspace.index import Tree
from jailbind.workspace.restrictions import Restrictions
from jailbind.workspace.secrets import Secrecy, enters_git, is_protected_name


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


class Workspace:
    def __init__(self, path: str | os.PathLike[str], protected: Iterable[str] = (), private: Iterable[str] = ()):
        """No tool can change what is `protected`, or read or change what is `private`."""
        self.root = resolve_root(path)
        self.as_given = os.path.abspath(path)
        self.private = {os.path.realpath(p) for p in (state_dir(), cache_dir(), *private)}
        self.protected: set[str] = set()
        if any(beneath(self.root, path) for path in self.private):
            raise JailbindError(f"{self.root} cannot be a workspace: it lies among jailbind's own files")
        self.reset()
        self.protect((*protected, *_own_installation(self.root)))

    def reset(self) -> None:
        """Drop the trees. A forked child must: it shares its parent's watches, and would take their events."""
        self.lock = RLock()
        self._trees: dict[str, Tree] = {}
        self._restrictions: dict[tuple[Secrecy, frozenset[str]], Restrictions] = {}

    def protect(self, paths: Iterable[str]) -> None:
        """With the links on the way to them: replacing one would send the next run elsewhere."""
        ways = [follow(path if path[:1] == "/" else f"{os.getcwd()}/{path}") for path in paths]
        with self.lock:
            if new := {path for way in ways for path in (way.end, *way.links)} - self.protected:
                self.protected |= new
                self._restrictions.clear()

    def _tree(self, root: str, in_git: bool = False) -> Tree:
        if root not in self._trees:
            self._trees[root] = Tree(root, frozenset(self.private), in_git)
        self._trees[root].refresh()
        return self._trees[root]

    def restrictions(self, secrecy: Secrecy, outside: frozenset[str] = frozenset()) -> Restrictions:
        """What is now hidden or protected in the workspace, in its git data, and in these other folders.

        It is the same object for as long as nothing has changed.
        """
        with self.lock:
            restrictions = self._restrictions.get((secrecy, outside))
            if not (restrictions and restrictions.is_current()):
                trees = [self._tree(root) for root in (self.root, *outside)]
                if data := gitdata.outside_data(self.root):
                    trees.append(self._tree(data, in_git=True))
                restrictions = self._restrictions[secrecy, outside] = Restrictions(
                    self.root, trees, secrecy, self.private, self.protected
                )
            return restrictions

    def conceals(self, path: str, secrecy: Secrecy) -> bool:
        """Whether a resolved path in the workspace is hidden, or lies in git's data."""
        if enters_git(path[len(self.root) :]):
            return True
        restrictions = self.restrictions(secrecy)
        return lies_under(path, restrictions.hidden) or lies_under(path, restrictions.git_folders)

    def refuses_write(self, path: str, secrecy: Secrecy) -> bool:
        """Whether a resolved path in the workspace, existing or not, is hidden or protected."""
        relative = path[len(self.root) + 1 :]
        if any(map(is_protected_name, relative.split("/"))) or secrecy.hides(relative):
            return True
        restrictions = self.restrictions(secrecy)
        return lies_under(path, restrictions.hidden) or lies_under(path, restrictions.protected)
