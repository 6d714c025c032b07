"""inotify, which Landlock does not govern. The warden adds each watch, and only on what the tool may list or read."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import struct
from typing import TYPE_CHECKING

from jailbind.kernel import procfs, rights
from jailbind.kernel.libc import AT_FDCWD, checked, libc
from jailbind.warden.broker import caller

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.broker.files import Files
    from jailbind.warden.broker.ruleset import Ruleset

_DONT_FOLLOW = 0x2000000
_F_OFD_SETLK = 37


class Unwatchable(Exception):
    """The argument is the resolved path."""


class Watches:
    def __init__(self, ruleset: Ruleset, files: Files) -> None:
        self._ruleset = ruleset
        self._files = files
        # All instances share one inode. Each is told apart by a read lock on a byte of its own, which /proc shows.
        self._by_mark: dict[int, int] = {}
        self._marks = 0

    def create(self, notice: Notice, flags: int) -> None:
        # The user has few instances, and our copy would keep one that the tool has closed.
        if self._by_mark:
            self._sweep()
        fd = checked(libc.inotify_init1(flags | os.O_CLOEXEC))
        self._marks += 1
        self._by_mark[self._marks] = fd
        fcntl.fcntl(fd, _F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, self._marks, 1, 0))
        notice.answer_with(fd, flags)

    def add(self, notice: Notice) -> None:
        if (fd := self._by_mark.get(procfs.locked_byte(notice.tid, notice.int32(0)))) is None:
            caller.describe(notice, notice.int32(0))
            raise caller.failure(errno.EINVAL)
        mask = notice.int32(2)
        handle = caller.open_path(notice, AT_FDCWD, caller.read_string(notice, 1), follow=not mask & _DONT_FOLLOW)
        try:
            if not self._may_watch(handle):
                raise Unwatchable(caller.real_path(handle))
            notice.answer(value=checked(libc.inotify_add_watch(fd, caller.alias(handle), mask & ~_DONT_FOLLOW)))
        finally:
            os.close(handle)

    def _may_watch(self, handle: int) -> bool:
        path, mode = caller.real_path(handle), os.fstat(handle).st_mode
        # A device would show the timing of others' use of it, and /proc/self would be the warden's.
        if stat.S_ISCHR(mode) or stat.S_ISBLK(mode) or path.startswith(b"/proc/"):
            return False
        # The right to list a folder holds for a file in it, whose events a watch on the folder would show anyway.
        wanted = (rights.READ_DIR, rights.READ_FILE)
        return not all(self._ruleset.denies(path, right) for right in wanted) or self._files.is_in_tmp(handle)

    def _sweep(self) -> None:
        held = {
            procfs.locked_byte(pid, int(link.rpartition("/")[2]))
            for pid in procfs.descendants(os.getpid())
            for link, target in procfs.descriptors(pid).items()
            if target == "anon_inode:inotify"
        }
        for mark in self._by_mark.keys() - held:
            os.close(self._by_mark.pop(mark))

    def close(self) -> None:
        while self._by_mark:
            os.close(self._by_mark.popitem()[1])
