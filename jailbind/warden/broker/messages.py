"""What a tool sends on a socket that only the warden can send for, and the descriptors that such sockets get."""

from __future__ import annotations

import errno
import os
import struct
from typing import TYPE_CHECKING, NamedTuple

from jailbind.warden.broker import addresses, caller

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from jailbind.kernel.seccomp import Notice

SENDS = ("write", "writev", "sendto", "sendmsg", "sendmmsg")
# The start of a msghdr: its address and that address's size, then the same for its vector and its control data.
HEADER, _CONTROL = struct.Struct("=QI4xQQQQ"), struct.Struct("=Qii")
# The type of service, the hop limit and the segment size. The rest could choose a device or a route.
_KEPT_CONTROL = {(0, 1), (0, 2), (41, 52), (41, 67), (17, 103)}
# The index of each call's flags.
_FLAGS_AT = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}
_MSG_FASTOPEN = 0x20000000
_SENT_AT = 56
_LARGEST, _MOST_PARTS, _MOST_CONTROL = 65535, 1024, 4096


class Message(NamedTuple):
    data: bytes
    address: bytes | None = None
    control: tuple[tuple[int, int, bytes], ...] = ()


def hand_over(notice: Notice, fd: int, flags: int, numbers: range) -> None:
    """Give the tool a socket under one of the numbers whose use the filter hands to the warden."""
    taken = set(os.listdir(f"/proc/{notice.tid}/fd"))
    # From the top: the kernel counts upwards, and a file that another thread opened meanwhile would be replaced.
    if (number := next((number for number in reversed(numbers) if str(number) not in taken), None)) is None:
        raise caller.failure(errno.EMFILE)
    notice.answer_with(fd, flags, number)


def check_flags(notice: Notice, name: str) -> None:
    """TCP Fast Open connects without calling connect."""
    if name in _FLAGS_AT and notice.args[_FLAGS_AT[name]] & _MSG_FASTOPEN:
        raise caller.Denied


def parts(notice: Notice, vector: int, length: int) -> list[tuple[int, int]]:
    """The address and size of each buffer in an array of iovecs."""
    if length > _MOST_PARTS:
        raise caller.failure(errno.EMSGSIZE)
    return list(struct.iter_unpack("=QQ", caller.read_at(notice, vector, 16 * length)))


def _gather(notice: Notice, buffers: list[tuple[int, int]]) -> bytes:
    if sum(size for _, size in buffers) > _LARGEST:
        raise caller.failure(errno.EMSGSIZE)
    return b"".join([caller.read_at(notice, *buffer) for buffer in buffers])


def _address(notice: Notice, address: int, size: int) -> bytes | None:
    return addresses.read(notice, address, size) if address and size & 0xFFFFFFFF else None


def _control(notice: Notice, address: int, size: int) -> Iterator[tuple[int, int, bytes]]:
    data = caller.read_at(notice, address, min(size, _MOST_CONTROL)) if address else b""
    while len(data) >= _CONTROL.size:
        length, level, kind = _CONTROL.unpack_from(data)
        if not _CONTROL.size <= length <= len(data):
            raise caller.failure(errno.EINVAL)
        if (level, kind) in _KEPT_CONTROL:
            yield level, kind, data[_CONTROL.size : length]
        data = data[length + 7 & ~7 :]


def _copy(notice: Notice, name: str) -> Message:
    args = notice.args
    if name == "writev":
        return Message(_gather(notice, parts(notice, args[1], args[2])))
    if name in ("write", "sendto"):
        return Message(_gather(notice, [(args[1], args[2])]), _address(notice, *args[4:]) if name != "write" else None)
    to, size, vector, length, *control = HEADER.unpack(caller.read_bytes(notice, 1, HEADER.size))
    data = _gather(notice, parts(notice, vector, length))
    return Message(data, _address(notice, to, size), tuple(_control(notice, *control)))


def send(notice: Notice, name: str, deliver: Callable[[Message], None]) -> None:
    """Copy the message out of the tool, and answer for `deliver`."""
    if name == "sendmmsg" and not notice.int32(2):
        notice.answer()
        return
    message = _copy(notice, name)
    result = len(message.data)
    if name == "sendmmsg":
        # It may send fewer messages than it was given, and the caller comes back with the rest.
        caller.write_at(notice, notice.args[1] + _SENT_AT, struct.pack("=I", result))
        result = 1
    try:
        deliver(message)
    except caller.Unreachable as refusal:
        refusal.sent = result
        raise
    notice.answer(value=result)
