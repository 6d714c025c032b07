"""Calls that a client sends together take effect in the order that it sent them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Turns:
    """Calls that only read run side by side. One that changes something, or asks a person, runs alone."""

    def __init__(self) -> None:
        # Each call that has not ended, and whether it runs alone.
        self._open: dict[asyncio.Event, bool] = {}

    @asynccontextmanager
    async def turn(self, alone: bool) -> AsyncIterator[None]:
        earlier = [ended for ended, is_alone in self._open.items() if alone or is_alone]
        self._open[own := asyncio.Event()] = alone
        try:
            for ended in earlier:
                await ended.wait()
            yield
        finally:
            del self._open[own]
            own.set()
