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
    profiles: Mapping[str, ProfileTable] = field(default_factory=dict)


def given(table: Any) -> dict[str, Any]:
    """The keys of a table that have a value."""
    return {key: value for key in table.__dataclass_fields__ if (value := getattr(table, key)) is not None}
