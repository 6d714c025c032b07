"""What the agent's process tells the proxies' parent, and each proxy."""

import marshal
from typing import NamedTuple

LONGEST_MESSAGE = 1 << 17
# Each asks the parent for a proxy, and comes with its link. The authorities to verify servers by follow in a second
# descriptor when they have changed. No secret goes this way, since every later proxy inherits the parent's memory.
TUNNELS, OPENS_TLS = b"tunnels", b"opens TLS"


class Secret(NamedTuple):
    """A credential with its value. Empty `methods` or `paths` set no limit."""

    name: str
    placeholder: bytes
    value: bytes
    hosts: tuple[str, ...]
    methods: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()


class Order(NamedTuple):
    """Goes straight to one call's proxy, with its listener."""

    hosts: tuple[str, ...]
    login: bytes
    secrets: tuple[Secret, ...] = ()
    # The operator's own proxies, for tunnels and for plain HTTP, and the hosts that are reached without them.
    https_proxy: str = ""
    http_proxy: str = ""
    no_proxy: str = ""

    def encode(self) -> bytes:
        return marshal.dumps((self.hosts, self.login, tuple(map(tuple, self.secrets)), *self[3:]))

    @classmethod
    def decode(cls, data: bytes) -> "Order":
        hosts, login, secrets, *upstream = marshal.loads(data)
        return cls(hosts, login, tuple(Secret(*secret) for secret in secrets), *upstream)
