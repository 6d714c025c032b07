"""The SDK's client for one MCP server, on a thread of its own, behind calls that block."""

import asyncio
import contextlib
import json
import queue
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import mcp_types as types
from mcp.client.session import ClientSession
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from jailbind.jail.handle import Cancel
from jailbind.services.schemas import Listed
from jailbind.services.stdio import Pipes

T = TypeVar("T")

_MOST_PAGES = 100
_CANCEL_SECONDS = 0.02
_ASKED = "the server asked for input, which jailbind declines"


class Interrupted(Exception):
    """No answer came. `outcome` is "timeout", "cancelled" or "lost", and `why` follows "the server"."""

    def __init__(self, outcome: str, why: str | None = None) -> None:
        self.outcome = outcome
        self.why = why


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
    """It offers the server no sampling, roots or elicitation, and the SDK declines a request for any of them."""

    def __init__(self, to_server: int, from_server: int) -> None:
        """It takes over the descriptors."""
        self._loop = asyncio.new_event_loop()
        ready = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(to_server, from_server, ready), daemon=True)
        self._thread.start()
        ready.wait()

    def _run(self, to_server: int, from_server: int, ready: threading.Event) -> None:
        async def hold() -> None:
            self.pipes = Pipes(to_server, from_server)
            # No model sees an output schema, and checking one would run the server's patterns in this process.
            async with ClientSession(self.pipes, self.pipes, validate_tool_results=False) as self._session:
                ready.set()
                await self.pipes.drained.wait()

        # An application may have given SIGPIPE its default action, and a server can close its input.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        with contextlib.closing(asyncio.Runner(loop_factory=lambda: self._loop)) as runner:
            try:
                runner.run(hold())
            finally:
                ready.set()

    def _ask(self, question: Callable[[], Awaitable[T]], deadline: float, cancel: Cancel | None) -> T:
        answers: queue.SimpleQueue[tuple[T] | BaseException] = queue.SimpleQueue()
        tasks: list[asyncio.Task[None]] = []

        async def ask() -> None:
            try:
                answers.put((await question(),))
            except BaseException as error:
                answers.put(error)

        self._soon(lambda: tasks.append(self._loop.create_task(ask())))
        while not (cancel and cancel.cancelled) and (left := deadline - time.monotonic()) > 0:
            try:
                answer = answers.get(timeout=min(left, _CANCEL_SECONDS))
            except queue.Empty:
                if not self._thread.is_alive():
                    raise Interrupted("lost") from None
                continue
            if isinstance(answer, tuple):
                return answer[0]
            if isinstance(answer, ConnectionClosedError | asyncio.CancelledError):
                raise Interrupted("lost", self.pipes.problem)
            if isinstance(answer, MCPError):
                raise answer
            # Not its message, which quotes the server.
            raise Interrupted("lost", "sent an answer that is not valid MCP")
        # The SDK then tells the server so.
        self._soon(lambda: tasks[0].cancel())
        with contextlib.suppress(queue.Empty):
            answers.get(timeout=1)
        raise Interrupted("cancelled" if cancel and cancel.cancelled else "timeout")

    def _soon(self, action: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(action)

    async def _list(self) -> dict[str, Listed]:
        if not self._session.protocol_version:
            try:
                await self._session.initialize()
            except ConnectionClosedError:
                raise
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
        raise ValueError

    def list_tools(self, deadline: float, cancel: Cancel | None) -> dict[str, Listed]:
        """Raises Interrupted."""
        try:
            return self._ask(self._list, deadline, cancel)
        except MCPError as error:
            raise Interrupted("lost", f"answered with the error {error.code} when asked for its tools") from None

    def call(self, name: str, arguments: dict[str, Any], deadline: float, cancel: Cancel | None) -> Reply:
        """Raises Interrupted."""
        try:
            call = self._session.call_tool
            return _reply(self._ask(lambda: call(name, arguments, allow_input_required=True), deadline, cancel))
        except MCPError as error:
            return Reply(error.message, True)

    def close(self) -> None:
        self._soon(self.pipes.drained.set)
        self._thread.join()
