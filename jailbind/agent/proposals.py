"""A call as a model proposed it. Nothing here repairs, completes or renames anything."""

import json
from typing import Any, NamedTuple, NoReturn

from jailbind.policy.values import Unreadable

CUT_OFF = Unreadable("the response was truncated, so the arguments may be incomplete")

_DEEPEST = 64
_TOO_DEEP = "it is nested too deeply"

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


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers differ on which of two values wins, so another reader of the conversation could see another call.
    if len(found := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return found


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def load_json(text: str) -> Any:
    """Raises ValueError for anything but one whole, unambiguous JSON value."""
    try:
        value = json.loads(text, object_pairs_hook=_unique, parse_constant=_no_constant)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    # What only just fits Python's stack here would overflow it where it is shown or written.
    level = [value]
    for _ in range(_DEEPEST):
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not (level := [inner for container in containers for inner in container]):
            return value
    raise ValueError(_TOO_DEEP)


def decoded(arguments: object) -> object:
    """Arguments for `dispatch`, from JSON text or from what an SDK has decoded already."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return load_json(arguments) if arguments.strip() else None
    except ValueError as error:
        return Unreadable(f"the arguments are truncated or are not valid JSON: {error}")
