"""Text that names a place which only the jail knows, as "{cache}/out" does. No I/O.

Other braces are plain text, and `{{name}}` is the plain text `{name}`. Once parsed, a place is never text,
so nothing that a model or a file name holds can pass for one.
"""

import re
from collections.abc import Container, Mapping

# Literal text at the even indexes, and names at the odd ones.
Template = tuple[str, ...]
# A str is literal.
Text = str | Template

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
# Each of these stands for several words.
PATHSPECS = ("git_excludes", "git_excludes_on_disk")
PLACES = ("workspace", "scratch", "cache", *PATHSPECS)
# As a profile writes it.
WORKSPACE = "{workspace}"

PLACEHOLDER = re.compile(rf"\{{\{{({NAME})\}}\}}|\{{({NAME})\}}")
_BRACED = re.compile(rf"\{{{NAME}\}}")


def parse(written: str, names: Container[str] = PLACES) -> Template:
    """A placeholder that is not among `names` stays text."""
    parts, end = [""], 0
    for found in PLACEHOLDER.finditer(written):
        escaped, name = found.groups()
        parts[-1] += written[end : found.start()]
        end = found.end()
        if name and name in names:
            parts += [name, ""]
        else:
            parts[-1] += f"{{{escaped or name}}}"
    parts[-1] += written[end:]
    return tuple(parts)


def escape(literal: str) -> str:
    """What `parse` reads as this text."""
    return _BRACED.sub(r"{\g<0>}", literal)


def names(text: Text) -> tuple[str, ...]:
    return () if isinstance(text, str) else text[1::2]


def join(*texts: Text) -> Text:
    parts = [""]
    for text in texts:
        first, *rest = (text,) if isinstance(text, str) else text
        parts[-1] += first
        parts += rest
    return parts[0] if len(parts) == 1 else tuple(parts)


def fill(text: Text, values: Mapping[str, Text]) -> Text:
    """Put in the values that are known. In one pass, so a placeholder inside a value stays text."""
    if isinstance(text, str):
        return text
    if len(text) == 3 and not text[0] + text[2]:
        return values.get(text[1], text)
    return join(*(values.get(part, ("", part, "")) if index & 1 else part for index, part in enumerate(text)))


def show(text: Text) -> str:
    """For people and receipts."""
    if isinstance(text, str):
        return text
    return "".join(f"{{{part}}}" if index & 1 else part for index, part in enumerate(text))


def written(template: Template) -> str:
    """What `parse` reads as this template."""
    return show(tuple(part if index & 1 else escape(part) for index, part in enumerate(template)))
