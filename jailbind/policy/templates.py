"""`{name}` placeholders in argv, stdin, paths and env. Other braces are plain text; `{{name}}` is `{name}`."""

import re
from collections.abc import Container, Mapping

from jailbind.jail.spec import PLACES
from jailbind.policy.model import Template

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PLACEHOLDER = re.compile(rf"\{{\{{({NAME})\}}\}}|\{{({NAME})\}}")
_PLACE_NAMES = {marker: f"{{{name}}}" for name, marker in PLACES.items()}


def parse(text: str, arguments: Container[str], places: Container[str]) -> Template:
    """Raises ValueError for a placeholder that names nothing."""
    if "\0" in text:
        raise ValueError("holds a NUL character; remove it")
    parts, end = [""], 0
    for found in _PLACEHOLDER.finditer(text):
        escaped, name = found.groups()
        parts[-1] += text[end : found.start()]
        end = found.end()
        if escaped:
            parts[-1] += f"{{{escaped}}}"
        elif name in arguments:
            parts += [name, ""]
        elif name in places:
            parts[-1] += PLACES[name]
        elif parts[-1].endswith("$"):
            parts[-1] += found[0]  # A shell's own ${NAME}.
        else:
            raise ValueError(f"{found[0]} means nothing here; declare it, or write {{{found[0]}}} for plain braces")
    parts[-1] += text[end:]
    return tuple(parts)


def names(template: Template) -> tuple[str, ...]:
    return template[1::2]


def fill(template: Template, values: Mapping[str, str]) -> str:
    """In one pass, so a placeholder inside a value stays text."""
    return "".join([values[part] if index & 1 else part for index, part in enumerate(template)])


def show(template: Template) -> str:
    text = fill(template, {name: f"{{{name}}}" for name in names(template)})
    for marker, name in _PLACE_NAMES.items():
        text = text.replace(marker, name)
    return text
