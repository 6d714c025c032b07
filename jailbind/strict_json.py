"""JSON from a model or a plan, read so that it can mean only one thing."""

import json
from typing import Any, NoReturn

DEEPEST = 64
_TOO_DEEP = f"is nested more than {DEEPEST} deep"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers disagree on which of the two wins, so another reader could have been shown the other.
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"has the key {key[:64]!r} twice")
        found[key] = value
    return found


def _constant(word: str) -> NoReturn:
    raise ValueError(f"holds {word}, which is not JSON")


def _integer(digits: str) -> int:
    if len(digits) > 400:
        raise ValueError("holds a number of more than 400 digits")
    return int(digits)


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant, parse_int=_integer)


def decode_at(text: str, at: int) -> tuple[Any, int]:
    """The value that starts at `at`, and where it ends. Raises ValueError, or its JSONDecodeError for syntax."""
    try:
        value, end = _DECODER.raw_decode(text, at)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    # What only just fits Python's stack here would overflow it where it is shown or written.
    level = [value]
    for _ in range(DEEPEST + 1):
        if not (containers := [item for item in level if isinstance(item, dict | list)]):
            return value, end
        level = [inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)]
    raise ValueError(_TOO_DEEP)


def load_json(text: str) -> Any:
    """Raises ValueError for anything but one whole value."""
    text = text.strip(" \t\r\n")
    value, end = decode_at(text, 0)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value
