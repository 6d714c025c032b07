"""A proxy's end of its link to the call's warden, which keeps the ledger and knows the call's sockets."""

import socket

from jailbind.protocol import PROXY_RECORD, ProxySays
from jailbind.proxy.rules import Address


class WardenLink:
    """It blocks, since the warden answers at once. Once the call has ended, every answer is no."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(True)
        # The warden says nothing unasked, so between questions this is readable only when the call has ended.
        self.sock = sock

    def _tell(self, kind: int, first: int, second: int = 0, third: int = 0, text: bytes = b"") -> None:
        self.sock.send(PROXY_RECORD.pack(kind, first, second, third) + text)

    def _ask(self, kind: int, first: int, second: int = 0, text: bytes = b"") -> int:
        self._tell(kind, first, second, 0, text)
        return int.from_bytes(self.sock.recv(2), "little")

    def real_port(self, address: Address, port: int) -> int:
        """Where the call would get to if it connected there by itself, or 0 if it may not."""
        return self._ask(ProxySays.MAY_CONNECT, port, text=address.packed)

    def dialled(self, port: int) -> bool:
        """Whether the call made the connection that came from this port. It says so once."""
        return bool(self._ask(ProxySays.DIALLED, port))

    def is_unjailed(self, server_port: int, client_port: int) -> bool:
        """Whether the far end of this loopback connection is outside every jail."""
        return bool(self._ask(ProxySays.IS_UNJAILED, server_port, client_port))

    def allowed(self, address: str, count: int = 0, sent: int = 0, received: int = 0) -> None:
        self._tell(ProxySays.ALLOWED, count, sent, received, address.encode())

    def refused(self, address: str) -> None:
        self._tell(ProxySays.REFUSED, 1, text=address.encode())
