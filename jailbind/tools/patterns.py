"""A regular expression as a model wrote it -> the patterns that git's PCRE is given. No I/O."""

import re

# A quoted stretch, an escape, a set, a count with no lower bound, or one character.
_CODE = r"\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\u\{[0-9a-fA-F]+\}"
_TOKEN = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|{_CODE}|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*+\]|\(\?\^|\{{\^|\{{,\d+\}}|.", re.DOTALL
)
_ESCAPE = re.compile(rf"(?P<code>{_CODE})|(?P<kind>\\[wdsWDS])-(?!\Z)|\\.", re.DOTALL)
# Each line is searched by itself.
_ANCHORS = {r"\A": "^", r"\Z": "$", r"\z": "$"}
_is_letter = re.compile(r"\w|\\[wd]").fullmatch


def _as_pcre(escape: re.Match[str]) -> str:
    if escape["code"]:
        return f"\\x{{{escape['code'][2:].strip('{}')}}}"
    # Only PCRE takes the hyphen of `[\w-.]` for a range.
    return f"{escape['kind']}\\-" if escape["kind"] else escape[0]


def _translated(pattern: str) -> str:
    tokens = [_ANCHORS.get(token, token) for token in _TOKEN.findall(pattern)]
    sets_ending_apart = "$" in tokens and not re.search(r"(?i)\\(?:r|x0d|x\{0*d\})", pattern)
    # A byte order mark is no part of the first line. The slower form has one length, which a lookbehind needs.
    start = "(?:^|(?<=^\ufeff))" if re.search(r"\(\?<[=!]", pattern) else "(?:^(?:\ufeff)?+)"
    parts = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token == "^":
            parts.append(start)
        elif token == "$" and sets_ending_apart:
            parts.append(r"(?:(?<!\r)$)")  # Or `\s$` would take the first half of a CRLF for a space.
        # For grep these are a word's edges, and for Python the brackets themselves.
        elif (token == r"\<" and _is_letter(after)) or (token == r"\>" and _is_letter(before)):
            parts.append(rf"(?:{token[1]}|\b)")
        elif token.startswith("{,"):
            parts.append(f"{{0{token[1:]}")
        else:
            parts.append(token if token.startswith(r"\Q") else _ESCAPE.sub(_as_pcre, token))
    # Before git 2.40, `\w` would miss an accented letter, and with some builds of PCRE even `\S` would.
    knows_letters = re.search(r"\\[wWbBSD<>]|\[:", pattern) is not None
    return "(*UCP)" * knows_letters + "(*ANYCRLF)" * sets_ending_apart + "".join(parts)


def minds_line_feeds(pattern: str) -> bool:
    r"""git first tries a pattern on the whole file, where `foo(?!\s)` sees the line feed and so misses its line."""
    return re.search(r"\(\?(?:<?!|>|\w*-\w*m|\^)|[*+?}]\+", pattern) is not None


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
