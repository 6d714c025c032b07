"""How a file's name is shown to a model, and how a name that it sends back finds the file again."""

import os
import re

_UNWRITABLE = r"[\x00-\x1f\x7f-\x9f\u2028\u2029\udc80-\udcff]"


def _escape(found: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in found[0].encode(errors="surrogateescape"))


def shown(name: str) -> str:
    """With `\\xNN` for each byte that is not UTF-8 or would break the line."""
    return name if name.isprintable() else re.sub(_UNWRITABLE, _escape, name)


def _as_typed(name: str) -> str:
    """The same for two names that differ only in how accents are composed, or in the kind of space."""
    import unicodedata

    # The headers of git's diffs have these escapes.
    escaped = shown(name).replace("\\t", "\\x09").replace("\\n", "\\x0a")
    composed = unicodedata.normalize("NFC", escaped)
    return "".join(" " if unicodedata.category(letter) == "Zs" else letter for letter in composed)


def respelled(root: str, relative: str) -> str:
    """The path with each name that does not exist replaced by the one entry that looks the same, if there is one."""
    if relative.isascii() and " " not in relative and "\\" not in relative:
        return relative
    steps = relative.split("/")
    for at, step in enumerate(steps):
        folder = "/".join([root, *steps[:at]])
        if not os.path.lexists(f"{folder}/{step}"):
            try:
                unusual = [name for name in os.listdir(folder) if not (name.isascii() and name.isprintable())]
            except OSError:
                break
            typed = _as_typed(step)
            alike = [name for name in unusual if _as_typed(name) == typed]
            alike += [typed] if typed.isascii() and os.path.lexists(f"{folder}/{typed}") else []
            if len(alike) != 1:
                break
            steps[at] = alike[0]
    return "/".join(steps)
