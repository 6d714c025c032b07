"""Text from a model or a tool, made safe to show to a person."""


def printable(text: str, keep: str = "") -> str:
    """Escape controls, bidirectional marks and other invisible characters, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)
