"""The destinations that a call asked for, directly or through its proxy, as the receipt lists them."""

from __future__ import annotations

from typing import Any

_MOST_PER_VERDICT = 256


class Ledger:
    def __init__(self) -> None:
        # Apart, so that a flood of refusals cannot push out a host that received data.
        self._by_verdict: dict[bool, dict[str, dict[str, Any]]] = {True: {}, False: {}}

    def add(
        self, address: str, allowed: bool, count: int = 1, sent: int | None = None, received: int | None = None
    ) -> None:
        """The bytes are None where the connection did not pass through the proxy."""
        entries = self._by_verdict[allowed]
        if address not in entries and len(entries) >= _MOST_PER_VERDICT:
            address = "(others)"
        entry = entries.setdefault(
            address, {"address": address, "allowed": allowed, "count": 0, "sent": None, "received": None}
        )
        entry["count"] += count
        for key, size in (("sent", sent), ("received", received)):
            if size is not None:
                entry[key] = (entry[key] or 0) + size

    def entries(self) -> list[dict[str, Any]]:
        """Sorted, because the order in which connections end would make like receipts differ."""
        return [dict(entries[address]) for entries in self._by_verdict.values() for address in sorted(entries)]
