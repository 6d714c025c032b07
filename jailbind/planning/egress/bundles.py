"""The authorities that one call trusts, in the two formats that programs read."""

import binascii
import functools
import hashlib
import os
import re
import struct
from collections.abc import Sequence

from jailbind.errors import JailUnavailable
from jailbind.planning.egress.settings import BUNDLE, JAVA_STORE

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")
_JKS_MAGIC, _JKS_VERSION, _JKS_TRUSTED = 0xFEEDFEED, 2, 2
# A store ends in a checksum, keyed with the password that every JVM's own store has and the format's fixed salt.
_JKS_KEY = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"

# As a PEM block, and as an entry of a Java key store.
Certificate = tuple[bytes, bytes]


def certificates(text: bytes) -> list[Certificate]:
    """Nothing else is taken, since an operator's bundle may hold a private key too."""
    found = []
    for block in _CERTIFICATE.finditer(text):
        der = binascii.a2b_base64(block[1])
        alias = hashlib.sha256(der).hexdigest().encode()
        entry = struct.pack(">IH64sQH5sI", _JKS_TRUSTED, len(alias), alias, 0, 5, b"X.509", len(der)) + der
        found.append((b"\n".join(map(bytes.strip, block[0].splitlines())) + b"\n", entry))
    return found


@functools.lru_cache(1)
def trusted(files: tuple[tuple[str, int], ...]) -> list[Certificate]:
    found: list[Certificate] = []
    for path, _ in files:
        try:
            with open(path, "rb") as file:
                held = certificates(file.read())
        except binascii.Error:
            held = []
        if not held:
            raise JailUnavailable(f"the CA bundle {path} holds no certificates in PEM form, or a damaged one")
        found += held
    return list(dict.fromkeys(found))


def as_pem(authorities: Sequence[Certificate]) -> bytes:
    return b"".join([block for block, _ in authorities])


def write(folder: str, authorities: Sequence[Certificate]) -> None:
    store = struct.pack(">III", _JKS_MAGIC, _JKS_VERSION, len(authorities))
    store += b"".join([entry for _, entry in authorities])
    for name, content in ((BUNDLE, as_pem(authorities)), (JAVA_STORE, store + hashlib.sha1(_JKS_KEY + store).digest())):
        with open(os.path.join(folder, name), "xb") as file:
            file.write(content)
