"""Which files git tracks, and what is committed of them, read as data."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterable, Iterator
from typing import Any

from jailbind.fs.files import read_small
from jailbind.fs.paths import beneath
from jailbind.fs.programs import Stamp, stamp
from jailbind.workspace.git import indexfile, repository

_LARGEST_FILE, _SAMPLE = 1 << 26, 32
# So many files are looked into in less time than it takes to load the reader of git's objects.
_FEW_FILES = 1000


class Checkout:
    """One work tree, as it was when this was made. Paths are absolute. Damaged data tracks and commits nothing."""

    def __init__(self, found: repository.Repository) -> None:
        self.top = found.top
        self._repository = found
        self._contents: dict[str, tuple[bytes, int] | None] = {}
        self._samples: dict[str, list[str]] = {}
        head = read_small(f"{found.own}/HEAD", 4096) or b""
        branch = os.fsdecode(head.removeprefix(b"ref:").strip().replace(b"\0", b""))
        consulted = [f"{found.own}/{name}" for name in ("index", "HEAD", "reftable/tables.list")]
        consulted += [f"{found.common}/{name}" for name in (branch, "packed-refs", "reftable/tables.list")]
        consulted += [f"{self.top}/.git"] * (found.own != f"{self.top}/.git")
        consulted += [repository.trust_record(self.top)] * bool(found.untrusted)
        self.stamps: dict[str, Stamp] = {path: stamp(path) for path in consulted}

    def is_current(self) -> bool:
        return all(stamp(path) == seen for path, seen in self.stamps.items())

    @functools.cached_property
    def _index(self) -> tuple[frozenset[str], bytes]:
        """The names, and what follows the last entry's flags."""
        own, size = self._repository.own, repository.oid_bytes(self._repository.common)
        index = repository.data(own, "index") or b""
        entries = list(indexfile.entries(index, size))
        rest = index[entries[-1][1] + 2 :] if entries else b""
        # A split index names, by its id, a second file with most of the entries.
        for name in repository.index_files(own) if b"link" in (rest or index) else ():
            if name.startswith("sharedindex.") and (shared := repository.data(own, name)) and shared[-size:] in index:
                entries += indexfile.entries(shared, size)
        names = os.fsdecode(b"\0".join([name for name, _ in entries])).split("\0")
        return frozenset(filter(None, names)), rest

    @property
    def tracked(self) -> frozenset[str]:
        """Relative to `top`."""
        return self._index[0]

    def tracks(self, path: str) -> bool:
        return path[len(self.top) + 1 :] in self.tracked

    def has_committed(self, path: str) -> bool:
        """Whether a file is tracked, and is not new since HEAD. Its content may have changed."""
        folder, _, name = path.rpartition("/")
        return self.tracks(path) and not self._uncommitted(folder, [name])

    def unvouched(self, folder: str, names: Iterable[str]) -> list[str]:
        """Of a folder's files, at least all that it has not committed."""
        return [*names] if len(self.tracked) <= _FEW_FILES else self._uncommitted(folder, names)

    def _uncommitted(self, folder: str, names: Iterable[str]) -> list[str]:
        tracked, start = self.tracked, f"{folder}/"[len(self.top) + 1 :]
        # The nearest folder that HEAD has, and that differs from the index, decides.
        differing, nearest, child = self._differing, start, ""
        while nearest and nearest not in differing:
            parent, slash, child = nearest[:-1].rpartition("/")
            nearest = parent + slash
        if nearest not in differing or f"{child}/" in differing[nearest]:
            return [name for name in names if start + name not in tracked]
        at_head = () if child else differing[nearest]
        return [name for name in names if name not in at_head or start + name not in tracked]

    @functools.cached_property
    def _differing(self) -> dict[str, set[str]]:
        """HEAD's names in each folder where the index may have others. A folder's name ends with a slash.

        If HEAD cannot be read, the index is taken at its word.
        """
        from jailbind.workspace.git.cachetree import tree_ids

        if self._head.startswith(b"ref: "):
            return {"": set()}  # Nothing has been committed yet.
        staged, found = tree_ids(self._index[1], 2, repository.oid_bytes(self._repository.common)), {}
        with self._objects() as store:
            waiting = [(b"", store[self._head].tree)]
            while waiting:
                folder, tree = waiting.pop()
                if staged.get(folder) != tree:
                    entries = [(name + b"/" * stat.S_ISDIR(mode), oid) for name, mode, oid in store[tree].items()]
                    found[os.fsdecode(folder)] = {os.fsdecode(name) for name, _ in entries}
                    waiting += [(folder + name, oid) for name, oid in entries if name.endswith(b"/")]
                    # A tree can name one subtree many times over, and so stand for more folders than any disk has.
                    if len(found) > len(self.tracked) + _FEW_FILES:
                        return {}
            return found
        return {}

    def sample(self, folder: str) -> list[str]:
        """A few of the tracked files beneath a folder, evenly spread."""
        if folder not in self._samples:
            start = f"{folder}/"[len(self.top) + 1 :]
            names = sorted(name for name in self.tracked if name.startswith(start))
            self._samples[folder] = [f"{self.top}/{name}" for name in names[:: len(names) // _SAMPLE + 1]]
        return self._samples[folder]

    def committed(self, path: str) -> tuple[bytes, int] | None:
        """A tracked regular file's content and mode at HEAD."""
        if path not in self._contents:
            self._contents[path] = self._read(os.fsencode(path[len(self.top) + 1 :])) if self.tracks(path) else None
        return self._contents[path]

    def is_as_committed(self, path: str, fd: int | None = None) -> bool:
        if not (found := self.committed(path)):
            return False
        content = read_small(path if fd is None else f"/proc/self/fd/{fd}", _LARGEST_FILE)
        # git may have changed the line endings on the way out.
        return content is not None and found[0] in (content, content.replace(b"\r\n", b"\n"))

    @functools.cached_property
    def _head(self) -> bytes:
        from jailbind.workspace.git import refs

        known = refs.read(self._repository, repository.oid_bytes(self._repository.common), lambda _: None)
        head = known.get(b"HEAD", b"")
        return known.get(head.removeprefix(b"ref: "), head)

    @contextlib.contextmanager
    def _objects(self) -> Iterator[Any]:
        """The block ends early if an object cannot be read."""
        from dulwich.object_format import SHA1, SHA256
        from dulwich.object_store import DiskObjectStore

        kind = SHA1 if repository.oid_bytes(self._repository.common) == SHA1.oid_length else SHA256
        # dulwich has no one class for damaged data, a missing object and an unborn branch.
        with contextlib.suppress(Exception):
            # It would follow every pointer, and so fetch another repository's files.
            if self._repository.untrusted:
                yield {}
            else:
                with contextlib.closing(DiskObjectStore(self._repository.stores[0], object_format=kind)) as store:
                    yield store

    def _read(self, name: bytes) -> tuple[bytes, int] | None:
        from dulwich.object_store import tree_lookup_path

        with self._objects() as store:
            mode, blob = tree_lookup_path(store.__getitem__, store[self._head].tree, name)
            return (store[blob].as_raw_string(), stat.S_IMODE(mode)) if stat.S_ISREG(mode) else None
        return None


class Checkouts:
    """The work trees in and around one workspace."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._known: dict[str, Checkout] = {}

    def at(self, top: str) -> Checkout | None:
        """The work tree whose `.git` is in this folder, if its data may be read."""
        if not os.access(f"{top}/.git", os.F_OK):
            return None
        if not ((known := self._known.get(top)) and known.is_current()):
            found = repository.find(top if beneath(top, self._workspace) else self._workspace)
            if not found or found.top != top:
                return None
            known = self._known[top] = Checkout(found)
        return known
