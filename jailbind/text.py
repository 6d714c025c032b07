"""Text from a model or a tool, made safe to show to a person."""

# Python counts these as printable, but they are drawn as nothing, or as a space: Unicode's default-ignorable
# letters and marks, the blank Braille pattern and their kin.
_BLANK = frozenset(
    chr(code)
    for first, last in (
        (0x034F, 0x034F),
        (0x115F, 0x1160),
        (0x17B4, 0x17B5),
        (0x180B, 0x180F),
        (0x2800, 0x2800),
        (0x3164, 0x3164),
        (0xFE00, 0xFE0F),
        (0xFFA0, 0xFFA0),
        (0xFFFC, 0xFFFC),
        (0x16FE4, 0x16FE4),
        (0x1D159, 0x1D159),
        (0xE0100, 0xE01EF),
    )
    for code in range(first, last + 1)
)
# The brackets that set an escape apart, and a pair that looks like them.
_BRACKETS = "\u27e6\u27e7\u301a\u301b"


def _escape(character: str) -> str:
    return character.encode("unicode_escape").decode()


def printable(text: str, keep: str = "") -> str:
    """Escape controls, bidirectional marks and other unprintable characters, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else _escape(c) for c in text)


def _bracketed(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\u27e6byte {ord(character) - 0xDC00:02x}\u27e7"
    return f"\u27e6{'space' if character == ' ' else _escape(character)}\u27e7"


def exact(line: str) -> str:
    """For what a person approves: no two lines are shown alike, and nothing in one is invisible.

    An escape stands in brackets that are themselves escaped, so that no text can imitate one.
    """
    end = ""
    if line.endswith((" ", "\t")):
        # After a backslash, a blank at the end decides whether a shell joins the next line.
        line, end = line[:-1], _bracketed(line[-1])
    if line.isascii() and line.replace("\t", "").isprintable():
        return line + end
    from unicodedata import category

    shown, takes_marks = [], False
    for c in line:
        unseen = c in _BLANK or c in _BRACKETS or not (c.isprintable() or c == "\t")
        # A combining mark on an ASCII letter passes for the composed letter, and on a sign it can pass for dirt.
        unseen |= not takes_marks and category(c) in ("Mn", "Me")
        shown.append(_bracketed(c) if unseen else c)
        takes_marks = not (unseen or c.isascii())
    return "".join(shown) + end
