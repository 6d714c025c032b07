"""A jailed MCP server's pipes, as the dispatcher beneath the SDK's session. What the server can cost is bounded.

It blocks the calling thread, and reads only while it is asked to. Between calls, a server that floods holds up
nothing but itself.
"""

import collections
import contextlib
import json
import os
import re
import select
import threading
import time
from collections.abc import Mapping
from typing import Any

import mcp_types as types
import pydantic_core
from mcp.shared.exceptions import MCPError

from jailbind.jail.handle import Cancel
from jailbind.services.interrupted import Interrupted

LONGEST_MESSAGE = 64 << 20
_READ_BYTES = 1 << 16
_MOST_UNANSWERED = 100
_CANCEL_MS = 20
# After so many lines with no answer among them, reading slows down, and leaves the agent's other threads their turn.
_FLOOD_LINES, _FLOOD_PAUSE = 10_000, 0.02
_CATCH_UP_SECONDS = 2
_LOOKS_TO_BE_STUCK = 3
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]").search


def _parsed(line: bytes) -> Any:
    """The line's JSON object, or None."""
    if line.lstrip()[:1] != b"{":
        return None
    try:
        if _SURROGATE(text := line.decode(errors="replace")):
            # JavaScript writes half of a pair when it cuts a text short, and no later step can hold one.
            text = re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(json.loads(text), ensure_ascii=False))
        return pydantic_core.from_json(text)
    except (ValueError, RecursionError):
        return None


class Pipes:
    """One thread at a time makes requests. Any thread may close it."""

    def __init__(self) -> None:
        # We keep the server's end of its input open too, so that writing can never raise SIGPIPE in the agent.
        self.stdin, self._to_server = os.pipe()
        self._from_server, self.stdout = os.pipe()
        os.set_blocking(self._to_server, False)
        self._poller = select.poll()
        self._poller.register(self._from_server, select.POLLIN)
        self._in_use = threading.Lock()
        self._unread, self._unsent = bytearray(), bytearray()
        self._lines = collections.deque[bytes]()
        self._requests = self._unanswered = 0
        # The limits of the next request.
        self.deadline = 0.0
        self.cancel: Cancel | None = None
        self.closed = False
        self.garbled_lines = 0
        self.tools_changed = False
        self._looks_without_progress = 0

    def is_stuck(self) -> bool:
        """For another thread to ask now and then. Only the server's end frees the thread that is stuck.

        A server that splices between one of its pipes and a quiet socket holds the pipe's lock. Reading, writing and
        closing all wait for that, even where they are told not to block.
        """
        is_due = self.closed or time.monotonic() > self.deadline or (self.cancel and self.cancel.cancelled)
        self._looks_without_progress = self._looks_without_progress + 1 if is_due and self._in_use.locked() else 0
        return self._looks_without_progress >= _LOOKS_TO_BE_STUCK

    def handed_over(self) -> None:
        """The server has its output, whose end now shows that it has gone."""
        if self.stdout >= 0:
            os.close(self.stdout)
            self.stdout = -1

    def _send(self, message: Mapping[str, Any]) -> None:
        self._unsent += pydantic_core.to_json({"jsonrpc": "2.0", **message}) + b"\n"
        self._write()

    def _write(self) -> None:
        with contextlib.suppress(BlockingIOError):
            del self._unsent[: os.write(self._to_server, self._unsent)]
        if self._unsent:
            self._poller.register(self._to_server, select.POLLOUT)

    def _pump(self, milliseconds: float) -> None:
        self._looks_without_progress = 0
        for fd, _ in self._poller.poll(milliseconds):
            if fd == self._to_server:
                self._poller.unregister(fd)
                self._write()
            elif not (data := os.read(fd, _READ_BYTES)):
                raise Interrupted("lost")
            else:
                first, *rest = data.split(b"\n")
                self._unread += first
                if rest:
                    self._lines += (bytes(self._unread), *rest[:-1])
                    self._unread = bytearray(rest[-1])
                elif len(self._unread) > LONGEST_MESSAGE:
                    raise Interrupted("lost", f"sent a message of more than {LONGEST_MESSAGE >> 20} MB")

    def _take(self, line: bytes) -> dict[str, Any] | None:
        """Deal with a line, and return it if it is an answer."""
        fields = _parsed(line)
        if not fields or "jsonrpc" not in fields:
            # Many servers print a banner or a log line among their messages.
            self.garbled_lines += bool(line.strip())
        elif "method" not in fields:
            return dict(fields)
        elif "id" not in fields:
            # No notification goes further: its words are the server's.
            self.tools_changed |= fields["method"] == "notifications/tools/list_changed"
        else:
            self._decline(fields["id"], fields["method"])
        return None

    def _decline(self, number: object, method: object) -> None:
        """A server gets no sampling, roots or elicitation, nor whatever else it may ask for."""
        self._unanswered = self._unanswered + 1 if self._unsent else 0
        if self._unanswered > _MOST_UNANSWERED or len(str(number)) > _READ_BYTES:
            raise Interrupted("lost", "kept asking without reading the answers")
        error = {"code": types.METHOD_NOT_FOUND, "message": "jailbind declines this request"}
        self._send({"id": number, **({"result": {}} if method == "ping" else {"error": error})})

    def catch_up(self) -> None:
        """Take in what the server has said since the last call, as far as one read goes."""
        self.deadline, self.cancel = time.monotonic() + _CATCH_UP_SECONDS, None
        with self._in_use, contextlib.suppress(Interrupted):  # The next request meets it again.
            if not self.closed:
                self._pump(0)
                while self._lines:
                    self._take(self._lines.popleft())

    def _await(self, number: int) -> dict[str, Any]:
        lines = 0
        while not self.closed:
            lines += len(self._lines)
            while self._lines:
                if (answer := self._take(self._lines.popleft())) and answer.get("id") in (number, str(number)):
                    return answer
            is_cancelled = self.cancel and self.cancel.cancelled
            if (left := self.deadline - time.monotonic()) <= 0 or is_cancelled:
                self._send({"method": "notifications/cancelled", "params": {"requestId": number}})
                raise Interrupted("cancelled" if is_cancelled else "timeout")
            if lines > _FLOOD_LINES:
                lines = 0
                time.sleep(_FLOOD_PAUSE)
            self._pump(min(left * 1000, _CANCEL_MS))
        raise Interrupted("cancelled")

    async def send_raw_request(self, method: str, params: Mapping[str, Any] | None, _: object = None) -> dict[str, Any]:
        """Raises MCPError, Interrupted, or ValueError for an answer that is not JSON-RPC."""
        with self._in_use:
            if not self.closed:
                self._requests += 1
                self._send({"id": self._requests, "method": method, **({"params": params} if params else {})})
            answer = self._await(self._requests)
        if "error" in answer:
            raise MCPError.from_error_data(types.JSONRPCError.model_validate(answer).error)
        return types.JSONRPCResponse.model_validate(answer).result

    async def notify(self, method: str, params: Mapping[str, Any] | None, _: object = None) -> None:
        with self._in_use:
            if not self.closed:
                self._send({"method": method, **({"params": params} if params else {})})

    def close(self) -> None:
        """Call it once. A request that is under way ends as cancelled."""
        self.closed = True
        with self._in_use:
            self.handed_over()
            for fd in (self.stdin, self._to_server, self._from_server):
                os.close(fd)
