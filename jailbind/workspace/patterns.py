"""A policy's patterns, which mean what they mean in .gitignore. No I/O."""

import os
import re
from collections.abc import Callable, Iterable

Matcher = Callable[..., bool]
_TRAILING_SPACES = re.compile(r"((?:\\.|[^\\])*?) *", re.DOTALL).fullmatch


def _encoded(text: str) -> bytes:
    if not text.isascii():
        import unicodedata

        text = unicodedata.normalize("NFC", text)
    return os.fsencode(text)


def _trimmed(pattern: str) -> str:
    found = _TRAILING_SPACES(pattern)
    return found[1] if found else pattern


def anchored(pattern: str) -> str:
    """A pattern with no slash before its end applies at any depth."""
    body = _trimmed(pattern).removesuffix("/")
    return body.removeprefix("/") if "/" in body else f"**/{body}"


def _expression(pattern: str) -> bytes:
    from dulwich.wildmatch import translate

    body = anchored(pattern)
    # "a/**" is what lies in a, and not a itself.
    body += "/*" if body.endswith("/**") else ""
    return translate(_encoded(body)) + (b"/.*" if _trimmed(pattern).endswith("/") else b"(?:/.*)?")


def problem_with(pattern: str) -> str | None:
    """Why a pattern would not match what its author meant, if it would not."""
    from dulwich.wildmatch import MalformedPattern

    if re.search(r"[\0\r\n]", pattern):
        return "holds a line break or a NUL"
    if pattern.startswith("!"):
        return r"cannot start with !: list exceptions under `reveal`, or write \! for a name that starts so"
    if pattern.startswith("#"):
        return r"is a comment in .gitignore: write \# for a name that starts so"
    if not _TRAILING_SPACES(pattern):
        return "ends with a backslash that escapes nothing"
    if pattern.startswith("~/") or not {"", ".", ".."}.isdisjoint(anchored(pattern).split("/")):
        return "would match nothing: write it relative to the workspace, without ~, . or .., such as /secrets"
    if re.search(r"(?<!\\)\{(?:[^{}]*,[^{}]*|workspace)\}", pattern):
        return r"has braces, which .gitignore does not expand: write one pattern for each name, or \{ for a brace"
    try:
        _expression(pattern)
    except MalformedPattern:
        return r"has a [ that is not closed, or an unknown class: write \[ for a bracket"
    return None


def matcher(patterns: Iterable[str]) -> Matcher:
    """Tests whether the patterns name a relative path, or a folder that holds it."""
    either = b"|".join(map(_expression, patterns))
    fullmatch = re.compile(either or b"(?!)", re.DOTALL).fullmatch

    def matches(path: str, is_folder: bool = False) -> bool:
        return bool(either and fullmatch(_encoded(f"{path}/" if is_folder else path)))

    return matches


def leading_to(patterns: Iterable[str]) -> Matcher:
    """Tests whether a folder's own path could be the reason that the patterns name something beneath it."""
    parts = [anchored(pattern).split("/") for pattern in patterns]
    starts = ("/".join(steps[:end]) for steps in parts for end in range(1, len(steps) + 1))
    return matcher(f"/{start}" for start in starts if not start.endswith("**") and not problem_with(f"/{start}"))
