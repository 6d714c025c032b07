"""What a version 1 line holds. A field added here needs a default, or older logs stop loading.

The recorder fills in the `Fields` classes, and the log adds the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from jailbind.result import ErrorCode, Outcome, RefusalCode

Limit = Literal["memory", "processes", "scratch", "cpu"]
# The ways in which a call can stand in a log.
RESULTS = (*get_args(Outcome), "unfinished", "refused", *get_args(RefusalCode))


@dataclass(kw_only=True)
class Stream:
    """All that the tool wrote to one stream, even where only part of it was kept."""

    bytes: int
    sha256: str
    truncated: bool


@dataclass(kw_only=True)
class DeniedPath:
    """A file access that Landlock denied, as seen under tracing."""

    path: str
    access: str
    process: str | int | None


@dataclass(kw_only=True)
class Denial:
    """Something that a failed call was refused or did not find, or a check that a call ran without."""

    kind: Literal["path", "syscall", "connection", "absent", "check"]
    what: str
    access: str | None
    process: str
    pid: int
    count: int


@dataclass(kw_only=True)
class Destination:
    """An address that the tool tried to reach."""

    address: str
    allowed: bool
    count: int
    sent: int | None
    received: int | None


@dataclass(kw_only=True)
class Changes:
    """The files that a call was seen to change."""

    created: tuple[str, ...]
    modified: tuple[str, ...]
    deleted: tuple[str, ...]


@dataclass(kw_only=True)
class Command:
    """One of the commands that a built-in tool's call took. Each ran under the profile that `started` names."""

    argv: tuple[str, ...]
    executable: str | None
    executable_sha256: str | None
    stdin_sha256: str | None
    outcome: Outcome
    exit_code: int | None
    stdout: Stream | None


@dataclass(kw_only=True)
class _Line:
    v: Literal[1]
    seq: int
    prev: str
    ts: str
    run: str
    call: int
    intent: str | None


@dataclass(kw_only=True)
class RefusedFields:
    error: RefusalCode
    detail: str
    approval: str | None


@dataclass(kw_only=True)
class StartedFields:
    argv: tuple[str, ...]
    cwd: str
    workspace: str
    profile: str
    policy_sha256: str
    # These four are null where jailbind itself places a change, and no process runs.
    profile_sha256: str | None
    filter_sha256: str | None
    executable: str | None
    executable_sha256: str | None
    stdin_sha256: str | None
    layers: tuple[str, ...]
    pin: str | None
    # The hidden files that the tool could otherwise have read, and how many more there are than are listed.
    withheld: tuple[str, ...] | None = None
    withheld_unlisted: int = 0
    # The service that this starts, with a null intent; or the one that is called, with its own name for the tool.
    service: str | None = None
    service_call: str | None = None
    # The draft that the call worked in, and the digest of its content as the call began.
    draft: str | None = None
    draft_sha256: str | None = None
    # Of the patch that the draft was exported as. Such a call runs and changes nothing.
    patch_sha256: str | None = None


@dataclass(kw_only=True)
class FinishedFields:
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
    error: ErrorCode | None = None
    # How many more files changed than are listed.
    changed_unlisted: int = 0
    # In the order in which each last happened.
    denials: tuple[Denial, ...] | None = None
    # Null unless the call took several. The first is the one that `started` gives.
    commands: tuple[Command, ...] | None = None


@dataclass(kw_only=True)
class Refused(RefusedFields, _Line):
    """Written instead of a run."""

    event: Literal["refused"]
    tool_id: None
    mutating: Literal[False]


@dataclass(kw_only=True)
class Started(StartedFields, _Line):
    """Written before the tool can run."""

    event: Literal["started"]
    tool_id: int
    mutating: bool


@dataclass(kw_only=True)
class Finished(FinishedFields, _Line):
    """Written from what the kernel reported. What was not observed is null."""

    event: Literal["finished"]
    tool_id: int
    mutating: bool


Event = Refused | Started | Finished
EVENTS: Mapping[str, type[Event]] = {"refused": Refused, "started": Started, "finished": Finished}
