"""inotify, reduced to one question: which entries of which folders have changed?"""

import ctypes
import os
import select
import struct

from jailbind.kernel.libc import checked, libc

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_ONLYDIR, _DONT_FOLLOW, _EXCL_UNLINK = 0x1000000, 0x2000000, 0x4000000
# A write through a memory map is announced only when the file is closed.
_CONTENT = _MODIFY | _ATTRIB | _CLOSE_WRITE
_MASK = _CONTENT | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _ONLYDIR | _DONT_FOLLOW | _EXCL_UNLINK
_EVENT = struct.Struct("=iI4xI")
# ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS. On others, such as NFS, a change can come unannounced.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0xF2F52010, 0x2FC12FC1}

_OVERFLOW = -1


def announces_changes(path: str) -> bool:
    buffer = ctypes.create_string_buffer(256)
    return libc.statfs(os.fsencode(path), buffer) == 0 and struct.unpack_from("=I", buffer)[0] in _LOCAL


def watch_budget() -> int:
    with open("/proc/sys/fs/inotify/max_user_watches", "rb") as file:
        return int(file.read())


class Watches:
    def __init__(self) -> None:
        self._descriptors: list[int] = []
        self._folders: dict[int, str] = {}
        self._inotify = self._own(checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)))
        self._poll = select.poll()
        self._poll.register(self._inotify, select.POLLIN)
        # inotify says nothing of a new mount.
        self._poll.register(self._own(os.open("/proc/self/mountinfo", os.O_RDONLY)), select.POLLPRI)

    def _own(self, fd: int) -> int:
        self._descriptors.append(fd)
        return fd

    def add(self, folder: str) -> None:
        self._folders[checked(libc.inotify_add_watch(self._inotify, os.fsencode(folder), _MASK))] = folder

    def changes(self) -> tuple[set[str], set[str]] | None:
        """Since the last look: the folders to list again, and every entry that changed. None if some were missed."""
        folders: set[str] = set()
        entries: set[str] = set()
        ready = self._poll.poll(0)
        is_whole = all(fd == self._inotify for fd, _ in ready)
        while ready:
            try:
                data = os.read(self._inotify, 65536)
            except BlockingIOError:
                break
            offset = 0
            while offset < len(data):
                number, mask, length = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + length
                is_whole &= number != _OVERFLOW
                if folder := self._folders.get(number):
                    if length:
                        entries.add(f"{folder}/{os.fsdecode(data[offset - length : offset].rstrip(bytes(1)))}")
                    if mask & ~_CONTENT:
                        folders.add(folder)
        return (folders, entries) if is_whole else None

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    __del__ = close
