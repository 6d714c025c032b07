"""Awaiting a blocking call without blocking the loop."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# Not the loop's own executor: a few long calls would fill that, and stall the application's other work.
_MOST_AT_ONCE = 256
_executors: dict[int, ThreadPoolExecutor] = {}


async def in_thread(work: Callable[[], T], interrupt: Callable[[], None]) -> T:
    """If the task is cancelled, `interrupt` is called and `work` is awaited before the error goes on."""
    if (pid := os.getpid()) not in _executors:
        _executors[pid] = ThreadPoolExecutor(_MOST_AT_ONCE, "jailbind")
    future = asyncio.get_running_loop().run_in_executor(_executors[pid], work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        interrupt()
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise
