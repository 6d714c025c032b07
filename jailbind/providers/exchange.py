"""One response from a model, whatever its format."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jailbind.providers.proposals import CUT_OFF, Proposal, stopped_early
from jailbind.result import Result

Item = dict[str, Any]


class Exchange(NamedTuple):
    proposals: list[Proposal]
    # Turns the calls' results into the items to append to the conversation.
    replies: Callable[[Sequence[Result]], list[Item]]
    # Why the model stopped, in the provider's words.
    stop: object
    text: str = ""
    # The model's own turn, as it goes back into the conversation.
    turn: Sequence[Any] = ()


def field(holder: object, *names: str) -> Any:
    """From a dict or an SDK's object, under the first name that has a value. The names are ours, never the model's."""
    found = (holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None) for name in names)
    return next((value for value in found if value is not None), None)


def items(holder: object, name: str) -> list[Any] | None:
    found = field(holder, name)
    return list(found) if isinstance(found, list | tuple) else None


def of_type(parts: Sequence[Any] | None, *kinds: str) -> list[Any]:
    return [part for part in parts or () if field(part, "type") in kinds]


def text_of(parts: Sequence[Any]) -> str:
    return "".join(text for part in parts if isinstance(text := field(part, "text", "refusal"), str))


def last_cut_off(proposals: list[Proposal], reason: object) -> list[Proposal]:
    # Even if it parses: servers close the brackets, and a cut between two arguments leaves valid ones.
    if proposals and stopped_early(reason):
        return [*proposals[:-1], proposals[-1]._replace(args=CUT_OFF)]
    return proposals


def one_message(key: str, parts: list[Item]) -> list[Item]:
    """For the APIs that want all the results of a turn together."""
    return [{"role": "user", key: parts}] if parts else []
