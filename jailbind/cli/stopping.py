"""Ctrl-C, SIGTERM and SIGHUP as an exception, so that a call's tree ends and its last receipt is written."""

import _signal  # type: ignore[import-not-found]
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_GRACE_SECONDS = 0.1


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    # Under nohup a signal is ignored on purpose. Only the main thread may set a handler.
    wanted = [number for number in numbers if _signal.getsignal(number) not in (_signal.SIG_IGN, None)]
    try:
        before = {number: _signal.signal(number, handler) for number in wanted}
    except ValueError:
        before = {}
    try:
        yield
    finally:
        for number, old in before.items():
            _signal.signal(number, old)


def _stop(number: int, _: object) -> None:
    raise Stopped(number)


@contextmanager
def like_ctrl_c() -> Iterator[None]:
    """SIGINT keeps Python's own handler, which asyncio looks for."""
    with _handling((_signal.SIGTERM, _signal.SIGHUP), _stop):
        yield


@contextmanager
def at_safe_points() -> Iterator[Callable[[], None]]:
    """Around one call. A signal is raised by the function that this yields, or after a short wait.

    Raised at once, it could drop half of a message from the warden, or fall between a receipt and its run.
    It is raised only once, so that an impatient second Ctrl-C does not cost the `finished` receipt.
    """
    caught: list[int] = []
    raised = False

    def check(*_: object) -> None:
        nonlocal raised
        if caught and not raised:
            raised = True
            raise Stopped(caught[0])

    def note(number: int, _: object) -> None:
        if not caught:
            caught.append(number)
            _signal.signal(_signal.SIGALRM, check)
            _signal.setitimer(_signal.ITIMER_REAL, _GRACE_SECONDS)

    with _handling((_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP), note):
        try:
            yield check
        finally:
            if caught:
                _signal.setitimer(_signal.ITIMER_REAL, 0)
    check()
