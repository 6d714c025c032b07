"""A jailed MCP server's pipes, as the two streams that the SDK's session takes. What the server can cost is bounded."""

import asyncio
import os
import time
from typing import Self

import anyio
import mcp_types as types
import pydantic_core
from mcp.shared.message import SessionMessage

LONGEST_MESSAGE = 64 << 20
# Beyond either, reading pauses for the rest of the second. A flood then holds up only the server.
_LINES_A_SECOND, _BYTES_A_SECOND = 5000, LONGEST_MESSAGE
_MOST_UNANSWERED = 100
_LAST_ANSWER_SECONDS = 1
_READ_BYTES = 1 << 16


class Pipes:
    """Both streams at once. Use it on its event loop. It owns the descriptors."""

    def __init__(self, to_server: int, from_server: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._to_server, self._from_server = to_server, from_server
        self._unread, self._unsent = bytearray(), bytearray()
        self._messages: asyncio.Queue[SessionMessage | None] = asyncio.Queue()
        self._second = self._lines = self._bytes = self._unanswered = 0
        self.closed = False
        # Set a while after the session has taken the last message, which may be an answer still on its way.
        self.drained = asyncio.Event()
        # Why we stopped listening, if the server did not simply end.
        self.problem: str | None = None
        self.garbled_lines = 0
        self.tools_changed = False
        os.set_blocking(to_server, False)
        os.set_blocking(from_server, False)
        self._resume()

    def _resume(self) -> None:
        if not self.closed:
            self._loop.add_reader(self._from_server, self._read)

    def _read(self) -> None:
        try:
            data = os.read(self._from_server, _READ_BYTES)
        except BlockingIOError:
            return
        if (second := int(now := time.monotonic())) != self._second:
            self._second, self._lines, self._bytes = second, 0, 0
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._unread = self._unread + end, bytearray()
            self._take(line)
        self._unread += rest
        self._lines, self._bytes = self._lines + len(ends), self._bytes + len(data)
        if len(self._unread) > LONGEST_MESSAGE:
            self.close(f"sent a message of more than {LONGEST_MESSAGE >> 20} MB")
        elif not data:
            self.close()
        elif not self.closed and (self._lines > _LINES_A_SECOND or self._bytes > _BYTES_A_SECOND):
            self._loop.remove_reader(self._from_server)
            self._loop.call_later(second + 1 - now, self._resume)

    def _take(self, line: bytearray) -> None:
        # Many servers print a banner or a log line among their messages.
        if not line.lstrip().startswith(b"{"):
            self.garbled_lines += bool(line.strip())
            return
        try:
            fields = pydantic_core.from_json(line.decode(errors="replace"))
        except ValueError:
            self.garbled_lines += 1
            return
        if "method" in fields and "id" not in fields:
            # No notification goes further: its words are the server's, and the SDK would log some of them.
            self.tools_changed |= fields["method"] == "notifications/tools/list_changed"
            return
        kind = types.JSONRPCRequest if "method" in fields else types.JSONRPCResponse
        try:
            message = (types.JSONRPCError if "error" in fields else kind).model_validate(fields)
        except ValueError:
            self.garbled_lines += 1
            if "jsonrpc" in fields:
                self.close("sent a malformed message")
            return
        self._unanswered = self._unanswered + 1 if self._unsent and "method" in fields else 0
        if self._unanswered > _MOST_UNANSWERED:
            self.close("kept asking without reading the answers")
        self._messages.put_nowait(SessionMessage(message))

    async def send(self, item: SessionMessage, /) -> None:
        if self.closed:
            raise anyio.BrokenResourceError
        is_waiting = bool(self._unsent)
        self._unsent += item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
        if not is_waiting and not self._write():
            self._loop.add_writer(self._to_server, lambda: self._write() and self._loop.remove_writer(self._to_server))

    def _write(self) -> bool:
        """Whether nothing is left to write."""
        try:
            del self._unsent[: os.write(self._to_server, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The server has gone, which the end of its output will show.
        return not self._unsent

    def close(self, problem: str | None = None) -> None:
        if not self.closed:
            self.closed, self.problem, self._unread = True, problem, bytearray()
            self._loop.remove_reader(self._from_server)
            self._loop.remove_writer(self._to_server)
            os.close(self._from_server)
            os.close(self._to_server)
            self._messages.put_nowait(None)

    async def receive(self) -> SessionMessage:
        if (message := await self._messages.get()) is None:
            raise anyio.EndOfStream
        return message

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    def __aiter__(self) -> Self:
        return self

    async def aclose(self) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
        self._loop.call_later(_LAST_ANSWER_SECONDS, self.drained.set)
