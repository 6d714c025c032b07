"""What Landlock will make of an access, worked out from the rules in force. The kernel does not say. No I/O."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jailbind.warden.sandbox import Sandbox


class Ruleset:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    # Not before it is needed: most calls never ask, and the call's own grants are added after this is made.
    @functools.cached_property
    def _rules(self) -> dict[bytes, int]:
        rules: dict[bytes, int] = {}
        for root, granted, _ in (*self._sandbox.plan.rules, *self._sandbox.granted):
            key = root.rstrip(b"/")
            rules[key] = rules.get(key, 0) | granted
        return rules

    @functools.cached_property
    def ancestors(self) -> set[bytes]:
        """The folders on the way to a grant. The root is b""."""
        found: set[bytes] = set()
        for path in self._rules:
            while path and (path := path.rpartition(b"/")[0]) not in found:
                found.add(path)
        return found

    def denies(self, path: bytes, rights: int) -> bool:
        """`path` is resolved. Rights add up from a file to the root."""
        lacking = rights & self._sandbox.plan.landlock[0]
        while lacking := lacking & ~self._rules.get(path, 0):
            if not path:
                return True
            path = path.rpartition(b"/")[0]
        return False
