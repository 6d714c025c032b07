"""A tool's output stream: hashed whole, kept in part, in bounded memory."""

import _thread
import os
import select
from collections.abc import Callable
from hashlib import sha256

from jailbind.protocol import Output

_CHUNK = 1 << 16


class Capture:
    def __init__(self, keep: int) -> None:
        # The warden keeps the write end open too, which spares it a wake-up when the tool closes its own.
        self.source, self.sink = os.pipe()
        os.set_blocking(self.source, False)
        # Gets each piece as it is read.
        self.forward: Callable[[bytes], None] | None = None
        self._reading = _thread.allocate_lock()
        self._half = keep // 2
        self._head, self._tail = bytearray(), bytearray()
        self._size = 0
        self._hash = sha256()

    def _read(self) -> bool:
        """Whether there was anything. The tool can open its own pipe, and take back what a poll has announced."""
        try:
            data = os.read(self.source, _CHUNK)
        except BlockingIOError:
            return False
        self._hash.update(data)
        self._size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(len(self._tail) - self._half, 0)]
        if self.forward:
            try:
                self.forward(data)
            except OSError:
                self.forward = None  # The agent has gone.
        return True

    def follow(self, exited: int) -> None:
        """Read on a thread until the tool has exited, so that its timeout never waits for a read.

        A tool that splices a quiet socket into the pipe holds the pipe's lock, and no signal ends a wait for that.
        """

        def read() -> None:
            try:
                while all(fd != exited for fd, _ in poller.poll()):
                    self._read()
            finally:
                self._reading.release()

        poller = select.poll()
        for fd in (self.source, exited):
            poller.register(fd, select.POLLIN)
        self._reading.acquire()
        _thread.start_new_thread(read, ())

    def drain(self) -> None:
        """Take what is left, once the tool's whole tree is gone."""
        with self._reading:
            while self._read():
                pass

    def close(self) -> None:
        os.close(self.sink)
        os.close(self.source)

    def summary(self) -> Output:
        return Output(bytes(self._head), bytes(self._tail), self._size, self._hash.hexdigest())
