"""A policy as it is written in TOML. These classes are the format, and the source of its JSON Schema."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from jailbind.policy.model import Argument, Writes
from jailbind.policy.written_profile import ProfileTable

Words = str | tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ToolTable:
    """`id` is required, and so are `profile` and one of `argv`, `function` and `writes`.

    `builtin` supplies all but the id, and a tool whose gate is "never" needs no more.
    A tool of an MCP server has `service` and `call` in place of a profile and a command.
    """

    id: int | None = None
    builtin: str | None = None
    description: str = ""
    profile: str | None = None
    argv: tuple[Words, ...] | None = None
    bare_argv: tuple[Words, ...] | None = None
    function: str | None = None
    writes: Writes | None = None
    stdin: str | None = None
    cwd: str = "."
    timeout: float = 60
    mutating: bool = False
    gate: Literal["open", "human", "never"] | None = None
    sha256: str | None = None
    args: Mapping[str, Argument] = field(default_factory=dict)
    uses: tuple[str, ...] = ()
    service: str | None = None
    call: str | None = None
    schema_sha256: str | None = None
    fixed_args: Mapping[str, Any] = field(default_factory=dict)
    rename_args: Mapping[str, str] = field(default_factory=dict)
    ask_first: bool | None = None


@dataclass(frozen=True, kw_only=True)
class ServiceTable:
    """A jailed process that outlasts a call. `argv` and `profile` are required, and so is `port` or `protocol`."""

    argv: tuple[str, ...] | None = None
    profile: str | None = None
    protocol: Literal["mcp"] | None = None
    port: int | None = None
    uses: tuple[str, ...] = ()
    cwd: str = "."
    sha256: str | None = None
    start_timeout: float = 30
    keep_running: bool = False


@dataclass(frozen=True, kw_only=True)
class CredentialTable:
    """A secret that the proxy puts into requests in place of a placeholder. `env` and `hosts` are required."""

    env: str = ""
    hosts: tuple[str, ...] = ()
    methods: tuple[str, ...] | None = None
    paths: tuple[str, ...] | None = None
    headers: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class PolicyFile:
    """A jailbind policy. `version` is required."""

    version: Literal[1] | None = None
    on_unknown: Literal["halt", "refuse"] = "halt"
    pin_seconds: float = 3600
    hide: tuple[str, ...] = ()
    reveal: tuple[str, ...] = ()
    unprotect: tuple[str, ...] = ()
    tools: Mapping[str, ToolTable] = field(default_factory=dict)
    services: Mapping[str, ServiceTable] = field(default_factory=dict)
    credentials: Mapping[str, CredentialTable] = field(default_factory=dict)
    profiles: Mapping[str, ProfileTable] = field(default_factory=dict)


def given(table: Any) -> dict[str, Any]:
    """The keys of a table that have a value."""
    return {key: value for key in table.__dataclass_fields__ if (value := getattr(table, key)) is not None}
