"""The calls of one response: begun in order, and side by side where none of them changes anything."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from jailbind.jail.handle import Cancel
from jailbind.jail.pool import WardenLink
from jailbind.policy.values import Unreadable
from jailbind.providers.proposals import Proposal
from jailbind.result import Result

if TYPE_CHECKING:
    from jailbind.binder import Binder

# Told of each call as it begins, with None, and again with its result. It may be called from any thread.
Watcher = Callable[[Proposal, Result | None], None]

MOST_AT_ONCE = 8
_TOO_LATE = Unreadable("the batch was cancelled before this call began")


class _Turn(Cancel):
    """`taken` is set once the call has its first receipt, which is before its warden is attached."""

    def __init__(self) -> None:
        super().__init__()
        self.taken = threading.Event()

    def attach(self, warden: WardenLink) -> None:
        super().attach(warden)
        self.taken.set()


class Batch:
    """Each call waits until the one before it is running or refused.

    So call numbers and first receipts are in the model's order, and an unknown intent has halted the run
    before any later call is decided.
    """

    def __init__(self, binder: "Binder", proposals: Sequence[Proposal], watcher: Watcher | None = None) -> None:
        self._binder = binder
        self._calls = [(proposal, _Turn()) for proposal in proposals]
        self._watcher = watcher

    def cancel(self) -> None:
        """End the calls that run. The rest are refused, so each still has its receipt."""
        # From the last, or the end of one call could let the next begin.
        for _, turn in reversed(self._calls):
            turn.cancel()

    def _make(self, proposal: Proposal, turn: _Turn) -> Result:
        try:
            if self._watcher:
                self._watcher(proposal, None)
            args = _TOO_LATE if turn.cancelled else proposal.args
            result = self._binder.dispatch(proposal.intent, args, halting=True, cancel=turn)
            if self._watcher:
                self._watcher(proposal, result)
            return result
        finally:
            turn.taken.set()

    def run(self) -> list[Result]:
        """One result for each proposal, in their order."""
        if len(self._calls) < 2:
            return [self._make(*call) for call in self._calls]
        barriers = [tool.intent for tool in self._binder.tools if tool.mutating or tool.gate != "open"]
        results: list[Result] = []
        running: list[Future[Result]] = []
        with ThreadPoolExecutor(MOST_AT_ONCE, "jailbind-batch") as threads:
            try:
                for proposal, turn in self._calls:
                    if proposal.intent in barriers:
                        results += [future.result() for future in running]
                        running.clear()
                        # On the caller's thread, where an approver can use the terminal and be interrupted.
                        results.append(self._make(proposal, turn))
                    else:
                        running.append(threads.submit(self._make, proposal, turn))
                        turn.taken.wait()
                return results + [future.result() for future in running]
            except BaseException:
                self.cancel()
                raise

    async def arun(self) -> list[Result]:
        from jailbind.awaiting import in_thread

        return await in_thread(self.run, self.cancel)
