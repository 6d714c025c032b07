"""Threads that end what the thread of a call cannot: it is blocked then, in a read or in a wait."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from jailbind.jail.handle import Cancel

_POLL_SECONDS = 0.02
# For a tool to print its own account of a service that has gone.
_LAST_WORDS_SECONDS = 1


class Watcher:
    """Calls `look` every so many seconds, until it is stopped."""

    def __init__(self, seconds: float, look: Callable[[], None]) -> None:
        def watch() -> None:
            while not self._stopped.wait(seconds):
                look()

        self._stopped = threading.Event()
        self._thread = threading.Thread(target=watch, name="jailbind-services", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()


@contextlib.contextmanager
def cancelled_after(has_died: Callable[[], bool], cancel: Cancel | None) -> Iterator[Cancel]:
    """Follows `cancel`, and is also cancelled soon after a death. The caller's own may serve other calls too."""
    own, last_alive = Cancel(), time.monotonic()

    def look() -> None:
        nonlocal last_alive
        if not has_died():
            last_alive = time.monotonic()
        if (cancel and cancel.cancelled) or time.monotonic() - last_alive > _LAST_WORDS_SECONDS:
            own.cancel()

    look()
    watcher = Watcher(_POLL_SECONDS, look)
    try:
        yield own
    finally:
        watcher.stop()
