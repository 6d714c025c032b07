"""What a model is told and how its answers are read: by the API's tool calls, or as JSON in plain text."""

import json
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jailbind.agent.endpoint import ContextFull, Endpoint, EndpointError
from jailbind.providers.exchange import Exchange
from jailbind.providers.proposals import ANSWERED, Proposal
from jailbind.providers.schemas import arguments_schema
from jailbind.result import Result
from jailbind.strict_json import load_json

if TYPE_CHECKING:
    from jailbind.binder import Binder

_ROLE = "You work on a code repository through the tools given, and have no others. "
WORK = f"{_ROLE}When the task is done, or these tools cannot do it, stop calling them and say so."
PLAN = f"{_ROLE}Give every call that the task needs now, in order. You will not see their results."

_FORM = 'Reply with one JSON object: {"calls": [{"intent": TOOL_NAME, "args": {...}}], "answer": TEXT}. The tools:'
# It fixes the shape and leaves the names free, so that a wish for another tool shows, and fails.
_CALL = {
    "type": "object",
    "properties": {"intent": {"type": "string"}, "args": {"type": "object", "additionalProperties": True}},
    "required": ["intent", "args"],
    "additionalProperties": False,
}
_REPLY = {
    "type": "object",
    "properties": {"calls": {"type": "array", "items": _CALL}, "answer": {"type": "string"}},
    "required": ["calls"],
    "additionalProperties": False,
}
_CONTEXT_FULL = ("model_context_window_exceeded", "model_length")
_FENCED = re.compile(r"^```\w*[ \t]*\r?\n(.*)^```", re.DOTALL | re.MULTILINE)


class Reply(NamedTuple):
    proposals: list[Proposal]
    text: str


def _kind(schema: dict[str, Any]) -> str:
    if schema.get("type") == "object":
        return json.dumps(schema)
    if "items" in schema:
        return f"list of {_kind(schema['items'])}"
    return " or ".join(map(json.dumps, schema["enum"])) if "enum" in schema else str(schema["type"])


def _vocabulary(binder: "Binder") -> str:
    # In words: shown a JSON schema, a small model copies it out as its arguments.
    lines = []
    for tool in binder.tools:
        schema = arguments_schema(tool)
        lines.append(f"- {tool.intent}: {tool.description}")
        for name, part in schema["properties"].items():
            need = "required" if name in schema["required"] else "optional"
            lines.append(f"    {name} ({_kind(part)}, {need}) {part.get('description', '')}".rstrip())
    return "\n".join(lines)


def _json_or_lines(text: str) -> Any:
    try:
        return load_json(text)
    except ValueError:
        return [load_json(line) for line in text.split("\n") if line.strip()]


def read_text(text: str) -> Reply:
    """Calls written as JSON, bare or in a code fence; anything else is an answer. Raises ValueError."""
    body = text.strip()
    if not body.startswith(("{", "[")) and (fenced := _FENCED.search(body)):
        body = fenced[1].strip()
    if not body.startswith(("{", "[")):
        return Reply([], text)
    match _json_or_lines(body):
        case {"intent": _} as call:
            calls, answer = [call], None
        case list(calls):
            answer = None
        case {"calls": list(calls)} as whole:
            answer = whole.get("answer")
        case {"answer": answer, **rest} if not rest:
            calls = []
        case _:
            raise ValueError('it has no list of "calls"')
    if not all(isinstance(call, dict) and call.keys() <= {"intent", "args"} for call in calls):
        raise ValueError('a call is not an object of "intent" and "args"')
    proposals = [Proposal(None, call.get("intent"), call.get("args")) for call in calls]
    return Reply(proposals, answer if isinstance(answer, str) else "")


class Conversation:
    """It sends the instructions, the allowed tools, the task and what `for_model` shows, and nothing else."""

    def __init__(self, endpoint: Endpoint, binder: "Binder", instructions: str, task: str, in_text: bool) -> None:
        self._endpoint = endpoint
        self._in_text = in_text
        self._exchange: Exchange | None = None
        self._instructions = f"{instructions}\n{_FORM}\n{_vocabulary(binder)}" if in_text else instructions
        dialect = endpoint.dialect
        self._options = dialect.shaped(_REPLY) if in_text else {"tools": binder.tool_schemas(dialect.provider)}
        self._messages: list[dict[str, Any]] = [{"role": "user", "content": task}]

    def _complete(self, deadline: float) -> Exchange:
        request = self._endpoint.dialect.request(self._instructions, self._messages)
        try:
            return self._endpoint.complete(deadline - time.monotonic(), request | self._options)
        except EndpointError as error:
            # Not every server can hold a model to a schema. The instructions describe the same form.
            if not (error.status in (400, 422) and self._in_text and self._options):
                raise
        self._options = {}
        return self._complete(deadline)

    def ask(self, deadline: float) -> Reply:
        """Raises TimeoutError at the `time.monotonic` deadline, or EndpointError."""
        exchange = self._complete(deadline)
        text, stop = exchange.text, exchange.stop
        self._messages += exchange.turn
        self._exchange = exchange if exchange.proposals else None
        if exchange.proposals:
            return Reply(exchange.proposals, text)
        if stop in _CONTEXT_FULL:
            raise ContextFull(f"the model stopped with {stop}")
        if stop == "refusal":
            raise EndpointError(f"the model refused: {text[:400]!r}")
        if stop not in ANSWERED:
            raise EndpointError(f"the model stopped with {stop!r:.100}, so its reply may be truncated, and is not used")
        try:
            return read_text(text) if self._in_text else Reply([], text)
        except ValueError as error:
            raise EndpointError(f"the model's reply cannot be read, so none of it is used: {error}") from None

    def tell(self, results: Sequence[Result]) -> None:
        """The results of the last reply's calls."""
        if self._exchange:
            self._messages += self._exchange.replies(results)
        else:
            shown = json.dumps({"results": [result.for_model() for result in results]}, ensure_ascii=False)
            self._messages.append({"role": "user", "content": shown})
