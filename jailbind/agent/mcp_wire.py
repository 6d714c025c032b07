"""The lines between an MCP client and the SDK, which would drop some calls unrecorded and others unanswered."""

import asyncio
import contextlib
import json
import os
import select
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import mcp_types as types
from pydantic import ValidationError

from jailbind.policy.values import Unreadable

# Told of each call as it arrives: its request id, its name and its arguments.
OnCall = Callable[[object, object, object], None]

_UNREADABLE = Unreadable("the request is not valid JSON-RPC: it may be nested too deeply, or hold half a character")
_LOOK_SECONDS = 0.05


def _messages(line: str) -> Iterator[dict[str, Any]]:
    """Read more leniently than the SDK does."""
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        # Its name cannot be told, so it counts as an unknown intent.
        found = {"method": "tools/call"} if "tools/call" in line.replace("\\/", "/") else None
    return (message for message in (found if isinstance(found, list) else [found]) if isinstance(message, dict))


def _is_request(line: str) -> bool:
    try:
        return isinstance(types.jsonrpc_message_adapter.validate_json(line, by_name=False), types.JSONRPCRequest)
    except ValidationError:
        return False


def _id(holder: object, name: str = "id") -> str | int | None:
    found = holder.get(name) if isinstance(holder, dict) else None
    return found if isinstance(found, str | int) else None


class Wire:
    """Stands in for the SDK's stdin and stdout. It takes descriptors 0 and 1, so nothing stray reaches the client."""

    def __init__(self, on_call: OnCall) -> None:
        self._on_call = on_call
        self._incoming, self._outgoing = open(os.dup(0), "rb"), os.dup(1)  # noqa: SIM115
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._unanswered: set[object] = set()
        self._asked: set[object] = set()

    def _read(self, deliver: Callable[[bytes], object]) -> None:
        try:
            for line in self._incoming:
                deliver(line)
        finally:
            deliver(b"")

    def _note(self, line: str) -> None:
        for message in _messages(line):
            method, params, is_request = message.get("method"), message.get("params"), _is_request(line)
            if method == "tools/call":
                params = params if isinstance(params, dict) else {}
                self._on_call(_id(message), params.get("name"), params.get("arguments") if is_request else _UNREADABLE)
            if is_request:
                self._unanswered.add(_id(message))
            elif method == "notifications/cancelled":
                self._unanswered.discard(_id(params, "requestId"))
            elif method is None:
                self._asked.discard(_id(message))

    def _has_reader(self) -> bool:
        poller = select.poll()
        poller.register(self._outgoing, 0)
        return not poller.poll(0)

    async def __aiter__(self) -> AsyncIterator[str]:
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()
        deliver = lambda line: loop.call_soon_threadsafe(lines.put_nowait, line)  # noqa: E731
        threading.Thread(target=self._read, args=(deliver,), daemon=True).start()
        while line := (await lines.get()).decode("utf-8-sig", "surrogateescape"):
            self._note(line)
            yield line
        # The SDK cancels whatever runs when its input ends. That is right only once nobody reads the answers.
        while self._unanswered and self._has_reader():
            while self._asked:
                error = {"code": types.INTERNAL_ERROR, "message": "the client's input has ended"}
                yield json.dumps({"jsonrpc": "2.0", "id": self._asked.pop(), "error": error})
            await asyncio.sleep(_LOOK_SECONDS)

    async def write(self, line: str) -> None:
        message = json.loads(line)
        if "method" not in message:
            self._unanswered.discard(_id(message))
        elif "id" in message:
            self._asked.add(_id(message))
        data = line.encode()
        # What fits in the pipe is written here, since a thread would add a tenth to a call.
        if len(data) <= select.PIPE_BUF and select.select((), (self._outgoing,), (), 0)[1]:
            self._send(data)
        else:
            await asyncio.to_thread(self._send, data)

    def _send(self, data: bytes) -> None:
        # If the client has gone, its input ends too, and with it every call.
        with contextlib.suppress(BrokenPipeError):
            while data:
                data = data[os.write(self._outgoing, data) :]

    async def flush(self) -> None:
        """`write` has done so."""
