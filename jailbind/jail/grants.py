"""Landlock rules that go around what must be left out, since Landlock cannot subtract. No I/O of its own."""

import os
from collections.abc import Callable, Iterable, Mapping

from jailbind.fs.listing import Folder
from jailbind.fs.paths import beneath, lies_under
from jailbind.kernel import rights

# What any program needs to start. /usr is not granted whole: containers keep applications in /usr/src.
SYSTEM = (
    *(f"{prefix}/{name}" for prefix in ("", "/usr") for name in ("bin", "sbin", "lib", "lib32", "lib64")),
    *(
        "/usr/libexec",
        "/usr/share",
        "/usr/local/bin",
        "/usr/local/lib",
        "/usr/local/lib64",
        "/usr/local/share",
    ),
    *("/nix/store", "/etc/ld.so.cache"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# /dev/tty is the tool's own controlling terminal, and it starts with none.
TERMINALS = ("/dev/ptmx", "/dev/tty")


def _parents(path: str) -> Iterable[str]:
    while path != "/":
        path = os.path.dirname(path)
        yield path


class Exclusions:
    """A set of paths to leave out, with the folders that lead to them."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = set(paths)
        self._leading: set[str] = set()
        for path in self._paths:
            for parent in _parents(path):
                if parent in self._leading:
                    break
                self._leading.add(parent)

    def around(self, root: str, listing: Callable[[str], Folder]) -> list[str]:
        """The largest parts of `root` that hold nothing excluded.

        A folder that leads to an exclusion is not among them, so nothing in it can be created, removed or
        renamed: `mv .env plain` would show the file to the next call. Nor is a link, which Landlock checks
        at its target.
        """
        found: list[str] = []
        waiting = [] if lies_under(root, self._paths) else [root]
        while waiting:
            path = waiting.pop()
            if path in self._paths:
                continue
            if path in self._leading:
                folder = listing(path)
                waiting += [os.path.join(path, name) for name in (*folder.files, *folder.folders)]
            else:
                found.append(path)
        return found


def rules_for(
    *,
    system: Iterable[str],
    read: Iterable[str],
    write: Iterable[str],
    searched: Iterable[str],
    hidden: set[str],
    protected: set[str],
    guarded: Mapping[str, str],
    listing: Callable[[str], Folder],
) -> dict[str, int]:
    """Each path's rights. `system` is not searched for secrets, so it stops short of the `searched` roots.

    A `guarded` path is protected from every write grant but one that lies in the path given with it.
    """
    unreadable = Exclusions(hidden)
    not_system = Exclusions((*hidden, *searched))
    granted: dict[str, int] = {}

    def grant(paths: Iterable[str], access: int) -> None:
        for path in paths:
            granted[path] = granted.get(path, 0) | access

    for root in system:
        grant(not_system.around(root, listing), rights.READ)
    for root in (*read, *write):
        parts = unreadable.around(root, listing)
        grant(parts, rights.READ)
        if parts != [root] and not lies_under(root, hidden):
            grant([root], rights.READ_DIR)
    for root in write:
        closed = (path for path, opener in guarded.items() if not beneath(root, opener))
        grant(Exclusions((*hidden, *protected, *closed)).around(root, listing), rights.WRITE)
    return granted
