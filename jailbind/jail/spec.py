"""What a jail is asked for, and what is seen of the program in it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from jailbind.jail.facts import Supply
from jailbind.jail.places import Text
from jailbind.protocol import Door


@dataclass(frozen=True, kw_only=True)
class Limits:
    memory_mb: int = 2048
    cpu_seconds: int = 600
    processes: int = 256
    file_size_mb: int = 1024
    open_files: int = 4096
    output_kb: int = 64
    scratch_mb: int = 4096


@dataclass(frozen=True, kw_only=True)
class Credential:
    """Where a secret is read from, and where the proxy may send it. Empty `methods` or `paths` set no limit."""

    name: str
    env: str
    hosts: tuple[str, ...]
    methods: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A jail profile with its parents folded in. Paths and env values are as written: see `places.parse`."""

    name: str
    description: str = ""
    syscalls: frozenset[str] = frozenset()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    system: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    reveal: tuple[str, ...] = ()
    toolchains: tuple[str, ...] = ()
    workspace: Literal["direct", "copy"] = "direct"
    keep: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    scratch: bool = True
    cache: bool = False
    proc: bool = False
    list_proc: bool = False
    every_open: bool = False
    shm: bool = False
    terminals: bool = False
    network: Literal["none", "loopback"] = "none"
    hosts: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    credentials: tuple[Credential, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    pass_env: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)

    @property
    def leads_out(self) -> bool:
        """Whether something can leave its jail, or outlast the binder. A credential needs `hosts`."""
        return bool(self.hosts or self.ports or self.write)


@dataclass(frozen=True, kw_only=True)
class Trace:
    """Granted syscalls to hand to the warden's tracer before they go ahead, and options for the tracer."""

    syscalls: frozenset[str]
    options: frozenset[str] = frozenset()


# Compared by identity: it is the key of the plans that the jail keeps between calls.
@dataclass(frozen=True, kw_only=True, eq=False)
class Confinement:
    """The part of a jail that is the same for every call of one tool."""

    name: str
    profile: Profile
    # As written, like a profile's paths.
    program: str
    cwd: str = "."
    # None for a service.
    timeout: float | None
    sha256: str | None = None
    trace: Trace | None = None
    # A function tool: its arguments come on stdin, and it imports nothing of the workspace before they have.
    is_function: bool = False
    # Its last argument names a file that it gets as `JailSpec.stdin_fd`, with no grant. It must take "-" as cat does.
    takes_file: bool = False
    # A built-in tool's own way to git, in place of the one that other tools get.
    git: Callable[[], Supply] | None = None


class PathGrant(NamedTuple):
    """One resolved path, granted for one call. `inode` is 0 for a file that does not exist yet."""

    path: str
    access: str
    inode: int


# What a built-in tool's command sees in a draft: the workspace with the draft laid over it, either of them alone, or
# both with even the dependencies and caches as real files.
Layer = Literal["both", "workspace", "draft", "whole"]


class JailSpec(NamedTuple):
    confinement: Confinement
    argv: list[Text]
    grants: tuple[PathGrant, ...] = ()
    stdin: bytes = b""
    # A descriptor to read from instead: the operator's own input, or the file of a program that takes one.
    stdin_fd: int | None = None
    layer: Layer = "both"
    # The service that this starts, or else whose tool `service_call` it calls.
    service: str | None = None
    service_call: str | None = None
    # The port of that service, and the listeners of the services that the program may connect to.
    serves: int | None = None
    uses: tuple[Door, ...] = ()
    # The digest of the draft as the gate saw it. A service that leads out is started with no other content.
    admitted_draft: str | None = None

    def traced(self, trace: Trace) -> "JailSpec":
        return self._replace(confinement=replace(self.confinement, trace=trace))
