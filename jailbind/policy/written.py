"""A policy as it is written in TOML. These classes are the format, and the source of its JSON Schema."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from jailbind.policy.model import Argument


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
    scratch: bool | None = None
    cache: bool | None = None
    proc: bool | None = None
    shm: bool | None = None
    terminals: bool | None = None
    network: Literal["none", "loopback"] | None = None
    hosts: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    limits: LimitsTable = LimitsTable()


Words = str | tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ToolTable:
    """`id` is required, and so are `profile` and `argv` or `function`, unless the gate is "never"."""

    id: int | None = None
    description: str = ""
    profile: str | None = None
    argv: tuple[Words, ...] | None = None
    bare_argv: tuple[Words, ...] | None = None
    function: str | None = None
    stdin: str | None = None
    cwd: str = "."
    timeout: float = 60
    mutating: bool = False
    gate: Literal["open", "human", "never"] | None = None
    sha256: str | None = None
    args: Mapping[str, Argument] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PolicyFile:
    """A jailbind policy. `version` is required."""

    version: Literal[1] | None = None
    on_unknown: Literal["halt", "refuse"] = "halt"
    tools: Mapping[str, ToolTable] = field(default_factory=dict)
    profiles: Mapping[str, ProfileTable] = field(default_factory=dict)


def given(table: Any) -> dict[str, Any]:
    """The keys of a table that have a value."""
    return {key: value for key in table.__dataclass_fields__ if (value := getattr(table, key)) is not None}
