"""A call as a model proposed it. Nothing here repairs, completes or renames anything."""

from typing import Any, NamedTuple

from jailbind.policy.values import Unreadable
from jailbind.strict_json import load_json

CUT_OFF = Unreadable("the response was truncated, so the arguments may be incomplete")

# The stop reasons and statuses, of every provider, that mean the model did not end its output itself.
_EARLY_STOPS = (
    "length",
    "model_length",
    "max_tokens",
    "model_context_window_exceeded",
    "content_filter",
    "refusal",
    "error",
    "incomplete",
    "in_progress",
    "failed",
    "cancelled",
)


class Proposal(NamedTuple):
    # The provider's name for the call. It addresses the reply and decides nothing.
    id: Any
    intent: object
    args: object


def stopped_early(reason: object) -> bool:
    return reason in _EARLY_STOPS


def decoded(arguments: object) -> object:
    """Arguments for `dispatch`, from JSON text or from what an SDK has decoded already."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return load_json(arguments) if arguments.strip() else None
    except ValueError as error:
        return Unreadable(f"the arguments are truncated or are not valid JSON: {error}")
