"""OpenAI's Responses API."""

from collections.abc import Sequence

from jailbind.policy.model import Tool
from jailbind.providers import chat
from jailbind.providers.exchange import Exchange, Item, field, items, last_cut_off, of_type, text_of
from jailbind.providers.proposals import CUT_OFF, FREE_TEXT, Proposal, decoded, stopped_early
from jailbind.result import Result


def schemas(tools: Sequence[Tool]) -> list[Item]:
    return [{"type": "function", **chat.function(tool)} for tool in tools]


def _call(item: object) -> Proposal:
    name, namespace = field(item, "name"), field(item, "namespace")
    args = decoded(field(item, "arguments")) if field(item, "type") == "function_call" else FREE_TEXT
    # The same name in a namespace is another tool, and no intent key holds a dot.
    intent = f"{namespace}.{name}" if namespace else name
    return Proposal(field(item, "call_id"), intent, CUT_OFF if stopped_early(field(item, "status")) else args)


def read(response: object) -> Exchange | None:
    if (output := items(response, "output")) is None:
        return None
    calls = of_type(output, "function_call", "custom_tool_call")
    parts = [part for message in of_type(output, "message") for part in items(message, "content") or ()]
    stop = field(field(response, "incomplete_details"), "reason") or field(response, "status")
    stop = "refusal" if of_type(parts, "refusal") else stop

    def replies(results: Sequence[Result]) -> list[Item]:
        return [
            {"type": f"{field(call, 'type')}_output", "call_id": field(call, "call_id"), "output": result.for_model()}
            for call, result in zip(calls, results, strict=True)
        ]

    return Exchange(last_cut_off([_call(call) for call in calls], stop), replies, stop, text_of(parts), output)
