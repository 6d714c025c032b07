"""A tool's output stream: hashed whole, kept in part, in bounded memory."""

import os
from collections.abc import Callable
from hashlib import sha256

from jailbind.protocol import Output

_CHUNK = 1 << 16


class Capture:
    def __init__(self, keep: int) -> None:
        # The warden keeps the write end open too, which spares it a wake-up when the tool closes its own.
        self.source, self.sink = os.pipe()
        self._half = keep // 2
        self._head, self._tail = bytearray(), bytearray()
        self._size = 0
        self._hash = sha256()

    def read(self) -> bytes:
        data = os.read(self.source, _CHUNK)
        self._hash.update(data)
        self._size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(len(self._tail) - self._half, 0)]
        return data

    def relay(self, forward: Callable[[bytes], None]) -> None:
        """Read to the end, which comes once the tree is gone and `sink` is closed."""
        while data := self.read():
            forward(data)

    def drain(self) -> None:
        """Take what is left, without waiting: a process that was made for a later call may hold the write end."""
        os.set_blocking(self.source, False)
        try:
            while self.read():
                pass
        except BlockingIOError:
            pass

    def close_sink(self) -> None:
        if self.sink >= 0:
            os.close(self.sink)
            self.sink = -1

    def close(self) -> None:
        self.close_sink()
        os.close(self.source)

    def summary(self) -> Output:
        return Output(bytes(self._head), bytes(self._tail), self._size, self._hash.hexdigest())
