"""inotify, reduced to one question: which folders' entries have changed?"""

import ctypes
import os
import struct

from jailbind.kernel.libc import checked, libc

_ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x4, 0x40, 0x80, 0x100, 0x200
_ONLYDIR, _DONT_FOLLOW = 0x1000000, 0x2000000
_MASK = _ATTRIB | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _ONLYDIR | _DONT_FOLLOW
_EVENT = struct.Struct("=i8xI")
# ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS. On others, such as NFS, a change can come unannounced.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0xF2F52010, 0x2FC12FC1}

OVERFLOW = -1


def announces_changes(path: str) -> bool:
    buffer = ctypes.create_string_buffer(256)
    return libc.statfs(os.fsencode(path), buffer) == 0 and struct.unpack_from("=I", buffer)[0] in _LOCAL


def watch_budget() -> int:
    with open("/proc/sys/fs/inotify/max_user_watches", "rb") as file:
        return int(file.read())


def create() -> int:
    return checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def watch(fd: int, folder: str) -> int:
    return checked(libc.inotify_add_watch(fd, os.fsencode(folder), _MASK))


def changed(fd: int) -> set[int]:
    """The watches with events since the last look; OVERFLOW among them if some were lost."""
    watches: set[int] = set()
    while True:
        try:
            data = os.read(fd, 65536)
        except BlockingIOError:
            return watches
        offset = 0
        while offset < len(data):
            number, length = _EVENT.unpack_from(data, offset)
            watches.add(number)
            offset += _EVENT.size + length
