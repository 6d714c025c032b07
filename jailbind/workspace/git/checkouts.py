"""Which files git tracks, and what is committed of them, read as data."""

import functools
import os
import stat

from jailbind.fs.files import read_small
from jailbind.fs.paths import beneath
from jailbind.fs.programs import Stamp, stamp
from jailbind.workspace.git import indexfile, repository

_LARGEST_FILE, _SAMPLE = 1 << 26, 32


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
        self._stamps: dict[str, Stamp] = {path: stamp(path) for path in consulted}

    def is_current(self) -> bool:
        return all(stamp(path) == seen for path, seen in self._stamps.items())

    @functools.cached_property
    def tracked(self) -> frozenset[str]:
        """Relative to `top`."""
        own, size = self._repository.own, repository.oid_bytes(self._repository.common)
        indexes = [index := repository.data(own, "index") or b""]
        # A split index names, by its id, a second file with most of the entries.
        for name in repository.index_files(own) if b"link" in index else ():
            if name.startswith("sharedindex.") and (shared := repository.data(own, name)) and shared[-size:] in index:
                indexes.append(shared)
        names = [name for content in indexes for name, _ in indexfile.entries(content, size)]
        return frozenset(os.fsdecode(b"\0".join(names)).split("\0")) - {""}

    def tracks(self, path: str) -> bool:
        return path[len(self.top) + 1 :] in self.tracked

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

    def _read(self, name: bytes) -> tuple[bytes, int] | None:
        from dulwich.object_format import SHA1, SHA256
        from dulwich.object_store import DiskObjectStore, tree_lookup_path
        from dulwich.objects import Commit, ObjectID

        # dulwich would follow every pointer, and so fetch another repository's files.
        if self._repository.untrusted:
            return None
        kind = SHA1 if repository.oid_bytes(self._repository.common) == SHA1.oid_length else SHA256
        store = DiskObjectStore(self._repository.stores[0], object_format=kind)
        try:
            if not isinstance(head := store[ObjectID(self._head)], Commit):
                return None
            mode, blob = tree_lookup_path(store.__getitem__, head.tree, name)
            return (store[blob].as_raw_string(), stat.S_IMODE(mode)) if stat.S_ISREG(mode) else None
        except Exception:  # dulwich has no one class for damaged data, a missing object and an unborn branch.
            return None
        finally:
            store.close()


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
