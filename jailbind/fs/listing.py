"""One folder's entries."""

import os
import time

# A change this soon after the last can leave the ctime as it was. File systems without fractions are coarser.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def _link_text(path: str) -> str:
    try:
        return os.readlink(path)
    except FileNotFoundError:
        return ""


class Folder:
    """One folder's entries, each with its inode. `memo` holds what was worked out from them."""

    __slots__ = ("device", "files", "folders", "links", "memo", "others", "readable", "stamp")

    def __init__(self, path: str) -> None:
        self.files: dict[str, int] = {}
        self.folders: dict[str, int] = {}
        # By their text, since a link that is made again often gets the same inode.
        self.links: dict[str, str] = {}
        self.others: dict[str, int] = {}
        self.memo: dict[object, list[str]] = {}
        self.stamp: tuple[int, int] | None = None
        self.device = 0
        self.readable = False
        try:
            status = os.lstat(path)
            age = time.time_ns() - status.st_ctime_ns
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
        except OSError:
            return
        self.readable, self.device = True, status.st_dev
        # By ctime, because mtime can be set back.
        if age > (_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS):
            self.stamp = status.st_ino, status.st_ctime_ns

    def is_current(self, path: str) -> bool:
        try:
            status = os.lstat(path)
        except OSError:
            return False
        return self.stamp == (status.st_ino, status.st_ctime_ns)

    def listing(self) -> tuple[object, ...]:
        return self.readable, self.files, self.folders, self.links, self.others
