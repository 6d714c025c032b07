"""Replacing secrets in bytes that arrive in pieces. No I/O."""

import binascii
import html
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

# A shorter text would be found where it is no secret.
SHORTEST = 8
_SHORTEST_LINE = 32
# The end of a line, also as JSON writes it, and what may be the start of one.
_BREAK = re.compile(rb"\r?\n|(?:\\r)?\\n")
_PART_OF_A_BREAK = re.compile(rb"(?:\r|\\r\\|\\r|\\)\Z")


def _escaped(secret: bytes) -> Iterator[str]:
    text = secret.decode(errors="replace")
    in_json = json.dumps(text)[1:-1]
    yield from (in_json, in_json.replace("/", "\\/"), html.escape(text))
    # Go, .NET and Gson each write some of these as codes.
    for coded in ("<>&", "<>&'+", "<>&'="):
        for form in ("\\u%04x", "\\u%04X"):
            yield in_json.translate({ord(character): form % ord(character) for character in coded})
    for in_url in (quote(secret), quote(secret, safe=""), quote_plus(secret)):
        yield from (in_url, re.sub("%..", lambda found: found[0].lower(), in_url))


def spellings(secret: bytes) -> set[bytes]:
    """The secret, and what it becomes in a URL, JSON, HTML, hexadecimal, one case, and anywhere in base64."""
    found = {*map(str.encode, _escaped(secret)), secret.lower(), secret.upper()}
    found |= {secret.hex().encode(), secret.hex().upper().encode()}
    for offset, mixed in enumerate((0, 2, 3)):
        # The characters at either end also hold bits of the neighbouring bytes.
        encoded = binascii.b2a_base64(bytes(offset) + secret)[mixed : (offset + len(secret)) * 4 // 3]
        found |= {encoded, encoded.replace(b"+", b"-").replace(b"/", b"_"), quote_plus(encoded).encode()}
        found.add(encoded.replace(b"/", b"\\/"))
    return {secret} | {spelling for spelling in found if len(spelling) >= SHORTEST}


class Mask:
    """One stream's. It holds back only an ending that could be the start of a secret, so live output stays live."""

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self._replacements = replacements
        self._secrets = sorted(replacements, key=len, reverse=True)
        self._held = b""

    def _present(self, data: bytes) -> list[bytes]:
        """Searching for each is many times faster than one pattern, and nearly all data holds none."""
        return [secret for secret in self._secrets if secret in data]

    def _pattern(self, secret: bytes) -> bytes:
        return re.escape(secret)

    def _unsure(self, data: bytes) -> int:
        return max((begun(data, secret) for secret in self._secrets), default=0)

    def _replace(self, data: bytes, limit: int) -> tuple[bytes, bytes]:
        """The data with each secret replaced that starts before the limit, and what remains after both."""
        pieces: list[bytes] = []
        done = 0
        if present := self._present(data):
            for found in re.finditer(b"|".join(b"(%s)" % self._pattern(secret) for secret in present), data):
                if found.start() < limit:
                    pieces += data[done : found.start()], self._replacements[present[(found.lastindex or 1) - 1]]
                    done = found.end()
        end = max(done, limit)
        return b"".join([*pieces, data[done:end]]), data[end:]

    def whole(self, data: bytes) -> bytes:
        return self._replace(data, len(data))[0]

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        safe, self._held = self._replace(data, len(data) - self._unsure(data))
        return safe

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self.whole(held)


class MaskAcrossLines(Mask):
    """Also finds a secret that goes on in the next line, as it does in base64 of a fixed width."""

    def _present(self, data: bytes) -> list[bytes]:
        # Of two short pieces side by side, the end of a line can lie in only one.
        sizes = ((secret, min(len(secret) // 2, _SHORTEST_LINE // 2)) for secret in self._secrets)
        return [secret for secret, size in sizes if secret[:size] in data or secret[size : 2 * size] in data]

    def _pattern(self, secret: bytes) -> bytes:
        return (b"(?:%s)?" % _BREAK.pattern).join(re.escape(bytes([byte])) for byte in secret)

    def _unsure(self, data: bytes) -> int:
        unsure, tail = super()._unsure(data), data[-5 * len(self._secrets[0]) :]
        whole = _PART_OF_A_BREAK.sub(b"", tail)
        joined = _BREAK.sub(b"", whole)
        for secret in self._secrets:
            start = secret[: begun(joined, secret)]
            if start and (found := re.search(b"%s(?:%s)?\\Z" % (self._pattern(start), _BREAK.pattern), whole)):
                unsure = max(unsure, len(tail) - found.start())
        return unsure


def begun(data: bytes, secret: bytes) -> int:
    """The length of the longest ending of `data` that is the start of the secret, and not all of it."""
    at = max(len(data) - len(secret) + 1, 0)
    while (at := data.find(secret[:1], at)) >= 0:
        if secret.startswith(data[at:]):
            return len(data) - at
        at += 1
    return 0
