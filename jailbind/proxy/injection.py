"""Putting a credential's value in place of its placeholder, where its limits allow. No I/O."""

import base64
import binascii
import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import unquote

from jailbind.proxy.masking import spellings
from jailbind.proxy.order import Secret
from jailbind.proxy.routes import Refused
from jailbind.proxy.rules import Rules, Target

Fields = list[tuple[bytes, bytes]]

# Not every header: a server may store or publish a User-Agent, or take a Content-Type for part of an upload.
_CARRIES_A_TOKEN = re.compile(rb"authorization|.*(api-?key|token)").fullmatch
# With these, many servers act on another method or path than the request line's.
_OVERRIDES = re.compile(rb"x-(http-)?method(-override)?|x-(original|rewrite)-ur[il]").fullmatch
_METHOD_IN_QUERY = re.compile(r"(?i)[?&;][_. +]method=").search
# What some server or other takes for a step up, or cannot be told from one without decoding again.
_DEVIOUS = re.compile(r"(^|[/\\])\.\.[\s.]*([/\\;?#]|$)|%([0-9A-Fa-f]{2}|[uU][0-9A-Fa-f]{4})|[\x00-\x1f\ufffd]").search


def lies_under(path: str, prefix: str) -> bool:
    """By whole segments, and however the server decodes the path."""
    path = path.partition("?")[0]
    # Some servers take an overlong or a full-width dot for a dot.
    decoded = unicodedata.normalize("NFKC", unquote(path))
    return (path + "/").startswith(prefix.rstrip("/") + "/") and not _DEVIOUS(decoded)


def _check_limits(secret: Secret, method: str, path: str, fields: Fields) -> None:
    if secret.methods and method not in secret.methods:
        raise Refused(f"the credential {secret.name} is only for {', '.join(secret.methods)}")
    if secret.paths and not any(lies_under(path, prefix) for prefix in secret.paths):
        raise Refused(f"the credential {secret.name} is only for paths under {', '.join(secret.paths)}")
    overridden = any(_OVERRIDES(name.lower().replace(b"_", b"-")) for name, _ in fields)
    if (secret.methods or secret.paths) and (overridden or _METHOD_IN_QUERY(unquote(path))):
        raise Refused(f"the credential {secret.name} is not for a request that overrides its method or path")


def _swapped(secret: Secret, name: bytes, value: bytes) -> bytes:
    if not (name.decode() in secret.headers if secret.headers else _CARRIES_A_TOKEN(name)):
        return value
    scheme, _, encoded = value.partition(b" ")
    if scheme.lower() != b"basic":
        return value.replace(secret.placeholder, secret.value)
    try:
        login = base64.b64decode(encoded.strip(), validate=True)
    except binascii.Error:
        return value.replace(secret.placeholder, secret.value)  # The value is a login that is already encoded.
    if secret.placeholder not in login:
        return value
    return b"%s %s" % (scheme, base64.b64encode(login.replace(secret.placeholder, secret.value)))


class Injection:
    """The credentials of one host, for one request."""

    def __init__(self, secrets: Sequence[Secret]) -> None:
        self._secrets = secrets
        self.used = False
        # Also when this request bears no credential, since a server can show what an earlier one sent.
        self.echoes = {spelt: secret.placeholder for secret in secrets for spelt in spellings(secret.value)}

    def into(self, method: str, path: str, fields: Fields) -> Fields:
        """Raises Refused if the request bears a placeholder, and is outside that credential's limits."""
        for secret in self._secrets:
            swapped = [(name, _swapped(secret, name.lower(), value)) for name, value in fields]
            if swapped != fields:
                _check_limits(secret, method, path, fields)
                self.echoes |= {new: old for (_, old), (_, new) in zip(fields, swapped, strict=True) if new != old}
                self.used, fields = True, swapped
        return fields


class Credentials:
    def __init__(self, secrets: Sequence[Secret]) -> None:
        self._secrets = [(Rules(secret.hosts), secret) for secret in secrets]

    def of(self, target: Target) -> Injection | None:
        secrets = [secret for hosts, secret in self._secrets if hosts.lists(target)]
        return Injection(secrets) if secrets else None
