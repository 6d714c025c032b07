"""Which key an endpoint gets. No other program or jail sees it afterwards."""

import contextlib
import os
from urllib.parse import SplitResult, urlsplit

from jailbind.agent.dialects import VENDORS, Vendor
from jailbind.errors import JailbindError

KEY_VARIABLE = "JAILBIND_API_KEY"
# Shorter keys are placeholders for local servers, and may well occur in ordinary text.
SHORTEST_SECRET = 16


def parsed(base_url: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        url = urlsplit(base_url)
        if "@" in url.netloc or url.query:
            raise JailbindError(f"the base URL may hold no credentials or query; put the key in {KEY_VARIABLE}")
        is_plain = base_url.isascii() and base_url.isprintable() and " " not in base_url
        if is_plain and url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    raise JailbindError(f"{base_url!r} is not a base URL; write it as http://127.0.0.1:8080/v1")


def vendor_at(base_url: str) -> Vendor | None:
    url = parsed(base_url)
    return VENDORS.get(url.netloc) if url.scheme == "https" else None


def take_key(base_url: str, variable: str | None) -> str:
    """The key for this endpoint, or "". It leaves the environment, so that no profile's `pass_env` can find it."""
    vendor = vendor_at(base_url)
    names = [variable] if variable else [KEY_VARIABLE, vendor.key_variable] if vendor else [KEY_VARIABLE]
    key = next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
    if variable and not key:
        # Not named, in case the key itself was given in place of its variable.
        raise JailbindError("the variable that --api-key-env names is not set")
    if not (key.isascii() and key.isprintable()):
        raise JailbindError("the API key holds characters that an HTTP header cannot carry")
    for name, value in list(os.environ.items()):
        if name in names or (len(key) >= SHORTEST_SECRET and key in value):
            del os.environ[name]
    return key
