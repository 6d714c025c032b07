"""The tool formats of OpenAI's and Anthropic's APIs, behind `Binder.tool_schemas` and `Binder.handle`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jailbind.agent.batch import Batch
from jailbind.agent.responses import Item, read
from jailbind.agent.schemas import arguments_schema
from jailbind.errors import JailbindError
from jailbind.policy.model import Tool

if TYPE_CHECKING:
    from jailbind.binder import Binder

# Anthropic rejects a request whose strict tools pass either count.
_MOST_STRICT_TOOLS, _MOST_OPTIONAL = 20, 24


def _function(tool: Tool) -> Item:
    parameters = arguments_schema(tool, all_required=True)
    return {"name": tool.intent, "description": tool.description, "parameters": parameters, "strict": True}


def _anthropic(tools: Sequence[Tool]) -> list[Item]:
    optional = sum(not argument.required for tool in tools for _, argument in tool.parameters)
    strict = len(tools) <= _MOST_STRICT_TOOLS and optional <= _MOST_OPTIONAL
    return [
        {"name": tool.intent, "description": tool.description, "input_schema": arguments_schema(tool), "strict": strict}
        for tool in tools
    ]


def tool_schemas(binder: "Binder", provider: str) -> list[Item]:
    if provider == "openai-chat":
        return [{"type": "function", "function": _function(tool)} for tool in binder.tools]
    if provider == "openai-responses":
        return [{"type": "function", **_function(tool)} for tool in binder.tools]
    if provider == "anthropic":
        return _anthropic(binder.tools)
    raise JailbindError(f"unknown provider {provider!r}; use 'openai-chat', 'openai-responses' or 'anthropic'")


def handle(binder: "Binder", response: object) -> list[Item]:
    proposals, replies = read(response)
    return replies(Batch(binder, proposals).run())


async def ahandle(binder: "Binder", response: object) -> list[Item]:
    proposals, replies = read(response)
    return replies(await Batch(binder, proposals).arun())
