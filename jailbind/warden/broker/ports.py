"""Who listens on a loopback TCP port, and keeping it so until a connection has been made."""

from __future__ import annotations

import _socket
import os

from jailbind.kernel import sockdiag
from jailbind.warden.broker import addresses

_SO_BINDTOIFINDEX = 62
# No device has a number from here on.
_NO_DEVICE = 1 << 30


def deaf_socket(family: int, kind: int) -> _socket.socket:
    """Tied to a device that does not exist, it hears nothing.

    Its port is still taken for every socket that is tied to no device, as the host's are, but not for a tool's.
    """
    sock = _socket.socket(family, kind)
    sock.setsockopt(_socket.SOL_SOCKET, _SO_BINDTOIFINDEX, _NO_DEVICE | int.from_bytes(os.urandom(3), "little"))
    return sock


def reserve(host: bytes, port: int) -> _socket.socket:
    """Until this socket is closed, nobody else can begin to listen there.

    A tool can put off a connection that has been checked, by filling its backlog or dropping its own packets, and
    then stop listening. The kernel's next attempt would reach whoever had taken the port.
    """
    host = addresses.plain(host)
    sock = deaf_socket(addresses.family_of(host), _socket.SOCK_STREAM)
    try:
        sock.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
        if len(host) == 16:
            # IPv6 looks for the device, unless the address is the wildcard.
            sock.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 1)
            host = bytes(16)
        sock.bind(addresses.pair(host, port))
        sock.listen(0)
    except OSError:
        sock.close()
        raise
    return sock


def listening_at(host: bytes, port: int, reservations: bool = False) -> set[bytes]:
    """The cookies of the listeners that a connection to this address could reach."""
    return {
        cookie
        for bound, cookie, device in sockdiag.listeners(port)
        if addresses.overlap(host, bound) and (reservations or device < _NO_DEVICE)
    }
