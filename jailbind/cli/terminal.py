"""A tool's bytes, made safe for a terminal: text, tabs, newlines and plain colour."""

import codecs
import re

from jailbind.text import printable

# Not blinking or concealed text, and nothing private to one terminal.
_ATTRIBUTE = r"(?:[34]8;5;[0-9]{1,3}|[34]8;2(?:;[0-9]{1,3}){3}|0?[0-479]|2[23479]|[34][0-79]|(?:9|10)[0-7])"
_COLOUR = re.compile(rf"(\x1b\[(?:{_ATTRIBUTE}(?:;{_ATTRIBUTE}){{0,5}})?m)")
_UNFINISHED = re.compile(r"(?:\r|\x1b(?:\[[0-9;]{0,110})?)\Z")
_RESET = "\x1b[0m"
_RESETS = (_RESET, "\x1b[m", "\x1b[00m")
# grep and gcc follow each colour with this, which only tidies the background.
_ERASE = "\x1b[K"
_MOST_COLOURS = 8


class TerminalText:
    """One stream. However it is cut into chunks, the same text is shown."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._held = ""
        self._colours: list[str] = []

    def feed(self, data: bytes, final: bool = False) -> str:
        text = self._held + self._decoder.decode(data, final)
        unfinished = None if final else _UNFINISHED.search(text, max(len(text) - 120, 0))
        cut = unfinished.start() if unfinished else len(text)
        text, self._held = text[:cut], text[cut:]
        if not text:
            return ""
        # Each chunk ends uncoloured, so that no prompt or message that follows it can be tinted or hidden.
        shown = list(self._colours)
        for index, part in enumerate(_COLOUR.split(text)):
            if index & 1:
                self._colours = [] if part in _RESETS else [*self._colours, part][-_MOST_COLOURS:]
                shown.append(part)
            else:
                lines = part.replace("\r\n", "\n").replace(_ERASE, "").split("\n")
                shown.append("\n".join([printable(line, keep="\t") for line in lines]))
        return "".join(shown) + (_RESET if self._colours else "")
