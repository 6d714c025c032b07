"""System V shared memory. Keys are the call's own, and stand for segments that the warden makes with no key.

The warden attaches each segment and removes it at once. Linux lets a removed segment be attached for as long as anyone
has it, and then frees it. So none outlasts its call, whatever is killed.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from typing import TYPE_CHECKING

from jailbind.kernel.libc import checked, libc
from jailbind.warden.broker import caller

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

_PRIVATE, _CREATE, _EXCLUSIVE, _HUGE_PAGES, _READ_ONLY, _MODE = 0, 0o1000, 0o2000, 0o4000, 0o10000, 0o600
# The other commands change who may attach, or take an index into the host's table in place of an id.
_REMOVE, _STAT = 0, 2
# A struct shmid_ds. The numbers are its key, its mode, its maker's process id, and how often it is attached.
_STATUS = struct.Struct("=i16sI56si4sQ16s")
# The whole host has 4096 by default.
_MOST_SEGMENTS = 256

libc.shmat.restype = ctypes.c_long


class Segments:
    def __init__(self, memory_mb: int) -> None:
        self._room = memory_mb << 20
        self._sizes: dict[int, int] = {}
        # The segments that the tool has not removed, each with its key and the address where the warden has it.
        self._kept: dict[int, tuple[int, int]] = {}

    def _status(self, number: int) -> bytes | None:
        """As the tool should see it. None unless the segment is the call's: an id can pass to another."""
        status = ctypes.create_string_buffer(_STATUS.size)
        if number not in self._sizes or libc.shmctl(number, _STAT, status) < 0:
            return None
        key, owners, mode, times, maker, user, attached, rest = _STATUS.unpack(status.raw)
        if number in self._kept:
            key, mode, attached = self._kept[number][0], _MODE, attached - 1
        return _STATUS.pack(key, owners, mode, times, maker, user, attached, rest) if maker == os.getpid() else None

    def shmget(self, notice: Notice) -> None:
        key, size, flags = notice.int32(0), notice.args[1], notice.int32(2)
        number = next((number for number, (own, _) in self._kept.items() if own == key != _PRIVATE), None)
        if number is None:
            if key != _PRIVATE and not flags & _CREATE:
                raise caller.failure(errno.ENOENT)
            number = self._make(key, size, flags)
        elif flags & _CREATE and flags & _EXCLUSIVE:
            raise caller.failure(errno.EEXIST)
        elif size > self._sizes[number]:
            raise caller.failure(errno.EINVAL)
        notice.answer(value=number)

    def _make(self, key: int, size: int, flags: int) -> int:
        self._sizes = {number: held for number, held in self._sizes.items() if self._status(number)}
        # A segment that the tool has not attached is in none of its processes' memory, where the keeper would count it.
        if flags & _HUGE_PAGES or size + sum(self._sizes.values()) > self._room:
            raise caller.failure(errno.ENOMEM)
        if len(self._sizes) >= _MOST_SEGMENTS:
            raise caller.failure(errno.ENOSPC)
        number = checked(libc.shmget(_PRIVATE, ctypes.c_size_t(size), _CREATE | _MODE))
        try:
            self._kept[number] = key, checked(libc.shmat(number, None, _READ_ONLY))
        finally:
            libc.shmctl(number, _REMOVE, None)
        self._sizes[number] = size
        return number

    def _own_status(self, notice: Notice) -> bytes:
        if not (status := self._status(notice.int32(0))):
            raise caller.failure(errno.EINVAL)  # The host's gets the same answer as one that does not exist.
        return status

    def shmat(self, notice: Notice) -> None:
        self._own_status(notice)
        notice.proceed()  # The id is a register.

    def shmctl(self, notice: Notice) -> None:
        if (command := notice.int32(1)) not in (_STAT, _REMOVE):
            raise caller.Denied
        status = self._own_status(notice)
        if command == _STAT:
            caller.write_at(notice, notice.args[2], status)
        elif notice.int32(0) in self._kept:
            self._let_go(notice.int32(0))
        notice.answer()

    def _let_go(self, number: int) -> None:
        libc.shmdt(ctypes.c_void_p(self._kept.pop(number)[1]))

    def close(self) -> None:
        for number in list(self._kept):
            self._let_go(number)
