"""OpenAI's chat completions, which most other servers speak too."""

from collections.abc import Mapping, Sequence

from jailbind.errors import JailbindError
from jailbind.policy.model import Tool
from jailbind.providers.exchange import Exchange, Item, field, items, last_cut_off, of_type, text_of
from jailbind.providers.proposals import FREE_TEXT, Proposal, decoded
from jailbind.providers.schemas import arguments_schema, can_be_strict
from jailbind.result import Result


def function(tool: Tool) -> Item:
    strict = can_be_strict(tool)
    parameters = arguments_schema(tool, all_required=strict)
    return {"name": tool.intent, "description": tool.description, "parameters": parameters, "strict": strict}


def schemas(tools: Sequence[Tool]) -> list[Item]:
    return [{"type": "function", "function": function(tool)} for tool in tools]


def _call(call: object) -> Proposal:
    if field(call, "type") == "custom":
        return Proposal(field(call, "id"), field(field(call, "custom"), "name"), FREE_TEXT)
    called = field(call, "function")
    return Proposal(field(call, "id"), field(called, "name"), decoded(field(called, "arguments")))


def _turn(message: object) -> list[Item]:
    # Every field, empty ones too: some providers sign a model's reasoning, or require it on the next turn.
    fields = message.items() if isinstance(message, Mapping) else ()
    return [{key: value for key, value in fields if value is not None and value != []} | {"role": "assistant"}]


def read(response: object) -> Exchange | None:
    choice = next(iter(items(response, "choices") or ()), None)
    if (message := field(choice, "message")) is None:
        return None
    if not isinstance(calls := field(message, "tool_calls") or [], list | tuple):
        raise JailbindError("the response's tool_calls is not a list")
    content, chunks, refusal = field(message, "content"), items(message, "content"), field(message, "refusal")
    stop = "refusal" if refusal or of_type(chunks, "refusal") else field(choice, "finish_reason")
    text = content if isinstance(content, str) else text_of(of_type(chunks, "text", "refusal"))
    proposals = last_cut_off([_call(call) for call in calls], stop)

    def replies(results: Sequence[Result]) -> list[Item]:
        pairs = zip(proposals, results, strict=True)
        return [{"role": "tool", "tool_call_id": call.id, "content": result.for_model()} for call, result in pairs]

    return Exchange(proposals, replies, stop, str(refusal or text), _turn(message))
