"""Socket addresses, as packed bytes."""

import _socket
import errno

from jailbind.warden.broker.caller import failure

_MAPPED = bytes(10) + b"\xff\xff"
_LOOPBACK_6 = bytes(15) + b"\x01"


def plain(host: bytes) -> bytes:
    """An IPv4 address in its own form, also when it came wrapped in IPv6."""
    return host[12:] if host.startswith(_MAPPED) else host


def is_local(host: bytes) -> bool:
    host = plain(host)
    return not any(host) or host == _LOOPBACK_6 or (len(host) == 4 and host[0] == 127)


def overlap(one: bytes, other: bytes) -> bool:
    """Whether a connection to one address could arrive at a listener on the other."""
    one, other = plain(one), plain(other)
    if len(one) == len(other):
        return one == other or not any(one) or not any(other)
    return bytes(16) in (one, other)


def is_bound(name: str | bytes | tuple[object, ...]) -> bool:
    return bool(name[1] if isinstance(name, tuple) else name)


def _check_family(address: bytes, family: int) -> None:
    if int.from_bytes(address[:2], "little") != family:
        raise failure(errno.EAFNOSUPPORT)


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
