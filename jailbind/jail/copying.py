"""A disposable copy of the workspace, for tools that write into their own tree."""

import fcntl
import itertools
import os
import shutil
from collections.abc import Mapping

from jailbind import places
from jailbind.jail.tree import Folder
from jailbind.places import beneath
from jailbind.warden import folders

_LINKED_FOLDERS = (".git", "node_modules", ".tox", ".nox")
# Larger files are cloned where the file system can, and otherwise linked read-only.
LARGEST_COPIED = 8 << 20
_FICLONE = 0x40049409


def _is_dependency(name: str, folder: Folder | None) -> bool:
    return name in _LINKED_FOLDERS or not folder or "pyvenv.cfg" in folder.files or "conda-meta" in folder.folders


def _is_cache(name: str, folder: Folder | None) -> bool:
    return name == "__pycache__" or bool(folder and "CACHEDIR.TAG" in folder.files)


def _copy_file(source: str, target: str) -> int:
    with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as old:
        status = os.fstat(old.fileno())
        with open(target, "xb", buffering=0) as new:
            if status.st_size <= LARGEST_COPIED:
                shutil.copyfileobj(old, new)
            else:
                try:
                    fcntl.ioctl(new, _FICLONE, old.fileno())
                except OSError:
                    os.unlink(target)
                    os.symlink(source, target)
                    return 0
            os.fchmod(new.fileno(), status.st_mode & 0o777)
            # Build tools compare these with what they have cached.
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
    return max(status.st_size + 4096, folders.disk_bytes(status))


class Copy:
    """It has the same path from call to call, unless calls overlap: build caches are keyed by path."""

    def __init__(self, tool_folder: str, workspace: str) -> None:
        self._workspace = workspace
        for number in itertools.count():
            self.slot = places.private_dir(places.cache_dir(), tool_folder, f"copy{number}")
            self._lock = os.open(self.slot, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                os.close(self._lock)
        self.root = os.path.join(self.slot, os.path.basename(workspace))
        self.size = 0

    def moved(self, path: str) -> str:
        """Where a path in the workspace is in the copy."""
        return self.root + path[len(self._workspace) :] if beneath(path, self._workspace) else path

    def fill(self, listings: Mapping[str, Folder], hidden: set[str]) -> None:
        folders.remove(self.root)
        waiting = [self._workspace]
        while waiting:
            path = waiting.pop()
            os.mkdir(self.moved(path))
            self.size += 4096
            folder = listings[path]
            for name in (*folder.files, *folder.links, *folder.folders):
                source = f"{path}/{name}"
                if source in hidden:
                    continue
                try:
                    if name in folder.files:
                        self.size += _copy_file(source, self.moved(source))
                    elif name in folder.links:
                        os.symlink(self.moved(os.readlink(source)), self.moved(source))
                    elif _is_dependency(name, listings.get(source)):
                        os.symlink(source, self.moved(source))
                    elif not _is_cache(name, listings.get(source)):
                        waiting.append(source)
                except FileNotFoundError:
                    continue  # Removed since it was listed.
                except PermissionError:
                    os.symlink(source, self.moved(source))

    def close(self) -> None:
        try:
            folders.remove(self.root)
        finally:
            os.close(self._lock)
