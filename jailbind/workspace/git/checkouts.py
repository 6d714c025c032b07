"""Which files git tracks, and what is committed of them, read as data."""

import functools
import os
import stat
import struct
from collections.abc import Iterator

from jailbind.fs.files import read_small
from jailbind.fs.paths import beneath, real_path
from jailbind.fs.programs import Stamp, stamp
from jailbind.workspace.git import gitdata

_LARGEST_INDEX, _LARGEST_FILE = 1 << 29, 1 << 26
_SAMPLE = 32
# An index entry: times, inode, mode, owner and size; the object's id; flags; the path.
_STATUS_BYTES, _EXTENDED = 40, 0x40


def _indexed(data: bytes, id_bytes: int) -> Iterator[bytes]:
    """The paths in an index, as gitformat-index(5) lays them out. dulwich takes ten times as long for this."""
    signature, version, count = struct.unpack_from(">4sII", data)
    start, path, flags = 12, b"", _STATUS_BYTES + id_bytes
    for _ in range(count if signature == b"DIRC" else 0):
        at = start + flags + (4 if data[start + flags] & _EXTENDED else 2)
        if version < 4:
            end = data.index(0, at)
            yield data[at:end]
            start += (end - start + 8) & ~7
        else:
            dropped = data[at] & 0x7F
            while data[at] & 0x80 and dropped < len(path):
                at += 1
                dropped = (dropped + 1) << 7 | data[at] & 0x7F
            start = data.index(0, at + 1) + 1
            yield (path := path[: len(path) - dropped][:4096] + data[at + 1 : start - 1])


class Checkout:
    """One work tree, as it was when this was made. Paths are absolute. Damaged data tracks and commits nothing."""

    def __init__(self, top: str, folders: list[str], is_own: bool) -> None:
        self.top = top
        self.folder, self.common = folders[0], folders[-1]
        self._is_own = is_own
        self._contents: dict[str, tuple[bytes, int] | None] = {}
        self._samples: dict[str, list[str]] = {}
        head = read_small(f"{self.folder}/HEAD", 4096) or b""
        branch = os.fsdecode(head.removeprefix(b"ref:").strip().replace(b"\0", b""))
        own = (f"{self.folder}/{name}" for name in ("index", "HEAD"))
        shared = (f"{self.common}/{name}" for name in (branch, "packed-refs", "reftable/tables.list"))
        self._stamps: dict[str, Stamp] = {path: stamp(path) for path in (*own, *shared)}

    def is_current(self) -> bool:
        return all(stamp(path) == seen for path, seen in self._stamps.items())

    @functools.cached_property
    def tracked(self) -> frozenset[str]:
        """Relative to `top`."""
        formats = gitdata.values(read_small(f"{self.common}/config") or b"", (b"extensions",), b"objectformat")
        id_bytes = 32 if "sha256" in formats else 20
        index = read_small(f"{self.folder}/index", _LARGEST_INDEX) or b""
        try:
            paths = list(_indexed(index, id_bytes))
            # A split index names, by its id, a second file with most of the entries.
            for name in os.listdir(self.folder):
                if name.startswith("sharedindex.") and bytes.fromhex(name.partition(".")[2]) in index:
                    paths += _indexed(read_small(f"{self.folder}/{name}", _LARGEST_INDEX) or b"", id_bytes)
        except (OSError, IndexError, ValueError, struct.error):
            return frozenset()
        return frozenset(os.fsdecode(b"\0".join(paths)).split("\0"))

    def tracks(self, path: str) -> bool:
        return path[len(self.top) + 1 :] in self.tracked

    def sample(self, folder: str) -> list[str]:
        """A few of the tracked files beneath a folder, evenly spread."""
        if folder not in self._samples:
            start = f"{folder}/"[len(self.top) + 1 :]
            names = sorted(name for name in self.tracked if name and name.startswith(start))
            self._samples[folder] = [f"{self.top}/{name}" for name in names[:: len(names) // _SAMPLE + 1]]
        return self._samples[folder]

    def committed(self, path: str) -> tuple[bytes, int] | None:
        """A regular file's content and mode at HEAD, if it may be handed to a tool."""
        return self._at_head(path) if self._is_own else None

    def is_as_committed(self, path: str, fd: int | None = None) -> bool:
        if not (found := self._at_head(path)):
            return False
        content = read_small(path if fd is None else f"/proc/self/fd/{fd}", _LARGEST_FILE)
        # git may have changed the line endings on the way out.
        return content is not None and found[0] in (content, content.replace(b"\r\n", b"\n"))

    def _at_head(self, path: str) -> tuple[bytes, int] | None:
        if path not in self._contents:
            self._contents[path] = self._read(os.fsencode(path[len(self.top) + 1 :])) if self.tracks(path) else None
        return self._contents[path]

    def _read(self, name: bytes) -> tuple[bytes, int] | None:
        from dulwich.object_store import tree_lookup_path
        from dulwich.objects import Commit
        from dulwich.repo import Repo

        try:
            with Repo(controldir=self.folder) as repository:
                if not isinstance(head := repository[repository.head()], Commit):
                    return None
                mode, blob = tree_lookup_path(repository.__getitem__, head.tree, name)
                return (repository[blob].as_raw_string(), stat.S_IMODE(mode)) if stat.S_ISREG(mode) else None
        except Exception:  # dulwich has no one class for damaged data, a missing object and an unborn branch.
            return None


class Checkouts:
    """The work trees in and around one workspace."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._known: dict[str, Checkout] = {}

    def at(self, top: str) -> Checkout | None:
        """The work tree whose `.git` is in this folder."""
        if not os.access(dot_git := f"{top}/.git", os.F_OK):
            return None
        folders = [dot_git] if os.path.isfile(f"{dot_git}/HEAD") else gitdata.data_folders(dot_git)
        if not (folders := [real_path(folder) for folder in folders]):
            return None
        known = self._known.get(top)
        if not (known and known.folder == folders[0] and known.is_current()):
            known = self._known[top] = Checkout(top, folders, self._is_own(top, folders[-1]))
        return known

    def _is_own(self, top: str, common: str) -> bool:
        """A pointer in the workspace must not fetch another repository's files."""
        if not beneath(top, self._workspace):
            return True
        homes = self._workspace, gitdata.outside_data(self._workspace) or self._workspace
        return all(any(beneath(real_path(f"{common}/{part}"), home) for home in homes) for part in ("objects", "refs"))
