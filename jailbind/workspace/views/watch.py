"""Which parts of a copy a tool may have changed, so that the rest need not be looked at.

Each file has a watch of its own. A folder's watch would miss a write through a hard link that the tool made
elsewhere. Opening counts too, because a write through a mapping is not announced.
"""

import ctypes
import os
import struct
import weakref

from jailbind.kernel import inotify
from jailbind.kernel.libc import checked, libc

_MODIFY, _ATTRIB, _OPEN, _MOVED, _CREATE, _DELETE, _SELF = 0x2, 0x4, 0x20, 0xC0, 0x100, 0x200, 0xC00
_IGNORED, _DONT_FOLLOW = 0x8000, 0x2000000
_FILE = _MODIFY | _ATTRIB | _OPEN | _SELF | _DONT_FOLLOW
_FOLDER = _ATTRIB | _MOVED | _CREATE | _DELETE | _SELF | _DONT_FOLLOW
_EVENT = struct.Struct("=iI4xI")
_IN_MEMORY = (0x01021994, 0x858458F6)

Seen = set[tuple[str, str]] | None
_open: "weakref.WeakSet[Watch]" = weakref.WeakSet()


def misses_mapped_writes(path: str) -> bool:
    """On tmpfs and ramfs, a write through a mapping can leave a file's times as they were."""
    buffer = ctypes.create_string_buffer(256)
    return libc.statfs(os.fsencode(path), buffer) != 0 or struct.unpack_from("=I", buffer)[0] in _IN_MEMORY


class Watch:
    """Entries are named as (folder, name), and a folder itself as (folder, ""). Raises OSError if it cannot be."""

    def __init__(self, root: str, entries: int) -> None:
        self._fd = -1
        # The budget is the user's, and their editor needs most of it.
        taken = sum(len(other._watched) for other in list(_open))
        if not inotify.announces_changes(root) or taken + entries > inotify.watch_budget() // 4:
            raise OSError("too many files to watch")
        self._root = root
        self._fd = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._watched: dict[int, tuple[str, str]] = {}
        self._seen: Seen = set()
        _open.add(self)

    def add(self, folder: str, name: str) -> None:
        path = os.fsencode(f"{self._root}/{folder}/{name}".rstrip("/"))
        self._watched[checked(libc.inotify_add_watch(self._fd, path, _FILE if name else _FOLDER))] = folder, name

    def seen(self) -> Seen:
        """The entries with events since `forget`. None if some events were lost."""
        while True:
            try:
                data = os.read(self._fd, 65536)
            except BlockingIOError:
                return self._seen
            offset = 0
            while offset < len(data):
                number, mask, length = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + length
                if number < 0:
                    self._seen = None
                elif number in self._watched and self._seen is not None:
                    self._seen.add(self._watched.pop(number) if mask & _IGNORED else self._watched[number])

    def forget(self) -> Seen:
        """Start anew, and return what was seen until now."""
        seen, self._seen = self.seen(), set()
        return seen

    def lose_track(self) -> None:
        self._seen = None

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
            _open.discard(self)

    __del__ = close
