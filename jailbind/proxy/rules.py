"""Where the egress proxy may connect: the entries of `hosts`, matching, and which addresses are public. No I/O."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_network
from typing import NamedTuple

Address = IPv4Address | IPv6Address

NEEDS_H11 = "needs the h11 package; run `pip install h11`"
NEEDS_CRYPTOGRAPHY = "needs the cryptography package; run `pip install cryptography`"

_AUTHORITY = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[^:\[\]]*)(?::([0-9]{1,5}))?").fullmatch
_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*").fullmatch
# A resolver reads 2130706433, 0177.0.0.1 and 0x7f.1 as addresses.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*").fullmatch
_LONGEST_NAME = 253
_LOOPBACK = IPv4Address("127.0.0.1"), IPv6Address("::1")

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Spelt out, because `is_global` differs between patch releases of Python, and passes multicast and NAT64.
_NOT_PUBLIC = tuple(
    ip_network(network)
    for network in (
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",  # Carrier-grade NAT and overlay networks.
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's host agent, which answers only from inside.
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",  # Multicast, reserved and broadcast.
        "2001::/23",  # Holds Teredo, which wraps any IPv4 address.
        "2001:db8::/32",
        "2002::/16",  # So does 6to4.
        "3fff::/20",
    )
)


class Target(NamedTuple):
    """A name in lower case without its final dot, or an address; and a port."""

    host: str | Address
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if isinstance(self.host, IPv6Address) else f"{self.host}:{self.port}"


def plain(address: Address) -> Address:
    """An IPv4 address in its own form, also when it came wrapped in IPv6."""
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def is_public(address: Address) -> bool:
    address = plain(address)
    if address in _NAT64:
        # On an IPv6-only network, every IPv4 server resolves to one of these.
        address = IPv4Address(address.packed[12:])
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return not any(address in network for network in _NOT_PUBLIC)


def _host(text: str) -> str | Address:
    if text.startswith("["):
        try:
            return plain(IPv6Address(text[1:-1]))
        except ValueError:
            raise ValueError("has no IPv6 address in its brackets; write it like [2001:db8::1]:443") from None
    text = text.removesuffix(".")
    if len(text) > _LONGEST_NAME or not _NAME(text):
        raise ValueError("is not a host's name; use letters, digits, - and _ between dots, and xn-- for other scripts")
    try:
        return IPv4Address(text)
    except ValueError:
        return text.lower()


def parse_target(text: str, default_port: int | None = None) -> Target:
    """Raises ValueError with the remedy."""
    if not (parts := _AUTHORITY(text)):
        raise ValueError("is not name:port; write it like example.org:443 or [2001:db8::1]:443")
    host = _host(parts[1])
    port = int(parts[2]) if parts[2] else default_port
    if port is None:
        raise ValueError("has no port; add one, such as :443")
    if not 0 < port < 1 << 16:
        raise ValueError("has no such port; use 1 to 65535")
    return Target(host, port)


def parse_entry(text: str) -> Target:
    """An entry of `hosts`. A wildcard keeps its `*.`. Raises ValueError with the remedy."""
    if "/" in text or "@" in text:
        raise ValueError("is a URL or a range; give only name:port, like example.org:443")
    rest = text.removeprefix("*.")
    if "*" in rest:
        raise ValueError("has a * that is not a whole first label; write it like *.example.org:443")
    host, port = parse_target(rest)
    if isinstance(host, str):
        if _NUMBER(host.rpartition(".")[2]):
            raise ValueError("ends in a number; write an address as four decimal numbers, like 127.0.0.1:8080")
        return Target(host if rest == text else f"*.{host}", port)
    if rest != text:
        raise ValueError("puts a * before an address; list each address")
    if host.is_unspecified or host.is_multicast:
        raise ValueError("is no one host's address; give the server's own, like 127.0.0.1:8080")
    return Target(host, port)


def known_addresses(host: str | Address) -> tuple[Address, ...]:
    """What a host stands for without asking a resolver: nothing, for most names."""
    if not isinstance(host, str):
        return (host,)
    return _LOOPBACK if host.rpartition(".")[2] == "localhost" else ()


class Rules:
    def __init__(self, hosts: Iterable[str]) -> None:
        self._entries = frozenset(map(parse_entry, hosts))

    def lists(self, target: Target) -> bool:
        if target in self._entries:
            return True
        labels = target.host.split(".") if isinstance(target.host, str) else []
        wildcards = (".".join(["*", *labels[start:]]) for start in range(1, len(labels)))
        return any(Target(wildcard, target.port) in self._entries for wildcard in wildcards)

    def overlaps(self, other: "Rules") -> bool:
        return any(map(self.lists, other._entries)) or any(map(other.lists, self._entries))

    def admits(self, target: Target, address: Address) -> bool:
        """Whether the target may be reached at this address, which is what it resolved to."""
        return self.lists(target) and (is_public(address) or Target(plain(address), target.port) in self._entries)
