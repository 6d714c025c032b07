"""The warden's end of its link to the call's proxy, which is another process and no more trusted than a tool.

The proxy reports connections for the ledger, and asks three things about the call's sockets, in fixed records.
"""

from __future__ import annotations

import _socket
import select
import time
from typing import TYPE_CHECKING

from jailbind.kernel import sockdiag
from jailbind.protocol import PROXY_RECORD, ProxySays

if TYPE_CHECKING:
    from jailbind.warden.broker.loopback import Loopback

_LONGEST_RECORD = 512
_RECORDS_AT_ONCE = 256
_LAST_WORD_SECONDS = 2
_NOW = _socket.MSG_DONTWAIT | _socket.MSG_NOSIGNAL


class ProxyLink:
    def __init__(self, fd: int, loopback: Loopback) -> None:
        """The descriptor stays its owner's to close. When that happens, the proxy's parent kills the proxy."""
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, fd)
        self._loopback = loopback

    def hear(self) -> bool:
        """Deal with what has arrived, and never wait. False once the proxy is gone."""
        for _ in range(_RECORDS_AT_ONCE):
            try:
                record = self._socket.recv(_LONGEST_RECORD, _NOW)
            except BlockingIOError:
                break
            except OSError:
                return False
            if len(record) < PROXY_RECORD.size:
                return False
            self._act(record[PROXY_RECORD.size :], *PROXY_RECORD.unpack_from(record))
        return True

    def _act(self, text: bytes, kind: int, first: int, second: int, third: int) -> None:
        if kind == ProxySays.ALLOWED:
            self._loopback.ledger.add(text.decode("ascii", "replace"), True, first, second, third)
        elif kind == ProxySays.REFUSED:
            self._loopback.ledger.add(text.decode("ascii", "replace"), False)
        else:
            try:
                answer = self._answer(kind, first & 0xFFFF, second & 0xFFFF, text)
            except OSError:
                answer = 0
            try:
                self._socket.send(answer.to_bytes(2, "little"), _NOW)
            except OSError:
                pass  # The call has ended, or the proxy does not read its answers.

    def _answer(self, kind: int, port: int, other_port: int, host: bytes) -> int:
        if kind == ProxySays.MAY_CONNECT and len(host) in (4, 16):
            return self._loopback.real_port(host, port)
        if kind == ProxySays.DIALLED:
            return self._loopback.dialled_proxy(port)
        # Every jailed socket is tied to a device, which it cannot undo, and hands on to those that it accepts.
        return kind == ProxySays.IS_UNJAILED and sockdiag.devices_of_connection(port, other_port) == {0}

    def close(self) -> None:
        """Have the proxy cut its connections, and take its last reports. The link ends when its process has."""
        self._socket.shutdown(_socket.SHUT_WR)
        poller, deadline = select.poll(), time.monotonic() + _LAST_WORD_SECONDS
        poller.register(self._socket, select.POLLIN)
        while self.hear() and (left := deadline - time.monotonic()) > 0:
            poller.poll(left * 1000)
        self._socket.detach()
