"""What was seen of a service during one call, from two looks at all that was seen since its start. No I/O."""

from collections.abc import Mapping
from typing import Any

from jailbind.protocol import Observation

Rows = list[dict[str, Any]]

_AMOUNTS = "count", "sent", "received"


def _identity(row: Mapping[str, Any]) -> str:
    return repr([value for key, value in row.items() if key not in (*_AMOUNTS, "pid")])


def _rows(before: Rows | None, now: Rows | None) -> Rows | None:
    if not (before and now):
        return now
    earlier, found = {_identity(row): row for row in before}, []
    for row in now:
        if (old := earlier.get(_identity(row), {})) != row:
            found.append(row | {key: row[key] - (old.get(key) or 0) for key in _AMOUNTS if row.get(key) is not None})
    return found


def since(before: Observation, now: Observation, **fields: Any) -> Observation:
    """`fields` are the call's own. Its CPU time and memory cannot be told from the server's, so they stay null."""
    counted = before.denied_syscalls or {}
    syscalls = now.denied_syscalls and {
        name: count - counted.get(name, 0) for name, count in now.denied_syscalls.items() if count != counted.get(name)
    }
    return Observation(
        denied_syscalls=syscalls,
        denied_paths=_rows(before.denied_paths, now.denied_paths),
        denials=_rows(before.denials, now.denials),
        destinations=_rows(before.destinations, now.destinations),
        programs=now.programs and [program for program in now.programs if program not in (before.programs or ())],
        **fields,
    )
