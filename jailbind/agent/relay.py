"""For frameworks that keep a tool table of their own, and so would swallow or retry an unknown name."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jailbind.errors import JailbindError
from jailbind.providers.batch import Batch
from jailbind.providers.proposals import CUT_OFF, Proposal, decoded, stopped_early
from jailbind.result import Result

if TYPE_CHECKING:
    from jailbind.binder import Binder

# An id, a name, and arguments as JSON text or decoded.
Calls = Iterable[tuple[Any, object, object]]


class RunHalted(JailbindError):
    """The model proposed an unknown intent. The refusal is in the receipts."""


class Relay:
    """Makes a response's calls from the framework's model hook, and keeps the replies for its tools to hand back.

    Use one for each conversation. `others` names the tools that are the framework's to run.
    """

    def __init__(self, binder: "Binder", others: Iterable[str] = ()) -> None:
        if isinstance(others, str):
            raise JailbindError("others takes a list of names, as in others=['final_result']")
        self._binder = binder
        self._others = tuple(others)
        self._replies: dict[Any, deque[str]] = {}

    def take(self, calls: Calls, stop_reason: object = None) -> None:
        """Raises RunHalted, which ends the framework's run, once an unknown intent has been recorded."""
        proposals = self._proposals(calls, stop_reason)
        self._keep(proposals, Batch(self._binder, proposals).run())

    async def atake(self, calls: Calls, stop_reason: object = None) -> None:
        proposals = self._proposals(calls, stop_reason)
        self._keep(proposals, await Batch(self._binder, proposals).arun())

    def reply(self, call_id: object) -> str:
        """What the model is shown of that call."""
        if not (waiting := self._replies.get(call_id)):
            raise JailbindError(f"call {call_id!r} has not been made; pass each response's calls to Relay.take first")
        return waiting.popleft()

    def _proposals(self, calls: Calls, stop_reason: object) -> list[Proposal]:
        # All of them, not just the last: frameworks reorder calls, and complete a cut-off one while streaming.
        cut_off = stopped_early(stop_reason)
        return [
            Proposal(call_id, name, CUT_OFF if cut_off else decoded(args))
            for call_id, name, args in calls
            if name not in self._others
        ]

    def _keep(self, proposals: Sequence[Proposal], results: Sequence[Result]) -> None:
        self._replies = {}
        for proposal, result in zip(proposals, results, strict=True):
            self._replies.setdefault(proposal.id, deque()).append(result.for_model())
        if self._binder.halted:
            raise RunHalted("the model proposed an unknown intent, which ends the run; see the receipts")
