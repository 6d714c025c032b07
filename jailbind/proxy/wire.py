"""Moving the proxy's bytes. No socket blocks, and every wait ends when the call does.

A `Flow` is a generator that yields the descriptor and event that it waits for. One thread thus drives both
directions of a connection, under one idle timer.
"""

import errno
import fcntl
import os
import select
import socket
import threading
import time
from collections.abc import Generator, Iterable, Sequence
from typing import TypeVar

from jailbind.proxy.rules import Address

T = TypeVar("T")
Wait = tuple[int, int]
Flow = Generator[Wait, None, T]

_READ_BYTES = 1 << 18
_SPLICE_BYTES = 1 << 20
# Few, and only for long transfers: their pages count against a quota that all the user's programs share.
_WIDE_PIPES = threading.BoundedSemaphore(4)
# The head start of each address over the next, as in RFC 8305.
_STAGGER_SECONDS = 0.25


class Stopped(Exception):
    """The call has ended."""


def _splice(source: int, sink: int, most: int) -> int | None:
    try:
        return os.splice(source, sink, most, flags=os.SPLICE_F_NONBLOCK)
    except BlockingIOError:
        return None


class _Pipe:
    """What splice needs between two sockets. `fill` and `empty` give None where they would block."""

    def __init__(self) -> None:
        self._outlet, self._inlet = os.pipe()
        self._moved = 0
        self._wide = False

    def fill(self, source: socket.socket, most: int) -> int | None:
        if not self._wide and self._moved >= _SPLICE_BYTES and _WIDE_PIPES.acquire(blocking=False):
            self._wide = True
            try:
                fcntl.fcntl(self._inlet, fcntl.F_SETPIPE_SZ, _SPLICE_BYTES)
            except OSError:
                pass  # Over the quota: slower, and no worse.
        count = _splice(source.fileno(), self._inlet, most)
        self._moved += count or 0
        return count

    def empty(self, sink: socket.socket, most: int) -> int | None:
        return _splice(self._outlet, sink.fileno(), most)

    def close(self) -> None:
        os.close(self._outlet)
        os.close(self._inlet)
        if self._wide:
            _WIDE_PIPES.release()


class Peer:
    """A connected socket, with the bytes that have crossed it."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock = sock
        self.sent = self.received = 0

    def read(self, most: int = _READ_BYTES) -> Flow[bytes]:
        while True:
            # Even when data is waiting, so that a fast sender can outlast neither the call nor a deadline.
            yield self.sock.fileno(), select.POLLIN
            try:
                data = self.sock.recv(most)
            except BlockingIOError:
                continue
            self.received += len(data)
            return data

    def write(self, data: bytes) -> Flow[None]:
        rest = memoryview(data)
        while rest:
            try:
                count = self.sock.send(rest, socket.MSG_NOSIGNAL)
            except BlockingIOError:
                yield self.sock.fileno(), select.POLLOUT
                continue
            self.sent += count
            rest = rest[count:]

    def pour_into(self, sink: "Peer", length: int | None = None) -> Flow[None]:
        """Pass on `length` bytes, or all, without copying them into this process."""
        pipe = _Pipe()
        end = None if length is None else self.received + length
        try:
            while end is None or self.received < end:
                yield self.sock.fileno(), select.POLLIN
                most = _SPLICE_BYTES if end is None else min(_SPLICE_BYTES, end - self.received)
                if (held := pipe.fill(self.sock, most)) == 0:
                    return
                self.received += held or 0
                while held:
                    if (count := pipe.empty(sink.sock, held)) is None:
                        yield sink.sock.fileno(), select.POLLOUT
                    else:
                        sink.sent += count
                        held -= count
        finally:
            pipe.close()

    def finish(self) -> None:
        """Send no more."""
        try:
            self.sock.shutdown(socket.SHUT_WR)
        except OSError:
            pass

    def drain(self) -> Flow[None]:
        while (yield from self.read()):
            pass


def _begin_connect(address: Address, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    sock.setblocking(False)
    if (code := sock.connect_ex((str(address).encode(), port))) not in (0, errno.EINPROGRESS):
        sock.close()
        raise OSError(code, os.strerror(code))
    return sock


def _timed_out() -> OSError:
    return OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT))


class Waiter:
    """Shared by a proxy's threads. After `stop`, each of their waits raises Stopped."""

    def __init__(self) -> None:
        self._stop = os.eventfd(0, os.EFD_CLOEXEC)

    def stop(self) -> None:
        os.eventfd_write(self._stop, 1)

    def close(self) -> None:
        os.close(self._stop)

    def ready(self, waits: Iterable[Wait], seconds: float | None) -> dict[int, int]:
        """The events of each descriptor that has any; none, if the time ran out."""
        wanted = {self._stop: select.POLLIN}
        for fd, event in waits:
            wanted[fd] = wanted.get(fd, 0) | event
        poller = select.poll()
        for fd, events in wanted.items():
            poller.register(fd, events)
        found = dict(poller.poll(None if seconds is None else max(seconds, 0) * 1000))
        if self._stop in found:
            raise Stopped
        return found

    def within(self, seconds: float, flow: Flow[T]) -> T:
        """Run one flow to its end. The time is for all of it, so that a trickle cannot stretch it."""
        deadline = time.monotonic() + seconds
        try:
            while True:
                self.ready([next(flow)], deadline - time.monotonic())
                if time.monotonic() >= deadline:
                    raise _timed_out()
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            flow.close()

    def together(self, idle_seconds: float, needed: Sequence[Flow[None]], optional: Sequence[Flow[None]] = ()) -> None:
        """Run flows until the needed ones have ended, one raises, or none has moved for so long."""
        flows = due = [*optional, *needed]
        waiting: dict[Flow[None], Wait] = {}
        try:
            while True:
                for flow in due:
                    if wait := next(flow, None):
                        waiting[flow] = wait
                    else:
                        waiting.pop(flow, None)
                if not any(flow in waiting for flow in needed):
                    return
                if not (found := self.ready(waiting.values(), idle_seconds)):
                    raise _timed_out()
                broken = select.POLLERR | select.POLLHUP
                due = [flow for flow, (fd, event) in waiting.items() if found.get(fd, 0) & (event | broken)]
        finally:
            for flow in flows:
                flow.close()

    def connect(self, seconds: float, addresses: Sequence[Address], port: int) -> socket.socket:
        """The first of the addresses to answer. They overlap, or a dead IPv6 route would use up the time."""
        deadline = time.monotonic() + seconds
        untried, failure = list(addresses), _timed_out()
        trying: dict[int, socket.socket] = {}
        try:
            while (untried or trying) and (left := deadline - time.monotonic()) > 0:
                if untried:
                    try:
                        sock = _begin_connect(untried.pop(0), port)
                    except OSError as error:
                        failure = error
                        continue
                    trying[sock.fileno()] = sock
                for fd in self.ready([(fd, select.POLLOUT) for fd in trying], _STAGGER_SECONDS if untried else left):
                    sock = trying.pop(fd)
                    if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                        return sock
                    sock.close()
                    failure = OSError(code, os.strerror(code))
            raise _timed_out() if trying else failure
        finally:
            for sock in trying.values():
                sock.close()
