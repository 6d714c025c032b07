"""Replacing secrets in bytes that arrive in pieces. No I/O."""

import binascii
import json
import re
from collections.abc import Mapping
from urllib.parse import quote, quote_plus

# A shorter text would be found where it is no secret.
SHORTEST = 8


def spellings(secret: bytes) -> set[bytes]:
    """The secret, and what it becomes in a URL, in JSON and anywhere in base64."""
    in_json = json.dumps(secret.decode(errors="replace"))[1:-1].encode()
    found = {in_json, in_json.replace(b"/", b"\\/"), quote(secret).encode(), quote_plus(secret).encode()}
    for offset, mixed in enumerate((0, 2, 3)):
        # The characters at either end also hold bits of the neighbouring bytes.
        encoded = binascii.b2a_base64(bytes(offset) + secret)[mixed : (offset + len(secret)) * 4 // 3]
        found |= {encoded, encoded.replace(b"+", b"-").replace(b"/", b"_")}
    return {secret} | {spelling for spelling in found if len(spelling) >= SHORTEST}


class Mask:
    """One stream's. It holds back only an ending that could be the start of a secret, so live output stays live."""

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self._replacements = replacements
        self._secrets = sorted(replacements, key=len, reverse=True)
        self._held = b""

    def _replace(self, data: bytes, limit: int) -> tuple[bytes, bytes]:
        """The data with each secret replaced that starts before the limit, and what remains after both."""
        pieces: list[bytes] = []
        done = 0
        # Searching for each is many times faster than one pattern, and nearly all data holds none.
        if present := [secret for secret in self._secrets if secret in data]:
            for found in re.finditer(b"|".join(map(re.escape, present)), data):
                if found.start() < limit:
                    pieces += data[done : found.start()], self._replacements[found[0]]
                    done = found.end()
        end = max(done, limit)
        return b"".join([*pieces, data[done:end]]), data[end:]

    def whole(self, data: bytes) -> bytes:
        return self._replace(data, len(data))[0]

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        unsure = max((begun(data, secret) for secret in self._secrets), default=0)
        safe, self._held = self._replace(data, len(data) - unsure)
        return safe

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self.whole(held)


def begun(data: bytes, secret: bytes) -> int:
    """The length of the longest ending of `data` that is the start of the secret, and not all of it."""
    at = max(len(data) - len(secret) + 1, 0)
    while (at := data.find(secret[:1], at)) >= 0:
        if secret.startswith(data[at:]):
            return len(data) - at
        at += 1
    return 0
