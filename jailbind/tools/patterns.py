"""A regular expression as a model wrote it -> the patterns that git's PCRE is given. No I/O."""

import re

# A quoted stretch, an escape, a set, or one character.
_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\u[0-9a-fA-F]{4}|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*+\]|\(\?\^|\{\^|.", re.DOTALL
)
_UNICODE = re.compile(r"\\u([0-9a-fA-F]{4})|\\.", re.DOTALL)
_is_letter = re.compile(r"\w|\\[wd]").fullmatch


def _with_pcre_escapes(token: str) -> str:
    return _UNICODE.sub(lambda found: f"\\x{{{found[1]}}}" if found[1] else found[0], token)


def _translated(pattern: str) -> str:
    tokens = _TOKEN.findall(pattern)
    sets_ending_apart = "$" in tokens and not re.search(r"(?i)\\(?:r|x0d|x\{0*d\})", pattern)
    parts = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token == "^":
            parts.append("(?:^(?:\ufeff)?)")  # A byte order mark is no part of the first line.
        elif token == "$" and sets_ending_apart:
            parts.append(r"(?:(?<!\r)$)")  # Or `\s$` would take the first half of a CRLF for a space.
        # For grep these are a word's edges, and for Python the brackets themselves.
        elif (token == r"\<" and _is_letter(after)) or (token == r"\>" and _is_letter(before)):
            parts.append(rf"(?:{token[1]}|\b)")
        else:
            parts.append(token if token.startswith(r"\Q") else _with_pcre_escapes(token))
    return "(*ANYCRLF)" * sets_ending_apart + "".join(parts)


def for_git(pattern: str, is_literal: bool) -> list[str]:
    """One for each line, as git takes them: a line matches if any does."""
    lines = [line for line in pattern.replace("\r\n", "\n").split("\n") if line] or [r"\n"]
    if is_literal:
        return [re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", line) for line in lines]
    return list(map(_translated, lines))


def hints(pattern: str, is_literal: bool) -> list[str]:
    """What the model may have meant instead, for a search that found nothing."""
    tokens = set() if is_literal else set(_TOKEN.findall(pattern))
    found = []
    if tokens & {r"\|", r"\{", r"\<", r"\>"}:
        found.append(
            r"the pattern is a Perl-style regular expression: write | for either, {2} to repeat, \b for an edge"
        )
    elif tokens & set("(+?*$") or any(token[0] == "[" for token in tokens):
        found.append("the pattern is a regular expression; to search for exactly that text, set literal")
    if r"\n" in tokens or "(?s" in pattern:
        found.append("each line is searched by itself, so no match spans lines")
    return found


def depends_on_encoding(pattern: str) -> bool:
    return not pattern.isascii() or re.search(r"\\[uxpP]", pattern) is not None
