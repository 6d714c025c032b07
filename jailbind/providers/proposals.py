"""A call as a model proposed it. Nothing here repairs, completes or renames anything."""

from typing import Any, NamedTuple

from jailbind.policy.values import Unreadable
from jailbind.strict_json import load_json

CUT_OFF = Unreadable("the response was truncated, so the arguments may be incomplete")

FREE_TEXT = Unreadable("the arguments must be a JSON object, not free text")

# The stop reasons and statuses, of every provider, that mean the model ended its output itself. Any other may not.
ANSWERED = ("stop", "STOP", "end_turn", "stop_sequence", "completed", "eos", "eos_token")
_CALLED = ("tool_calls", "tool_call", "function_call", "tool_use")


class Proposal(NamedTuple):
    # The provider's name for the call. It addresses the reply and decides nothing.
    id: Any
    intent: object
    args: object


def stopped_early(reason: object) -> bool:
    """None is for a caller that has no reason to give."""
    return reason is not None and reason not in ANSWERED + _CALLED


def decoded(arguments: object) -> object:
    """Arguments for `dispatch`, from JSON text or from what an SDK has decoded already."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return load_json(arguments) if arguments.strip() else None
    except ValueError as error:
        return Unreadable(f"the arguments are truncated or are not valid JSON: {error}")
