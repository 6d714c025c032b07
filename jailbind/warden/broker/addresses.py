"""Socket addresses, as packed bytes."""

from __future__ import annotations

import _socket
import errno
from typing import TYPE_CHECKING

from jailbind.warden.broker.caller import failure, read_at

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

MAPPED = bytes(10) + b"\xff\xff"
_LOOPBACK_6 = bytes(15) + b"\x01"


def plain(host: bytes) -> bytes:
    """An IPv4 address in its own form, also when it came wrapped in IPv6."""
    return host[12:] if host.startswith(MAPPED) else host


def is_local(host: bytes) -> bool:
    host = plain(host)
    return not any(host) or host == _LOOPBACK_6 or (len(host) == 4 and host[0] == 127)


def overlap(one: bytes, other: bytes) -> bool:
    """Whether a connection to one address could arrive at a listener on the other."""
    one, other = plain(one), plain(other)
    if len(one) == len(other):
        return one == other or not any(one) or not any(other)
    return bytes(16) in (one, other)


def concrete(host: bytes) -> bytes:
    """The loopback address in place of a wildcard, which the kernel would read as the sender's own address."""
    if any(plain(host)):
        return host
    return _LOOPBACK_6 if host == bytes(16) else host[:-4] + b"\x7f\0\0\1"


def family_of(host: bytes) -> int:
    return _socket.AF_INET if len(host) == 4 else _socket.AF_INET6


def pair(host: bytes, port: int) -> tuple[str, int]:
    """The address as a socket's methods take it."""
    return _socket.inet_ntop(family_of(host), host), port


def of_socket(sock: _socket.socket) -> tuple[bytes, int]:
    host, port = sock.getsockname()[:2]
    return _socket.inet_pton(sock.family, host), port


def packed(host: bytes, port: int) -> bytes:
    """A sockaddr_in or sockaddr_in6."""
    start = family_of(host).to_bytes(2, "little") + port.to_bytes(2, "big")
    return start + host + bytes(8) if len(host) == 4 else start + bytes(4) + host + bytes(4)


def is_bound(name: str | bytes | tuple[object, ...]) -> bool:
    return bool(name[1] if isinstance(name, tuple) else name)


def _check_family(address: bytes, family: int) -> None:
    if int.from_bytes(address[:2], "little") != family:
        raise failure(errno.EAFNOSUPPORT)


def read(notice: Notice, address: int, size: int) -> bytes:
    """A sockaddr in the tool's memory. `size` is a register, of which the kernel reads the low half."""
    if not 2 <= (size := size & 0xFFFFFFFF) <= 128:
        raise failure(errno.EINVAL)
    return read_at(notice, address, size)


def internet(address: bytes, family: int) -> tuple[bytes, int]:
    """The host and port in a sockaddr_in or sockaddr_in6."""
    _check_family(address, family)
    if len(address) < (16 if family == _socket.AF_INET else 24):
        raise failure(errno.EINVAL)
    return address[4:8] if family == _socket.AF_INET else address[8:24], int.from_bytes(address[2:4], "big")


def unix(address: bytes) -> bytes:
    """The path in a sockaddr_un, or the abstract name with its leading NUL."""
    _check_family(address, _socket.AF_UNIX)
    return address[2:] if address[2:3] == b"\0" else address[2:].partition(b"\0")[0]


def show(host: bytes, port: int) -> str:
    host = plain(host)
    if len(host) == 4:
        return f"{_socket.inet_ntop(_socket.AF_INET, host)}:{port}"
    return f"[{_socket.inet_ntop(_socket.AF_INET6, host)}]:{port}"
