"""From a request's target to the addresses that the proxy may connect to."""

import errno
import os
import socket
import threading
from collections.abc import Callable, Sequence
from ipaddress import IPv4Address, ip_address

from jailbind.proxy.rules import Address, Rules, Target, known_addresses, plain
from jailbind.proxy.wire import Stopped

Owns = Callable[[bytes, int], bool]
Resolver = Callable[[str], Sequence[Address]]

_MOST_ADDRESSES = 16
# For the whole process, because a look-up cannot be interrupted, and so can outlast its call.
_LOOK_UPS = threading.BoundedSemaphore(256)


class Refused(Exception):
    """The profile does not allow this destination. The tool may read the message."""


def system_resolver(name: str) -> list[Address]:
    # As bytes, so that no IDNA mapping comes between the name that was matched and the one that is looked up.
    return [ip_address(found[4][0]) for found in socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)]


class Router:
    def __init__(self, rules: Rules, owns: Owns, proxy_port: int, resolve: Resolver, seconds: float) -> None:
        self._rules = rules
        self._owns = owns
        self._itself = {Target(IPv4Address(host), proxy_port) for host in ("127.0.0.1", "0.0.0.0")}
        self._resolve = resolve
        self._seconds = seconds
        self._changed = threading.Condition()
        self._stopped = False

    def route(self, target: Target) -> list[Address]:
        """Raises Refused, or OSError if a listed name could not be resolved."""
        known = known_addresses(target.host)
        usable = [address for address in self._others(known, target.port) if self._is_own(address, target.port)]
        if usable:
            return usable
        # Before any look-up, which would itself carry the tool's text off this host.
        if not self._rules.lists(target):
            raise Refused(f"{target} is not in the profile's hosts")
        found = self._others(known or self._look_up(str(target.host)), target.port)
        if not (usable := [address for address in found if self._rules.admits(target, address)]):
            raise Refused(f"{target} leads to no public address, and to none that is in the profile's hosts")
        return usable[:_MOST_ADDRESSES]

    def _is_own(self, address: Address, port: int) -> bool:
        try:
            return self._owns(address.packed, port)
        except OSError:
            return False  # Passed on, it would be recorded as the failure of an allowed host.

    def _others(self, addresses: Sequence[Address], port: int) -> list[Address]:
        """Without the proxy's own, through which one connection could take up all the others."""
        return [address for address in dict.fromkeys(map(plain, addresses)) if (address, port) not in self._itself]

    def _look_up(self, name: str) -> Sequence[Address]:
        """On a thread of its own, which holds nothing of the call's, so that the call can end without it."""
        answers: list[Sequence[Address]] = []

        def ask() -> None:
            try:
                answer = self._resolve(name)
            except (OSError, ValueError):
                answer = ()
            finally:
                _LOOK_UPS.release()
            with self._changed:
                answers.append(answer)
                self._changed.notify_all()

        if not _LOOK_UPS.acquire(blocking=False):
            raise OSError(errno.EAGAIN, "too many look-ups are under way")
        thread = threading.Thread(target=ask, name="proxy look-up", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            _LOOK_UPS.release()
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None
        with self._changed:
            if not self._changed.wait_for(lambda: answers or self._stopped, self._seconds):
                raise OSError(errno.ETIMEDOUT, "the name's look-up timed out")
        if not answers:
            raise Stopped
        thread.join()
        if not answers[0]:
            raise OSError(errno.ENOENT, "the name does not resolve")
        return answers[0]

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
