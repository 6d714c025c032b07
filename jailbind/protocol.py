"""The messages between the agent's process, the keeper and the wardens. No tool holds an end of a link.

    agent  -> keeper   ForkWarden
    keeper -> agent    Host
    agent  -> warden   Request, then Go, then any number of Ask
    warden -> agent    any number of Chunk and Progress, then Report
    warden -> keeper   Watch, Unwatch
    keeper -> warden   Exceeded
    child  -> warden   Listener, from a forked child before its exec

Each receiver has a table of handlers for each phase, and a message that is not in it is fatal.
The end of a link means "stop": it cancels a call, and ends a warden or the keeper.
"""

import _socket
import marshal
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

# A resolved path, its Landlock rights, and the inode that it must have (0 for any).
Rule = tuple[bytes, int, int]
# Conditions that must all hold, each as (argument, mask, value).
Condition = tuple[tuple[int, int, int], ...]
# Literal bytes; or literal bytes at even indexes and, at odd ones, the name of a place, which the warden fills in.
Word = bytes | tuple[bytes | str, ...]
# One listener of a service: the port that its users name, then its packed address, its real port and its cookie.
Door = tuple[int, bytes, int, bytes]

# The numbers under which a tool gets its UDP and netlink sockets. The filter hands their use to the warden.
SENDING_DESCRIPTORS = range(896, 1024)
DATAGRAM_DESCRIPTORS, NETLINK_DESCRIPTORS = SENDING_DESCRIPTORS[:-16], SENDING_DESCRIPTORS[-16:]


# The last argument of a program that is started ahead and takes a file.
HANDED_FILE = b"/proc/self/fd/0"


class Host(NamedTuple):
    """What the keeper found by trying. With a `problem`, no tool can run."""

    problem: str | None = None
    # The filesystem rights, network rights and scopes on offer.
    landlock: tuple[int, int, int] = (0, 0, 0)
    listener: bool = False
    # Holds every scratch folder of this keeper's wardens.
    folder: str = ""
    pid: int = 0
    # Whether a process can be made ahead of its call. If not, each is forked when its call starts.
    waiting_processes: bool = False
    # What keeps a signal from failing a notified call with EINTR: "kernel", "ptrace", or nothing.
    signals: str | None = None
    # Whether the warden may trace its children, and so surely may read their memory.
    traces: bool = False


class Filter(NamedTuple):
    bpf: bytes
    sha256: str
    listener: bool
    names: dict[int, str]
    brokered: frozenset[str]
    # Granted calls that are notified all the same, to be counted, with the conditions of their grant.
    observed: dict[str, tuple[Condition, ...]]


class Plan(NamedTuple):
    """The part of a call that its arguments do not change."""

    filter: Filter
    landlock: tuple[int, int, int]
    # Opened once, and kept for as long as the plan is. A rule follows the file, not its name.
    rules: Sequence[Rule]
    program: bytes
    cwd: bytes
    # Each is NAME=value.
    env: Sequence[Word]
    # None for a service.
    timeout: float | None
    limits: Mapping[str, int]
    scratch: bool
    # The root of the disposable copy that the tool runs in. It is private to the call, as scratch is.
    copy: bytes | None = None
    shm: bool = False
    # TCP ports on the host's loopback that the tool may connect to.
    ports: tuple[int, ...] = ()
    trace: frozenset[str] | None = None
    # Whether the program may be started before its call. Only for one whose command holds no model text, and
    # which reads nothing in the workspace until its stdin has ended.
    start_ahead: bool = False
    # The last argument names a file that the program has no grant for. It gets the call's stdin in its place.
    takes_file: bool = False
    # Whether the warden sees each call on a path, and so can serve the call's own /proc entries, /etc and /tmp.
    every_open: bool = False
    # Resolved paths in which the warden serves nothing of that kind.
    withheld: Sequence[bytes] = ()
    # Files that are not granted, and read as empty.
    blank: Sequence[bytes] = ()
    # What the tool reads in place of these files, by their resolved paths.
    stand_ins: Mapping[bytes, bytes] | None = None


class Job(NamedTuple):
    """The part of a call that is its own."""

    argv: Sequence[Word]
    rules: Sequence[Rule] = ()
    stdin: bytes = b""
    # Whether output is passed on as it comes.
    live: bool = False
    # What the copy held before the call, which does not count against the scratch limit.
    copy_bytes: int = 0
    # What to fill in for places other than scratch.
    places: Mapping[str, bytes] = {}
    # Set by the handle: start the program now, and take its stdin from Go.
    ahead: bool = False
    # The port of a service, and the listeners of the services that this call may connect to.
    serves: int | None = None
    uses: Sequence[Door] = ()
    # The port and the cookie of its proxy's listener. The link to that proxy comes as the descriptor "proxy".
    proxy: tuple[int, bytes] | None = None


class Output(NamedTuple):
    """One stream: its start and its end, with the size and digest of the whole."""

    head: bytes
    tail: bytes
    size: int
    sha256: str

    @property
    def omitted(self) -> int:
        return self.size - len(self.head) - len(self.tail)

    def text(self) -> str:
        gap = b"\n[... %d bytes omitted ...]\n" % self.omitted if self.omitted else b""
        return (self.head + gap + self.tail).decode(errors="replace")


class Observation(NamedTuple):
    """What the kernel reported. What was not observed is None."""

    outcome: str
    exit_code: int | None = None
    signal: int | None = None
    limit: str | None = None
    detail: str | None = None
    wall_ms: float | None = None
    cpu_ms: float | None = None
    max_rss_kb: int | None = None
    stdout: Output | None = None
    stderr: Output | None = None
    denied_syscalls: Mapping[str, int] | None = None
    denied_paths: list[dict[str, Any]] | None = None
    programs: list[str] | None = None
    destinations: list[dict[str, Any]] | None = None
    trace: Mapping[str, Any] | None = None
    # What the jail refused, in the order in which each last happened.
    denials: list[dict[str, Any]] | None = None
    # Where a service listens in place of its port.
    listening: Sequence[Door] = ()


# What a proxy sends to its call's warden: a kind, three numbers, and then a packed host or a destination's name.
# Not marshalled like the rest, because a proxy parses what tools and servers send, and so is not trusted.
PROXY_RECORD = struct.Struct("=BQQQ")


class ProxySays:
    # Reports: a count with the bytes sent and received, or a refusal. Then questions, each answered with a number.
    ALLOWED, REFUSED, MAY_CONNECT, DIALLED, IS_UNJAILED = range(5)


class ForkWarden(NamedTuple):
    """Start a warden on the link that comes with this message."""


class Request(NamedTuple):
    """Finish a jail for this job, and hold it just short of its exec."""

    # The warden keeps a few plans by number. `plan` is sent only to replace the one that it has.
    plan_number: int
    plan: Plan | None
    job: Job
    # What each descriptor that comes with this message is, such as "stdin" or "stdout".
    descriptors: tuple[str, ...] = ()


class Go(NamedTuple):
    """The `started` receipt is written, so the tool may run."""

    # For a program that was started ahead. If it takes a file, that comes with this message instead.
    stdin: bytes = b""


class Ask(NamedTuple):
    """Say what has been seen so far."""


class Chunk(NamedTuple):
    # 1 for stdout, 2 for stderr.
    stream: int
    data: bytes


class Progress(NamedTuple):
    seen: Observation


class Report(NamedTuple):
    """The call has ended, and none of its processes is left."""

    seen: Observation
    # Whether the warden now exits.
    last: bool


class Watch(NamedTuple):
    """Sample this call's processes and folders against its limits."""

    call: int
    limits: Mapping[str, int]
    folders: list[bytes]
    room: int
    # Children of the warden that are no part of the call.
    spares: set[int]
    # A service, which may be idle all day, is sampled at the slowest pace.
    is_service: bool


class Unwatch(NamedTuple):
    """The call has ended."""


class Exceeded(NamedTuple):
    call: int
    limit: str


class Listener(NamedTuple):
    """Comes with the seccomp listener of the filter that a forked child has loaded."""


_KINDS: tuple[Any, ...] = (
    *(Host, Filter, Plan, Job, Output, Observation),
    *(ForkWarden, Request, Go, Ask, Chunk, Progress, Report, Watch, Unwatch, Exceeded, Listener),
)
_NUMBERS = {kind: number for number, kind in enumerate(_KINDS)}
_CHUNK = 1 << 16
_FD_SPACE = _socket.CMSG_SPACE(3 * 4)

Message = tuple[Any, ...]
Handlers = Mapping[type, Callable[[Any], object]]


class OutOfTurn(Exception):
    """A message came that this phase does not allow."""


def _flatten(message: Message) -> tuple[int, list[Any], list[int]]:
    """Its kind, its fields, and which of those are messages: marshal takes no subclass of tuple."""
    fields = list(message)
    inner = [at for at, value in enumerate(fields) if type(value) in _NUMBERS]
    for at in inner:
        fields[at] = _flatten(fields[at])
    return _NUMBERS[type(message)], fields, inner


def _restore(kind: int, fields: list[Any], inner: list[int]) -> Any:
    for at in inner:
        fields[at] = _restore(*fields[at])
    return _KINDS[kind]._make(fields)


class Link:
    """Length-prefixed messages on a stream socket, each with at most three descriptors."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        # Descriptors that have arrived, oldest first. Whoever takes one closes it.
        self.fds: list[int] = []
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
        # An application's setdefaulttimeout() would otherwise cut long calls short.
        self._socket.setblocking(True)
        self._buffer = bytearray()

    @staticmethod
    def pair() -> "tuple[Link, int]":
        near, far = _socket.socketpair()
        return Link(near.detach()), far.detach()

    @property
    def pending(self) -> bool:
        """Whether a message has begun to arrive that polling the descriptor would not show."""
        return bool(self._buffer)

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        body = marshal.dumps(_flatten(message))
        data = len(body).to_bytes(4, "little") + body
        if fds:
            rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))]
            data = data[self._socket.sendmsg([data], rights, _socket.MSG_NOSIGNAL) :]
        if data:
            self._socket.sendall(data, _socket.MSG_NOSIGNAL)

    def tell(self, message: Message, fds: Sequence[int] = ()) -> None:
        """Send, if the other side is still there. If not, the end of the link will show it."""
        try:
            self.send(message, fds)
        except ConnectionError:
            pass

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
                self.fds += memoryview(passed[0][2]).cast("i")
        message = _restore(*marshal.loads(buffer[4:end]))
        del buffer[:end]
        return message

    def handle_next(self, handlers: Handlers) -> bool:
        """Wait for one message, and give it to its handler. False once the other side has finished."""
        if (message := self.receive()) is None:
            return False
        if (handler := handlers.get(type(message))) is None:
            raise OutOfTurn(type(message).__name__)
        handler(message)
        return True

    def handle_arrived(self, handlers: Handlers) -> bool:
        """The same, going on until polling the descriptor would show the next message."""
        while self.handle_next(handlers):
            if not self._buffer:
                return True
        return False

    def finish(self) -> None:
        """Send no more. Unlike close, this reaches the other side though a forked child holds a copy."""
        try:
            self._socket.shutdown(_socket.SHUT_WR)
        except OSError:
            pass

    def close(self) -> None:
        self._socket.close()
