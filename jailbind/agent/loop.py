"""A whole agent loop, within budgets of steps and time."""

import threading
import time
from typing import TYPE_CHECKING, Literal, NamedTuple

from jailbind.agent.endpoint import ContextFull
from jailbind.errors import JailbindError
from jailbind.providers.batch import Batch, Watcher

if TYPE_CHECKING:
    from jailbind.agent.conversation import Conversation
    from jailbind.binder import Binder

Reason = Literal[
    "answered", "unknown_intent", "step_budget", "time_budget", "context_full", "host_failed", "model_failed"
]


class Ending(NamedTuple):
    reason: Reason
    steps: int
    # The model's last words if it answered; else what went wrong, where the reason does not say it all.
    text: str = ""


def run_loop(binder: "Binder", conversation: "Conversation", steps: int, seconds: float, watcher: Watcher) -> Ending:
    """A step is one reply from the model, with the calls in it."""
    deadline = time.monotonic() + seconds
    for step in range(1, steps + 1):
        try:
            reply = conversation.ask(deadline)
        except TimeoutError as error:
            return Ending("time_budget", step - 1, str(error))
        except ContextFull as error:
            return Ending("context_full", step - 1, str(error))
        except JailbindError as error:
            return Ending("model_failed", step - 1, str(error))
        if not reply.proposals:
            return Ending("answered", step, reply.text)
        batch = Batch(binder, reply.proposals, watcher)
        timer = threading.Timer(deadline - time.monotonic(), batch.cancel)
        timer.start()
        try:
            results = batch.run()
        finally:
            timer.cancel()
        if binder.halted:
            return Ending("unknown_intent", step)
        for result in results:
            # No other proposal can mend these.
            if result.error in ("jail_unavailable", "receipt_unwritable"):
                return Ending("host_failed", step, f"{result.error}: {result.detail}")
        if time.monotonic() >= deadline:
            return Ending("time_budget", step)
        conversation.tell(results)
    return Ending("step_budget", steps)
