"""The SDK's client for one MCP server, behind calls that block."""

import json
from collections.abc import Coroutine
from typing import Any, NamedTuple, TypeVar, cast

import mcp_types as types
from mcp.client.session import ClientSession
from mcp.shared.exceptions import MCPError

from jailbind.jail.handle import Cancel
from jailbind.services.interrupted import Interrupted
from jailbind.services.schemas import Listed
from jailbind.services.stdio import Pipes

T = TypeVar("T")

_MOST_PAGES = 100
_ASKED = "the server asked for input, which jailbind declines"


class Reply(NamedTuple):
    text: str
    is_error: bool
    notes: tuple[str, ...] = ()


def _reply(result: object) -> Reply:
    if not isinstance(result, types.CallToolResult):
        return Reply("", True, (_ASKED,))
    texts, others = [], []
    for part in result.content:
        if isinstance(part, types.TextContent):
            texts.append(part.text)
        elif isinstance(part, types.EmbeddedResource) and isinstance(part.resource, types.TextResourceContents):
            texts.append(part.resource.text)
        elif isinstance(part, types.ResourceLink):
            texts.append(str(part.uri))
        else:
            others.append(part.type)
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    left_out = f"only text is passed on, so {len(others)} part(s) were left out ({', '.join(sorted(set(others)))})"
    return Reply("\n".join(texts), result.is_error, (left_out,) if others else ())


class Client:
    """It offers the server no sampling, roots or elicitation. Its methods raise Interrupted."""

    def __init__(self) -> None:
        self.pipes = Pipes()
        # No model sees an output schema, and checking one would run the server's patterns in this process.
        self._session = ClientSession(dispatcher=cast("Any", self.pipes), validate_tool_results=False)

    def _run(self, asking: Coroutine[Any, Any, T], deadline: float, cancel: Cancel | None) -> T:
        """The session waits only on the pipes, which block. So it needs no event loop, and no thread for one."""
        self.pipes.deadline, self.pipes.cancel = deadline, cancel
        try:
            asking.send(None)
        except StopIteration as end:
            return cast("T", end.value)
        except (ValueError, RuntimeError):
            # Not its message, which quotes the server.
            raise Interrupted("lost", "sent an answer that is not valid MCP") from None
        asking.close()
        raise Interrupted("lost", "cannot be spoken to with this version of the mcp package")

    async def _list(self) -> dict[str, Listed]:
        if not self._session.protocol_version:
            try:
                await self._session.initialize()
            except MCPError:
                await self._session.discover()  # It speaks only the revisions that have no handshake.
        self.pipes.tools_changed = False
        tools: dict[str, Listed] = {}
        cursor = None
        for _ in range(_MOST_PAGES):
            request = types.ListToolsRequest(params=types.PaginatedRequestParams(cursor=cursor) if cursor else None)
            page = await self._session.send_request(request, types.ListToolsResult)
            tools |= {tool.name: Listed(tool.description or "", tool.input_schema) for tool in page.tools}
            if not (cursor := page.next_cursor):
                return tools
        raise Interrupted("lost", f"lists more than {_MOST_PAGES} pages of tools")

    def list_tools(self, deadline: float, cancel: Cancel | None) -> dict[str, Listed]:
        try:
            return self._run(self._list(), deadline, cancel)
        except MCPError as error:
            raise Interrupted("lost", f"answered with the error {error.code} when asked for its tools") from None

    def call(self, name: str, arguments: dict[str, Any], deadline: float, cancel: Cancel | None) -> Reply:
        try:
            asking = self._session.call_tool(name, arguments, allow_input_required=True)
            return _reply(self._run(asking, deadline, cancel))
        except MCPError as error:
            return Reply(error.message, True)
