"""What a tool sends on a socket that only the warden can send for, and the descriptors that such sockets get."""

from __future__ import annotations

import errno
import os
import struct

from jailbind.warden.broker import addresses, caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from jailbind.kernel.seccomp import Notice

SENDS = ("write", "writev", "sendto", "sendmsg", "sendmmsg")
# The start of a msghdr: its address and that address's size, then its vector and that vector's length.
HEADER = struct.Struct("=QI4xQQ")
# The index of each call's flags.
_FLAGS_AT = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}
_MSG_FASTOPEN = 0x20000000
_SENT_AT = 56
_LARGEST, _MOST_PARTS = 65535, 1024


def hand_over(notice: Notice, fd: int, flags: int, numbers: range) -> None:
    """Give the tool a socket under one of the numbers whose use the filter hands to the warden."""
    taken = set(os.listdir(f"/proc/{notice.tid}/fd"))
    if (number := next((number for number in numbers if str(number) not in taken), None)) is None:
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


def send(notice: Notice, name: str, deliver: Callable[[bytes, bytes | None], None]) -> None:
    """Copy out the message and its address, if it has one, and answer for `deliver`. Control data is dropped."""
    args = notice.args
    if name == "writev":
        data, address = _gather(notice, parts(notice, args[1], args[2])), None
    elif name in ("write", "sendto"):
        data, address = _gather(notice, [(args[1], args[2])]), _address(notice, *args[4:]) if name != "write" else None
    elif name == "sendmmsg" and not notice.int32(2):
        notice.answer()
        return
    else:
        to, size, vector, length = HEADER.unpack(caller.read_bytes(notice, 1, HEADER.size))
        data, address = _gather(notice, parts(notice, vector, length)), _address(notice, to, size)
    result = len(data)
    if name == "sendmmsg":
        # It may send fewer messages than it was given, and the caller comes back with the rest.
        caller.write_at(notice, args[1] + _SENT_AT, struct.pack("=I", len(data)))
        result = 1
    try:
        deliver(data, address)
    except caller.Unreachable as refusal:
        refusal.sent = result
        raise
    notice.answer(value=result)
