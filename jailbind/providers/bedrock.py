"""Amazon Bedrock's Converse API."""

from collections.abc import Sequence

from jailbind.policy.model import Tool
from jailbind.providers.exchange import Exchange, Item, field, items, last_cut_off, one_message
from jailbind.providers.proposals import Proposal
from jailbind.providers.schemas import arguments_schema
from jailbind.result import Result


def _specification(tool: Tool) -> Item:
    # No `strict`, which many of its models reject even if it is false. A description must not be empty.
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.intent, **described, "inputSchema": {"json": arguments_schema(tool)}}


def schemas(tools: Sequence[Tool]) -> list[Item]:
    return [{"toolSpec": _specification(tool)} for tool in tools]


def read(response: object) -> Exchange | None:
    if (blocks := items(field(field(response, "output"), "message"), "content")) is None:
        return None
    stop = field(response, "stopReason")
    # A use that has a type is of a tool that Bedrock runs itself.
    uses = [use for block in blocks if (use := field(block, "toolUse")) and field(use, "type") != "server_tool_use"]
    calls = [Proposal(field(use, "toolUseId"), field(use, "name"), field(use, "input")) for use in uses]

    def replies(results: Sequence[Result]) -> list[Item]:
        # No `status`, which only some of its models take. The text says how the call ended, and must not be blank.
        texts = [text if (text := result.for_model()).strip() else "[only white space]" for result in results]
        pairs = zip(calls, texts, strict=True)
        parts = [{"toolResult": {"toolUseId": call.id, "content": [{"text": text}]}} for call, text in pairs]
        return one_message("content", parts)

    return Exchange(last_cut_off(calls, stop), replies, stop)
