"""A model's text is UTF-8. Which changes to a file that is not would corrupt it. No encoding is guessed."""

import codecs

from jailbind.errors import Refusal

_WIDE = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}


def refuse(reason: str) -> Refusal:
    return Refusal("invalid_arguments", reason)


def _not_text(content: bytes) -> str | None:
    for mark, name in _WIDE.items():
        if content.startswith(mark):
            return f"is {name}, not UTF-8"
    return "holds NUL bytes, so it is binary or in an encoding other than UTF-8" if b"\0" in content else None


def not_utf8(content: bytes) -> str | None:
    """What the file is instead, as a clause to put after its name."""
    if cause := _not_text(content):
        return cause
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        return f"is in an encoding other than UTF-8 (byte 0x{content[error.start]:02x} in line {line})"
    return None


def check_whole(path: str, old: bytes) -> None:
    if cause := not_utf8(old):
        raise refuse(
            f"{path} {cause}, and writing UTF-8 over it would corrupt it. "
            "Change only its ASCII text with an edit, or delete it first if it is to be replaced"
        )


def check_part(path: str, old: bytes, *parts: bytes) -> None:
    """ASCII means the same in the single-byte and multi-byte encodings, so that much can be changed in any of them."""
    if cause := _not_text(old):
        raise refuse(f"{path} {cause}, and a change made in UTF-8 would corrupt it")
    if not all(part.isascii() for part in parts) and (cause := not_utf8(old)):
        raise refuse(f"{path} {cause}, so only ASCII text can be matched or put into it; UTF-8 would corrupt it")
