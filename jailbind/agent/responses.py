"""Reading the calls out of a provider's response, and shaping the replies. No SDK is imported."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jailbind.agent.proposals import CUT_OFF, Proposal, decoded, stopped_early
from jailbind.errors import JailbindError
from jailbind.policy.values import Unreadable
from jailbind.result import Result

Item = dict[str, Any]

_FREE_TEXT = Unreadable("the arguments must be a JSON object, not free text")


class Exchange(NamedTuple):
    """A response's calls, and what turns their results into the items to append."""

    proposals: list[Proposal]
    replies: Callable[[Sequence[Result]], list[Item]]


def field(holder: object, name: str) -> Any:
    """From a dict or an SDK's object. `name` is always ours, never the model's."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _last_cut_off(proposals: list[Proposal], reason: object) -> list[Proposal]:
    # Even if it parses: servers close the brackets, and a cut between two arguments leaves valid ones.
    if proposals and stopped_early(reason):
        return [*proposals[:-1], proposals[-1]._replace(args=CUT_OFF)]
    return proposals


def _chat_call(call: object) -> Proposal:
    if field(call, "type") == "custom":
        return Proposal(field(call, "id"), field(field(call, "custom"), "name"), _FREE_TEXT)
    function = field(call, "function")
    return Proposal(field(call, "id"), field(function, "name"), decoded(field(function, "arguments")))


def _chat(choice: object) -> Exchange:
    calls = field(field(choice, "message"), "tool_calls") or []
    if not isinstance(calls, list | tuple):
        raise JailbindError("the response's tool_calls is not a list")
    proposals = _last_cut_off([_chat_call(call) for call in calls], field(choice, "finish_reason"))
    return Exchange(
        proposals,
        lambda results: [
            {"role": "tool", "tool_call_id": proposal.id, "content": result.for_model()}
            for proposal, result in zip(proposals, results, strict=True)
        ],
    )


def _output_call(item: object) -> Proposal:
    name, namespace = field(item, "name"), field(item, "namespace")
    args = decoded(field(item, "arguments")) if field(item, "type") == "function_call" else _FREE_TEXT
    # The same name in a namespace is another tool, and no intent key holds a dot.
    intent = f"{namespace}.{name}" if namespace else name
    return Proposal(field(item, "call_id"), intent, CUT_OFF if stopped_early(field(item, "status")) else args)


def _responses(response: object) -> Exchange:
    items = [item for item in field(response, "output") if field(item, "type") in ("function_call", "custom_tool_call")]
    return Exchange(
        _last_cut_off([_output_call(item) for item in items], field(response, "status")),
        lambda results: [
            {"type": f"{field(item, 'type')}_output", "call_id": field(item, "call_id"), "output": result.for_model()}
            for item, result in zip(items, results, strict=True)
        ],
    )


def _anthropic(response: object) -> Exchange:
    uses = [block for block in field(response, "content") if field(block, "type") == "tool_use"]
    proposals = [Proposal(field(use, "id"), field(use, "name"), field(use, "input")) for use in uses]

    def replies(results: Sequence[Result]) -> list[Item]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result.for_model(), "is_error": not result.ok}
            for call, result in zip(proposals, results, strict=True)
        ]
        # The API wants all the results of a turn in one message.
        return [{"role": "user", "content": blocks}] if blocks else []

    return Exchange(_last_cut_off(proposals, field(response, "stop_reason")), replies)


def read(response: object) -> Exchange:
    """Raises JailbindError for anything but a whole response: a part of one does not say if it was cut off."""
    choices = field(response, "choices")
    if isinstance(choices, list | tuple) and choices and field(choices[0], "message") is not None:
        return _chat(choices[0])
    if isinstance(field(response, "output"), list | tuple):
        return _responses(response)
    if isinstance(field(response, "content"), list | tuple) and not field(response, "tool_calls"):
        return _anthropic(response)
    raise JailbindError(
        "expected a whole OpenAI chat completion, OpenAI response or Anthropic message, as a dict or the SDK's "
        f"object; this {type(response).__name__} is not one. From a stream, pass the final response"
    )
