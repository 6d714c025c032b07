"""Gemini's generateContent. Its SDK spells fields with underscores, and takes the wire's spelling too."""

from collections.abc import Sequence

from jailbind.policy.model import Tool
from jailbind.providers.exchange import Exchange, Item, field, items, last_cut_off, one_message
from jailbind.providers.proposals import CUT_OFF, Proposal
from jailbind.providers.schemas import arguments_schema
from jailbind.result import Result


def schemas(tools: Sequence[Tool]) -> list[Item]:
    # `parameters` takes only a subset of OpenAPI, without additionalProperties.
    declared = [
        {"name": tool.intent, "description": tool.description, "parametersJsonSchema": arguments_schema(tool)}
        for tool in tools
    ]
    return [{"functionDeclarations": declared}]


def _call(call: object) -> Proposal:
    is_partial = field(call, "willContinue", "will_continue") or field(call, "partialArgs", "partial_args")
    return Proposal(field(call, "id"), field(call, "name"), CUT_OFF if is_partial else field(call, "args"))


def _reply(call: Proposal, result: Result) -> Item:
    response = {"output" if result.ok else "error": result.for_model()}
    return {"functionResponse": {"name": call.intent, "response": response} | ({"id": call.id} if call.id else {})}


def read(response: object) -> Exchange | None:
    if not (candidates := items(response, "candidates")):
        return None
    stop = field(candidates[0], "finishReason", "finish_reason")
    parts = items(field(candidates[0], "content"), "parts") or ()
    calls = [_call(call) for part in parts if (call := field(part, "functionCall", "function_call")) is not None]

    def replies(results: Sequence[Result]) -> list[Item]:
        return one_message("parts", [_reply(*pair) for pair in zip(calls, results, strict=True)])

    return Exchange(last_cut_off(calls, stop), replies, stop)
