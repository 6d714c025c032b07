"""What Landlock will make of an access, worked out from the rules in force. The kernel does not say. No I/O."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.warden.sandbox import Sandbox


class Ruleset:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._rules: dict[bytes, int] = {}

    def denies(self, path: bytes, rights: int) -> bool:
        """`path` is resolved. Rights add up from a file to the root."""
        plan = self._sandbox.plan
        if not self._rules:
            # Not before now: most calls never ask, and the call's own grants are added after this is made.
            for root, granted, _ in (*plan.rules, *self._sandbox.granted):
                key = root.rstrip(b"/")
                self._rules[key] = self._rules.get(key, 0) | granted
        lacking = rights & plan.landlock[0]
        while lacking := lacking & ~self._rules.get(path, 0):
            if not path:
                return True
            path = path.rpartition(b"/")[0]
        return False
