"""One folder's entries."""

import errno
import marshal
import os
import time
from typing import Any

# A change this soon after the last can leave the ctime as it was. File systems without fractions are coarser.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def is_settled(status: os.stat_result, now: int) -> bool:
    """Whether any change after `now` is sure to move the ctime."""
    return now - status.st_ctime_ns > (_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS)


def _link_text(path: str) -> str:
    try:
        return os.readlink(path)
    except FileNotFoundError:
        return ""


class Folder:
    """One folder's entries, each with its inode. `memo` holds what was worked out from them."""

    __slots__ = ("device", "error", "files", "folders", "links", "memo", "others", "readable", "seen", "stamp")

    def __init__(self, path: str) -> None:
        self.files: dict[str, int] = {}
        self.folders: dict[str, int] = {}
        # By their text, since a link that is made again often gets the same inode.
        self.links: dict[str, str] = {}
        self.others: dict[str, int] = {}
        self.memo: dict[object, Any] = {}
        # The ctime at which a file was read and found ordinary. Unlike `memo`, it is stored with the listing.
        self.seen: dict[str, int] = {}
        self.stamp: tuple[int, int] | None = None
        self.device = 0
        self.readable = False
        self.error = 0
        try:
            now, status = time.time_ns(), os.lstat(path)
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.is_file(follow_symlinks=False):
                        self.files[entry.name] = entry.inode()
                    elif entry.is_dir(follow_symlinks=False):
                        self.folders[entry.name] = entry.inode()
                    elif entry.is_symlink():
                        self.links[entry.name] = _link_text(entry.path)
                    else:
                        self.others[entry.name] = entry.inode()
        except OSError as error:
            self.error = error.errno or errno.EIO
            return
        self.readable, self.device = True, status.st_dev
        # By ctime, because mtime can be set back.
        if is_settled(status, now):
            self.stamp = status.st_ino, status.st_ctime_ns

    def is_current(self, path: str) -> bool:
        try:
            status = os.lstat(path)
        except OSError:
            return False
        return self.stamp == (status.st_ino, status.st_ctime_ns)

    def listing(self) -> tuple[object, ...]:
        return self.readable, self.files, self.folders, self.links, self.others

    def packed(self) -> bytes:
        return marshal.dumps((self.files, self.links, self.others, self.seen))


class StoredFolder(Folder):
    """A listing that an earlier process made. Its files are unpacked only if someone asks for them."""

    __slots__ = ("_packed",)

    def __init__(self, stamp: tuple[int, int], device: int, folders: dict[str, int], packed: bytes) -> None:
        self.stamp, self.device, self.folders, self._packed = stamp, device, folders, packed
        self.readable = True

    def __getattr__(self, name: str) -> Any:
        self.files, self.links, self.others, self.seen = marshal.loads(self._packed)
        self.memo, self.error, self._packed = {}, 0, b""
        return object.__getattribute__(self, name)

    def packed(self) -> bytes:
        return self._packed or super().packed()
