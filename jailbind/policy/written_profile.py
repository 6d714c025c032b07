"""A profile as it is written in TOML, in a policy or in a file of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class LimitsTable:
    memory_mb: int | None = None
    cpu_seconds: int | None = None
    processes: int | None = None
    file_size_mb: int | None = None
    open_files: int | None = None
    output_kb: int | None = None
    scratch_mb: int | None = None


@dataclass(frozen=True, kw_only=True)
class ProfileTable:
    """Lists and tables add to the parent's; any other value replaces it."""

    description: str | None = None
    extends: str | None = None
    syscalls: tuple[str, ...] = ()
    deny_syscalls: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    system: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    reveal: tuple[str, ...] = ()
    toolchains: tuple[str, ...] = ()
    workspace: Literal["direct", "copy"] | None = None
    keep: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    scratch: bool | None = None
    cache: bool | None = None
    proc: bool | None = None
    list_proc: bool | None = None
    every_open: bool | None = None
    shm: bool | None = None
    terminals: bool | None = None
    network: Literal["none", "loopback"] | None = None
    hosts: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    credentials: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    limits: LimitsTable = LimitsTable()
