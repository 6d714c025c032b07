"""What a version 1 line holds. A field added here needs a default, or older logs stop loading."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

RefusalCode = Literal[
    "unknown_intent",
    "intent_not_allowed",
    "invalid_arguments",
    "path_not_allowed",
    "approval_required",
    "run_halted",
    "jail_unavailable",
    "receipt_unwritable",
]
Outcome = Literal["exited", "signaled", "timeout", "limit", "cancelled", "setup_failed", "lost"]
Limit = Literal["memory", "processes", "scratch", "cpu"]
# The ways in which a call can stand in a log.
RESULTS = (*get_args(Outcome), "unfinished", "refused", *get_args(RefusalCode))


@dataclass(frozen=True, slots=True, kw_only=True)
class Stream:
    """All that the tool wrote to one stream, even where only part of it was kept."""

    bytes: int
    sha256: str
    truncated: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class DeniedPath:
    """A file access that Landlock denied, as seen under tracing."""

    path: str
    access: str
    process: str | int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Destination:
    """An address that the tool tried to reach."""

    address: str
    allowed: bool
    count: int
    sent: int | None
    received: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    """The files that a call was seen to change."""

    created: tuple[str, ...]
    modified: tuple[str, ...]
    deleted: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Line:
    v: Literal[1]
    seq: int
    prev: str
    ts: str
    run: str
    call: int
    intent: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Refused(_Line):
    """Written instead of a run."""

    event: Literal["refused"]
    tool_id: None
    mutating: Literal[False]
    error: RefusalCode
    detail: str
    approval: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Started(_Line):
    """Written before the tool can run."""

    event: Literal["started"]
    tool_id: int
    mutating: bool
    argv: tuple[str, ...]
    cwd: str
    workspace: str
    profile: str
    policy_sha256: str
    profile_sha256: str
    filter_sha256: str
    executable: str
    executable_sha256: str | None
    stdin_sha256: str | None
    layers: tuple[str, ...]
    pin: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Finished(_Line):
    """Written from what the kernel reported. What was not observed is null."""

    event: Literal["finished"]
    tool_id: int
    mutating: bool
    outcome: Outcome
    exit_code: int | None
    signal: int | None
    limit: Limit | None
    detail: str | None
    wall_ms: float | None
    cpu_ms: float | None
    max_rss_kb: int | None
    stdout: Stream | None
    stderr: Stream | None
    denied_syscalls: Mapping[str, int] | None
    denied_paths: tuple[DeniedPath, ...] | None
    programs: tuple[str, ...] | None
    destinations: tuple[Destination, ...] | None
    changed: Changes | None
    approval: str | None
    trace: Mapping[str, Any] | None
    # Why the tool's changes were not made, though it ran.
    error: Literal[RefusalCode, "write_failed"] | None = None


Event = Refused | Started | Finished
EVENTS: Mapping[str, type[Event]] = {"refused": Refused, "started": Started, "finished": Finished}
