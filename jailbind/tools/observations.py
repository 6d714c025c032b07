"""What was seen of a call that took several commands, for its one `finished` receipt. No I/O."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jailbind.protocol import Observation


def _joined(parts: list[list[Any]]) -> list[Any]:
    return [item for part in parts for item in part]


def _counted(parts: list[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, parts), Counter[str]()))


def added(first: Any, second: Any) -> Any:
    """Two traces, or parts of them, as one."""
    if not (first and second):
        return second if first is None or second else first
    if isinstance(first, Mapping):
        return {key: added(first.get(key), second.get(key)) for key in {**first, **second}}
    if isinstance(first, list | tuple):
        return [*first, *(item for item in second if item not in first)]
    return first if isinstance(first, bool) else first + second


_WAYS: dict[str, Callable[[Any], Any]] = {
    "wall_ms": lambda parts: round(sum(parts), 3),
    "cpu_ms": lambda parts: round(sum(parts), 3),
    "max_rss_kb": max,
    "denied_syscalls": _counted,
    "denied_paths": _joined,
    "denials": _joined,
    "destinations": _joined,
    "trace": lambda parts: functools.reduce(added, parts),
    "programs": lambda parts: list(dict.fromkeys(_joined(parts))),
}


def together(main: Observation, every: Sequence[Observation]) -> Observation:
    """The ending and the streams of `main`, with what all of them used and were denied."""
    if len(every) == 1:
        return main
    fields: dict[str, Any] = {}
    for name, way in _WAYS.items():
        parts = [part for seen in every if (part := getattr(seen, name)) is not None]
        # `--fail-on-denied` must not pass a call of which a part was not observed.
        is_known = len(parts) == len(every) if name == "denied_syscalls" else parts
        fields[name] = way(parts) if is_known else None
    return main._replace(**fields)
