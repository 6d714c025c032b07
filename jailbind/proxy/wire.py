"""Moving the proxy's bytes, on bare sockets so that the kernel can splice what needs no reading."""

import asyncio
import ctypes
import errno
import fcntl
import os
import socket
import ssl
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from jailbind.kernel.libc import checked, libc
from jailbind.proxy.rules import Address
from jailbind.proxy.syscalls import F_SETPIPE_SZ

T = TypeVar("T")
Flow = Coroutine[Any, Any, None]

_READ_BYTES = 1 << 18
_SPLICE_BYTES = 1 << 20
_SPLICE_F_NONBLOCK = 2
# The head start of each address over the next, as in RFC 8305.
_STAGGER_SECONDS = 0.25


def timed_out() -> OSError:
    return OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT))


async def ready(sock: socket.socket, writing: bool = False) -> None:
    loop, fd = asyncio.get_running_loop(), sock.fileno()
    add, remove = (loop.add_writer, loop.remove_writer) if writing else (loop.add_reader, loop.remove_reader)
    event = asyncio.Event()
    add(fd, event.set)
    try:
        await event.wait()
    finally:
        remove(fd)


def _splice(source: int, sink: int, most: int) -> int:
    """Not every build of Python has it in `os`."""
    return checked(libc.splice(source, None, sink, None, ctypes.c_size_t(most), _SPLICE_F_NONBLOCK))


class _Pipe:
    """What splice needs between two sockets."""

    # Few are widened, and only for long transfers: their pages count against a quota of all the user's programs.
    _spare_widenings = 4

    def __init__(self) -> None:
        self.outlet, self.inlet = os.pipe()
        self._wide = False

    def widen(self) -> None:
        if not self._wide and _Pipe._spare_widenings:
            _Pipe._spare_widenings -= 1
            self._wide = True
            try:
                fcntl.fcntl(self.inlet, F_SETPIPE_SZ, _SPLICE_BYTES)
            except OSError:
                pass  # Over the quota: slower, and no worse.

    def close(self) -> None:
        os.close(self.outlet)
        os.close(self.inlet)
        _Pipe._spare_widenings += self._wide


class Peer:
    """A connected socket, with the bytes that have crossed it."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock = sock
        self.sent = self.received = 0
        self.last_moved = time.monotonic()
        self.on_sent: Callable[[], None] = lambda: None

    @property
    def is_tls(self) -> bool:
        return isinstance(self.sock, ssl.SSLSocket)

    async def _retry(self, attempt: Callable[[], T], writing: bool = False) -> T:
        while True:
            try:
                result = attempt()
            except BlockingIOError:
                await ready(self.sock, writing)
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wanted:
                await ready(self.sock, isinstance(wanted, ssl.SSLWantWriteError))
            else:
                self.last_moved = time.monotonic()
                return result

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """As the client if there is a name to verify, and else as the server."""
        self.sock = context.wrap_socket(
            self.sock, server_side=server_name is None, server_hostname=server_name, do_handshake_on_connect=False
        )
        await self._retry(self.sock.do_handshake)

    async def peek(self) -> bytes:
        return await self._retry(lambda: self.sock.recv(1, socket.MSG_PEEK))

    async def read(self, most: int = _READ_BYTES) -> bytes:
        # Even when data is waiting, so that a fast sender can outlast neither the call nor a deadline.
        await asyncio.sleep(0)
        data = await self._retry(lambda: self._take(most))
        self.received += len(data)
        return data

    def _take(self, most: int) -> bytes:
        if not self.is_tls:
            return self.sock.recv(most)
        # TLS gives one record at a time, and a turn of the loop for each would cost more than the cipher.
        records = [self.sock.recv(min(most, 1 << 14))]
        try:
            while records[-1] and (most := most - len(records[-1])):
                records.append(self.sock.recv(min(most, 1 << 14)))
        except OSError:
            pass  # Either there is no more yet, or the next read fails too.
        return b"".join(records)

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            count = await self._retry(lambda: self.sock.send(rest), writing=True)  # noqa: B023
            self._count_sent(count)
            rest = rest[count:]

    def _count_sent(self, count: int) -> None:
        self.sent += count
        self.on_sent()

    async def pour_into(self, sink: "Peer", length: int | None = None) -> None:
        """Pass on `length` bytes, or all, without copying them into this process. Not for TLS."""
        pipe, start = _Pipe(), self.received

        def fill() -> int:
            most = _SPLICE_BYTES if length is None else min(_SPLICE_BYTES, start + length - self.received)
            return _splice(self.sock.fileno(), pipe.inlet, most)

        def empty() -> int:
            return _splice(pipe.outlet, sink.sock.fileno(), held)

        try:
            while self.received - start != length and (held := await self._retry(fill)):
                self.received += held
                while held:
                    count = await sink._retry(empty, writing=True)
                    sink._count_sent(count)
                    held -= count
                if self.received - start >= _SPLICE_BYTES:
                    pipe.widen()
                await asyncio.sleep(0)
        finally:
            pipe.close()

    def finish(self, orderly: bool = False) -> None:
        """Send no more. After an `orderly` end of TLS, nothing can be read but to discard it."""
        if orderly and isinstance(self.sock, ssl.SSLSocket):
            try:
                self.sock.unwrap()
            except (OSError, ValueError):
                pass  # Our notice is sent. The other side's is not waited for.
        try:
            # Not the method of a TLS socket, after which it would read ciphertext as if it were plain.
            socket.socket.shutdown(self.sock, socket.SHUT_WR)
        except OSError:
            pass

    async def drain(self) -> None:
        while await self.read():
            pass

    def close(self) -> None:
        self.sock.close()


async def cancel(tasks: Sequence[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def together(
    peers: Sequence[Peer], idle_seconds: float, needed: Sequence[Flow], optional: Sequence[Flow] = ()
) -> None:
    """Run flows until the needed ones have ended, one raises, or no byte has moved for so long."""
    tasks = [asyncio.create_task(flow) for flow in (*optional, *needed)]
    running = set(tasks)
    try:
        while running.intersection(tasks[len(optional) :]):
            if (left := max(peer.last_moved for peer in peers) + idle_seconds - time.monotonic()) <= 0:
                raise timed_out()
            done, running = await asyncio.wait(running, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
    finally:
        await cancel(tasks)


async def _dial(address: Address, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        sock.setblocking(False)
        if (code := sock.connect_ex((str(address).encode(), port))) == errno.EINPROGRESS:
            await ready(sock, writing=True)
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
    except BaseException:
        sock.close()
        raise
    return sock


async def connect(seconds: float, addresses: Sequence[Address], port: int) -> Peer:
    """The first of the addresses to answer. They overlap, or a dead IPv6 route would use up the time."""
    deadline = time.monotonic() + seconds
    untried, failure, winner = list(addresses), timed_out(), None
    tasks: list[asyncio.Task[socket.socket]] = []
    trying: set[asyncio.Task[socket.socket]] = set()
    try:
        while (untried or trying) and (left := deadline - time.monotonic()) > 0:
            if untried:
                tasks.append(asyncio.create_task(_dial(untried.pop(0), port)))
                trying.add(tasks[-1])
            pause = _STAGGER_SECONDS if untried else left
            done, trying = await asyncio.wait(trying, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                try:
                    winner = task.result()
                    return Peer(winner)
                except OSError as error:
                    failure = error
        raise timed_out() if trying else failure
    finally:
        await cancel(tasks)
        for task in tasks:
            if not task.cancelled() and not task.exception() and task.result() is not winner:
                task.result().close()
