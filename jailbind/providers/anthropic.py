"""Anthropic's Messages API."""

import itertools
from collections.abc import Sequence

from jailbind.policy.model import Tool
from jailbind.providers.exchange import Exchange, Item, field, items, last_cut_off, of_type, one_message, text_of
from jailbind.providers.proposals import Proposal
from jailbind.providers.schemas import arguments_schema, can_be_strict
from jailbind.result import Result

# Anthropic rejects a request whose strict tools pass either count.
_MOST_STRICT_TOOLS, _MOST_OPTIONAL = 20, 24


def _optional(tool: Tool) -> int:
    return sum(not argument.required for _, argument in tool.parameters)


def _strict(tools: Sequence[Tool]) -> set[int]:
    """The ids of as many tools as fit."""
    fitting = sorted(filter(can_be_strict, tools), key=_optional)[:_MOST_STRICT_TOOLS]
    totals = itertools.accumulate(map(_optional, fitting))
    return {tool.id for tool, total in zip(fitting, totals, strict=True) if total <= _MOST_OPTIONAL}


def schemas(tools: Sequence[Tool]) -> list[Item]:
    strict = _strict(tools)
    return [
        {"name": tool.intent, "description": tool.description, "input_schema": arguments_schema(tool)}
        # Left out rather than false: some hosts of these models reject the key itself.
        | ({"strict": True} if tool.id in strict else {})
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
