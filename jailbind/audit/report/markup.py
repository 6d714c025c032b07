"""HTML in which a plain string is always text. No I/O."""

import html
from collections.abc import Iterable

from jailbind.text import printable


class Markup(str):
    """Text that is HTML already. Only `tag` makes it."""


def _escaped(part: object) -> str:
    return part if isinstance(part, Markup) else html.escape(printable(str(part)))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`kind` stands for the class attribute. A child or an attribute that is None is left out."""
    spelled = "".join(
        f' {"class" if key == "kind" else key}="{_escaped(str(item))}"'
        for key, item in attributes.items()
        if item is not None
    )
    return Markup(f"<{name}{spelled}>{''.join(_escaped(child) for child in children if child is not None)}</{name}>")


def table(header: Iterable[object], rows: Iterable[Markup], **attributes: object) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", cell, scope="col") for cell in header)))
    return tag("div", tag("table", head, tag("tbody", *rows), **attributes), kind="scroll")


def row(*cells: object, **attributes: object) -> Markup:
    return tag("tr", *(tag("td", cell) for cell in cells), **attributes)
