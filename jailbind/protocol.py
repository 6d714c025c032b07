"""The messages between the agent's process, the keeper and the wardens. No tool holds an end of a link."""

from __future__ import annotations

import _socket
import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypedDict

    # A resolved path, its Landlock rights, and the inode that it must have (0 for any).
    Rule = tuple[bytes, int, int]
    # Conditions that must all hold, each as (argument, mask, value).
    Condition = tuple[tuple[int, int, int], ...]

    class Host(TypedDict):
        """What the keeper found by trying."""

        problem: str | None
        landlock: tuple[int, int, int]
        listener: bool
        folder: str
        pid: int

    class Filter(TypedDict):
        bpf: bytes
        sha256: str
        listener: bool
        names: dict[int, str]
        brokered: frozenset[str]
        # Granted calls that are notified all the same, to be counted, with the conditions of their grant.
        observed: dict[str, tuple[Condition, ...]]

    class Plan(TypedDict):
        """The part of a call that its arguments do not change."""

        filter: Filter
        landlock: tuple[int, int, int]
        rules: list[Rule]
        program: bytes
        cwd: bytes
        env: list[bytes]
        timeout: float
        limits: dict[str, int]
        scratch: bool
        copy: bytes | None
        copy_bytes: int
        shm: bool
        hosts: tuple[str, ...]
        stand_ins: dict[bytes, bytes]
        trace: frozenset[str] | None

    class Request(TypedDict):
        slot: int
        plan: Plan | None
        argv: list[bytes]
        rules: list[Rule]
        stdin: bytes
        live: bool
        collect: str | None


# Stand for what only the warden knows. No argument can hold a NUL, so no model can write one.
SCRATCH = "\0scratch\0"
PROXY = "\0proxy\0"

_CHUNK = 1 << 16
_FD_SPACE = _socket.CMSG_SPACE(4)


class Link:
    """Length-prefixed messages on a stream socket, each with at most one descriptor."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.fds: list[int] = []
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
        # An application's setdefaulttimeout() would otherwise cut long calls short.
        self._socket.setblocking(True)
        self._buffer = bytearray()

    @staticmethod
    def pair() -> tuple[Link, int]:
        near, far = _socket.socketpair()
        return Link(near.detach()), far.detach()

    @property
    def pending(self) -> bool:
        """Whether a message has begun to arrive that polling the descriptor would not show."""
        return bool(self._buffer)

    def send(self, message: Any, fd: int | None = None) -> None:
        body = marshal.dumps(message)
        data = len(body).to_bytes(4, "little") + body
        if fd is not None:
            rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fd.to_bytes(4, "little"))]
            data = data[self._socket.sendmsg([data], rights, _socket.MSG_NOSIGNAL) :]
        if data:
            self._socket.sendall(data, _socket.MSG_NOSIGNAL)

    def receive(self) -> Any:
        """The next message, or None once the other side has finished."""
        buffer = self._buffer
        while len(buffer) < (end := 4 + int.from_bytes(buffer[:4], "little")):
            try:
                data, passed, _, _ = self._socket.recvmsg(_CHUNK, _FD_SPACE, _socket.MSG_CMSG_CLOEXEC)
            except ConnectionError:
                return None
            if not data:
                return None
            buffer += data
            if passed:
                self.fds.append(int.from_bytes(passed[0][2][:4], "little"))
        message = marshal.loads(buffer[4:end])
        del buffer[:end]
        return message

    def finish(self) -> None:
        """Send no more. Unlike close, this reaches the other side though a forked child holds a copy."""
        try:
            self._socket.shutdown(_socket.SHUT_WR)
        except OSError:
            pass

    def close(self) -> None:
        self._socket.close()
