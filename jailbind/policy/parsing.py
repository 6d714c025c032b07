"""TOML text -> the classes of the format, with every mistake noted rather than only the first."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterable
from typing import Any, TypeVar

import cattrs

from jailbind import strict
from jailbind.policy.written import Words
from jailbind.strict import Location

T = TypeVar("T")

_CONVERTER = strict.converter()
_CONVERTER.register_structure_hook(
    Words, lambda value, _: _CONVERTER.structure(value, tuple[str, ...] if isinstance(value, list) else str)
)


def suggestion(word: str, choices: Iterable[str], otherwise: str) -> str:
    """For an operator's eyes. Nothing that a model sends is ever matched loosely."""
    close = difflib.get_close_matches(word, list(choices), 1, 0.75)
    return f"did you mean {close[0]!r}?" if close else otherwise


class Notes:
    """The mistakes found so far, seen from one place in one file."""

    def __init__(self, file: str, at: Location = (), found: dict[tuple[str, Location], list[str]] | None = None):
        self.file = file
        self._at = at
        self._found = {} if found is None else found

    def under(self, *keys: str | int) -> "Notes":
        return Notes(self.file, (*self._at, *keys), self._found)

    def in_file(self, file: str) -> "Notes":
        return Notes(file, (), self._found)

    def add(self, key: str | None, problem: str) -> None:
        problems = self._found.setdefault((self.file, (*self._at, key) if key else self._at), [])
        problems += [] if problem in problems else [problem]

    def has(self, key: str) -> bool:
        """Whether a mistake is known at or under this key, so that its absence is no second mistake."""
        at = (*self._at, key)
        return any(file == self.file and place[: len(at)] == at for file, place in self._found)

    def lines(self) -> list[str]:
        return [
            ": ".join(filter(None, (file, _spell(at), problem)))
            for (file, at), problems in self._found.items()
            for problem in problems
        ]


def _spell(at: Location) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in at).removeprefix(".")


def _drop(data: Any, at: Location) -> None:
    """Remove a bad value, or the whole list that holds it, so that the rest can be checked further."""
    keys = at[: next((index for index, key in enumerate(at) if isinstance(key, int)), len(at))]
    for key in keys[:-1]:
        data = data.get(key, {})
    data.pop(keys[-1], None)


def _cause(error: Exception, text: str) -> str:
    """tomllib's message, with the character at fault, which may be one that an editor shows as a space or a quote."""
    if isinstance(error, RecursionError):
        return "nested too deeply"
    place = re.search(r"line (\d+), column (\d+)\)$", str(error))
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    name = "" if found.isascii() else unicodedata.name(found, "").lower()
    return f"{error}, at {found!r}{name and f' ({name})'}" if found else str(error)


def read_toml(text: str, notes: Notes) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        notes.add(None, f"is not valid TOML: {_cause(error, text)}")
        return None


def parse(text: str, shape: type[T], notes: Notes) -> T | None:
    data = read_toml(text, notes)
    return None if data is None else structure(data, shape, notes)


def structure(data: dict[str, Any], shape: type[T], notes: Notes) -> T:
    try:
        return _CONVERTER.structure(data, shape)
    except cattrs.BaseValidationError as group:
        for at, error in strict.failures(group):
            if isinstance(error, cattrs.ForbiddenExtraKeysError):
                keys = error.cl.__dataclass_fields__  # type: ignore[attr-defined]
                for key in sorted(error.extra_fields):
                    notes.under(*at, key).add(None, f"unknown key; {suggestion(key, keys, 'use ' + ', '.join(keys))}")
                    _drop(data, (*at, key))
            else:
                notes.under(*at).add(None, str(error))
                _drop(data, at)
    return _CONVERTER.structure(data, shape)
