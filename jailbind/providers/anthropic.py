"""Anthropic's Messages API."""

from collections.abc import Sequence

from jailbind.policy.model import Tool
from jailbind.providers.exchange import Exchange, Item, field, items, last_cut_off, of_type, one_message, text_of
from jailbind.providers.proposals import Proposal
from jailbind.providers.schemas import arguments_schema, can_be_strict
from jailbind.result import Result

# Anthropic rejects a request whose strict tools pass either count.
_MOST_STRICT_TOOLS, _MOST_OPTIONAL = 20, 24


def schemas(tools: Sequence[Tool]) -> list[Item]:
    optional = sum(not argument.required for tool in tools for _, argument in tool.parameters)
    few = len(tools) <= _MOST_STRICT_TOOLS and optional <= _MOST_OPTIONAL
    return [
        {"name": tool.intent, "description": tool.description, "input_schema": arguments_schema(tool)}
        # Left out rather than false: some hosts of these models reject the key itself.
        | ({"strict": True} if few and can_be_strict(tool) else {})
        for tool in tools
    ]


def read(response: object) -> Exchange | None:
    if (blocks := items(response, "content")) is None or field(response, "tool_calls"):
        return None
    stop = field(response, "stop_reason")
    calls = [Proposal(field(use, "id"), field(use, "name"), field(use, "input")) for use in of_type(blocks, "tool_use")]

    def replies(results: Sequence[Result]) -> list[Item]:
        parts = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result.for_model(), "is_error": not result.ok}
            for call, result in zip(calls, results, strict=True)
        ]
        return one_message("content", parts)

    turn = [{"role": "assistant", "content": blocks}]
    return Exchange(last_cut_off(calls, stop), replies, stop, text_of(of_type(blocks, "text")), turn)
