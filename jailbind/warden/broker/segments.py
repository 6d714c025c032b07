"""System V shared memory. Keys are the call's own, and stand for segments that the warden makes with no key."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from jailbind.kernel.libc import checked, libc
from jailbind.warden.broker import caller, leftovers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.sandbox import Sandbox

_PRIVATE, _CREATE, _EXCLUSIVE, _HUGE_PAGES = 0, 0o1000, 0o2000, 0o4000
# The other commands change who may attach, or take an index into the host's table in place of an id.
_STAT = 2
# The size and the maker's process id in a struct shmid_ds.
_STATUS = struct.Struct("=48xQ24xi28x")
# The whole host has 4096 by default.
_MOST_SEGMENTS = 256


class Segments:
    def __init__(self, sandbox: Sandbox) -> None:
        self._listing = sandbox.scratch + leftovers.SEGMENTS
        self._room = sandbox.plan.limits["memory_mb"] << 20
        self._keys: dict[int, int] = {}
        self._sizes: dict[int, int] = {}

    def _is_own(self, number: int) -> bool:
        """A removed segment lasts while it is attached, and its id can pass to another after that."""
        status = ctypes.create_string_buffer(_STATUS.size)
        if number not in self._sizes or libc.shmctl(number, _STAT, status) < 0:
            return False
        return bool(_STATUS.unpack(status.raw)[1] == os.getpid())

    def shmget(self, notice: Notice) -> None:
        key, size, flags = notice.int32(0), notice.args[1], notice.int32(2)
        if (number := self._keys.get(key)) is not None:
            if flags & _CREATE and flags & _EXCLUSIVE:
                raise caller.failure(errno.EEXIST)
            if size > self._sizes[number]:
                raise caller.failure(errno.EINVAL)
        elif key != _PRIVATE and not flags & _CREATE:
            raise caller.failure(errno.ENOENT)
        else:
            number = self._make(size, flags)
            if key != _PRIVATE:
                self._keys[key] = number
        notice.answer(value=number)

    def _make(self, size: int, flags: int) -> int:
        self._sizes = {number: held for number, held in self._sizes.items() if self._is_own(number)}
        # A segment that nobody has attached is in no process's memory, where the keeper would count it.
        if flags & _HUGE_PAGES or size + sum(self._sizes.values()) > self._room:
            raise caller.failure(errno.ENOMEM)
        if len(self._sizes) >= _MOST_SEGMENTS:
            raise caller.failure(errno.ENOSPC)
        os.makedirs(self._listing, exist_ok=True)
        number = checked(libc.shmget(_PRIVATE, ctypes.c_size_t(size), _CREATE | 0o600))
        self._sizes[number] = size
        try:
            os.symlink(b"segment", b"%s/%d" % (self._listing, number))
        except OSError:
            libc.shmctl(number, leftovers.IPC_RMID, None)
            raise
        return number

    def shmat(self, notice: Notice) -> None:
        if not self._is_own(notice.int32(0)):
            raise caller.failure(errno.EINVAL)  # The host's gets the same answer as one that does not exist.
        notice.proceed()

    def shmctl(self, notice: Notice) -> None:
        number, command = notice.int32(0), notice.int32(1)
        if command not in (_STAT, leftovers.IPC_RMID):
            raise caller.Denied
        if command == _STAT or not self._is_own(number):
            self.shmat(notice)
            return
        checked(libc.shmctl(number, command, None))
        self._keys = {key: other for key, other in self._keys.items() if other != number}
        if os.path.lexists(note := b"%s/%d" % (self._listing, number)):
            os.unlink(note)
        notice.answer()

    def close(self) -> None:
        leftovers.remove_segments(self._listing)
