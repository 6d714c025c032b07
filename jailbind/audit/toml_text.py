"""Values as TOML. Whatever a string holds, it stays on one line and inside its quotes. No I/O."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from jailbind.policy import templates

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+").fullmatch
_PLACEHOLDER = re.compile(rf"\{{{templates.NAME}\}}")


def _character(char: str) -> str:
    if char in '"\\':
        return f"\\{char}"
    return char if char.isprintable() else f"\\U{ord(char):08X}"


def value(item: Any) -> str:
    if isinstance(item, str):
        if '"' in item and "'" not in item and item.isprintable():
            return f"'{item}'"
        return f'"{"".join(map(_character, item))}"'
    if isinstance(item, Mapping):
        return f"{{ {', '.join(pair(key, inner) for key, inner in item.items())} }}"
    if isinstance(item, list | tuple):
        return f"[{', '.join(map(value, item))}]"
    return str(item).lower()


def pair(key: str, item: Any) -> str:
    return f"{key if _BARE_KEY(key) else value(key)} = {value(item)}"


def lines(key: str, item: Any) -> Iterator[str]:
    """A list of several has one item a line, so that a diff shows the item."""
    if isinstance(item, list | tuple) and len(item) > 1:
        yield from (f"{key} = [", *(f"  {value(inner)}," for inner in item), "]")
    else:
        yield pair(key, item)


def template(text: str) -> str:
    """The written form of a loaded path or variable: places as placeholders, and other braces doubled."""
    return templates.show((_PLACEHOLDER.sub(r"{\g<0>}", text),))
