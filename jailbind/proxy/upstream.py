"""The operator's own proxy, and which hosts are reached without it. No I/O."""

import base64
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from jailbind.proxy.rules import Target, parse_target


class Upstream(NamedTuple):
    address: Target
    # The header that logs in, if the URL has a user.
    fields: list[tuple[bytes, bytes]]


def parse_upstream(url: str) -> Upstream:
    """Raises ValueError with the remedy, and without the URL, which may hold a password."""
    scheme, _, rest = url.strip().rpartition("://")
    if scheme.lower() not in ("", "http"):
        raise ValueError("is not an http:// proxy, which is the only kind that jailbind can go through")
    login, _, authority = rest.rstrip("/").rpartition("@")
    header = b"Basic " + base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))
    return Upstream(parse_target(authority, default_port=80), [(b"Proxy-Authorization", header)] if login else [])


def _exempts(entry: str, target: Target) -> bool:
    if isinstance(target.host, str):
        suffix = entry.removesuffix(f":{target.port}").lstrip("*").strip(".")
        return f".{target.host}".endswith(f".{suffix}")
    try:
        return entry == str(target) or target.host in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False


def bypasses(no_proxy: str, target: Target) -> bool:
    """As curl reads the variable: names with all beneath them, addresses, ranges, or `*`. A port narrows an entry."""
    return any(entry == "*" or _exempts(entry, target) for entry in no_proxy.lower().replace(",", " ").split())
