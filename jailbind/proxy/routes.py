"""From a request's target to the addresses that the proxy may connect to."""

import asyncio
import errno
import socket
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, ip_address

from jailbind.proxy.rules import Address, Rules, Target, known_addresses, plain

RealPort = Callable[[Address, int], int]
Resolver = Callable[[str], Awaitable[Sequence[Address]]]

_MOST_ADDRESSES = 16
_LOOK_UPS = ThreadPoolExecutor(32)
# Behind another proxy, this host's resolver often knows no outside name, and may take long to say so.
_HOPELESS_SECONDS = 2


class Refused(Exception):
    """The policy does not allow this request. The tool may read the message."""


async def system_resolver(name: str) -> list[Address]:
    # As bytes, so that no IDNA mapping comes between the name that was matched and the one that is looked up.
    look_up = _LOOK_UPS.submit(socket.getaddrinfo, name.encode(), None, type=socket.SOCK_STREAM)
    return [ip_address(found[4][0]) for found in await asyncio.wrap_future(look_up)]


class Router:
    def __init__(self, rules: Rules, real_port: RealPort, proxy_port: int, resolve: Resolver, seconds: float) -> None:
        self._rules = rules
        self._real_port = real_port
        self._itself = {Target(IPv4Address(host), proxy_port) for host in ("127.0.0.1", "0.0.0.0")}
        self._resolve = resolve
        self._seconds = seconds
        self._unknown_here: set[str] = set()

    async def route(self, target: Target, relayed: bool = False) -> tuple[list[Address], int]:
        """The addresses and the port. Raises Refused, or OSError if a listed name could not be resolved.

        For a `relayed` request such a name has no addresses instead, and is left to the upstream proxy.
        """
        found: Sequence[Address] = known_addresses(target.host)
        for address in self._others(found, target.port):
            if port := self._real_port(address, target.port):
                return [address], port
        # Before any look-up, which would itself carry the tool's text off this host.
        if not self._rules.lists(target):
            raise Refused(f"{target} is not in the profile's hosts")
        if not (found := found or await self._addresses_of(str(target.host), relayed)):
            return [], target.port
        if not (usable := [one for one in self._others(found, target.port) if self._rules.admits(target, one)]):
            raise Refused(f"{target} leads to no public address, and to none that is in the profile's hosts")
        return usable[:_MOST_ADDRESSES], target.port

    def _others(self, addresses: Sequence[Address], port: int) -> list[Address]:
        """Without the proxy's own, through which one connection could take up all the others."""
        return [address for address in dict.fromkeys(map(plain, addresses)) if (address, port) not in self._itself]

    async def _addresses_of(self, name: str, relayed: bool) -> Sequence[Address]:
        if not relayed:
            return await self.look_up(name, self._seconds)
        if name not in self._unknown_here:
            try:
                return await self.look_up(name, _HOPELESS_SECONDS)
            except OSError:
                self._unknown_here.add(name)
        return ()

    async def look_up(self, name: str, seconds: float) -> Sequence[Address]:
        try:
            found = await asyncio.wait_for(self._resolve(name), seconds)
        except TimeoutError:
            raise OSError(errno.ETIMEDOUT, "the name's look-up timed out") from None
        except (OSError, ValueError):
            found = ()
        if not found:
            raise OSError(errno.ENOENT, "the name does not resolve")
        return found
