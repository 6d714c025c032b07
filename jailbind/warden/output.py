"""A tool's output stream: hashed whole, kept in part, in constant memory."""

from __future__ import annotations

import os
from _hashlib import openssl_sha256

from jailbind.protocol import Output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_CHUNK = 1 << 16


class Capture:
    def __init__(self, keep: int) -> None:
        # The warden keeps the write end open too, which spares it a wake-up when the tool closes its own.
        self.source, self.sink = os.pipe()
        self._half = keep // 2
        self._head = self._tail = b""
        self._size = 0
        self._hash = openssl_sha256()

    def read(self) -> bytes:
        data = os.read(self.source, _CHUNK)
        self._hash.update(data)
        self._size += len(data)
        room = self._half - len(self._head)
        if room:
            self._head += data[:room]
        if len(data) - room >= self._half:
            self._tail = data[-self._half :]
        elif len(data) > room:
            self._tail = (self._tail + data[room:])[-self._half :]
        return data

    def relay(self, forward: Callable[[bytes], None]) -> None:
        """Read to the end, which comes once the tree is gone and `sink` is closed."""
        while data := self.read():
            forward(data)

    def close_sink(self) -> None:
        if self.sink >= 0:
            os.close(self.sink)
            self.sink = -1

    def close(self) -> None:
        self.close_sink()
        os.close(self.source)

    def summary(self) -> Output:
        return Output(self._head, self._tail, self._size, self._hash.hexdigest())
