"""The destinations that a call asked its proxy for, as the receipt lists them."""

import threading
from typing import Any

_MOST_PER_VERDICT = 256


class Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Apart, so that a flood of refusals cannot push out a host that received data.
        self._by_verdict: dict[bool, dict[str, dict[str, Any]]] = {True: {}, False: {}}

    def allowed(self, address: str, sent: int, received: int) -> None:
        with self._lock:
            entry = self._count(address, allowed=True)
            entry["sent"] = (entry["sent"] or 0) + sent
            entry["received"] = (entry["received"] or 0) + received

    def refused(self, address: str) -> None:
        with self._lock:
            self._count(address, allowed=False)

    def _count(self, address: str, allowed: bool) -> dict[str, Any]:
        entries = self._by_verdict[allowed]
        if address not in entries and len(entries) >= _MOST_PER_VERDICT:
            address = "(others)"
        entry = entries.setdefault(
            address, {"address": address, "allowed": allowed, "count": 0, "sent": None, "received": None}
        )
        entry["count"] += 1
        return entry

    def entries(self) -> list[dict[str, Any]]:
        """Sorted, because the order in which threads finish would make like receipts differ."""
        with self._lock:
            return [entries[address] for entries in self._by_verdict.values() for address in sorted(entries)]
