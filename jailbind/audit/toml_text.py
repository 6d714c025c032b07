"""Settings as lines of TOML, laid out for a terminal or a diff. No I/O."""

from collections.abc import Mapping
from typing import Any

import tomli_w


def pair(key: str, item: Any) -> str:
    """On one line, whatever a string holds."""
    if isinstance(item, Mapping):
        return f"{key} = {{ {', '.join(pair(name, inner) for name, inner in item.items())} }}"
    first, *rest = tomli_w.dumps({key: item}, indent=0).split("\n")[:-1]
    return f"{first}{' '.join(rest[:-1]).removesuffix(',')}]" if rest else first


def lines(key: str, item: Any) -> list[str]:
    """A list of several has one item a line, so that a diff shows the item."""
    if isinstance(item, list | tuple) and len(item) > 1:
        return tomli_w.dumps({key: item}, indent=2).split("\n")[:-1]
    return [pair(key, item)]
