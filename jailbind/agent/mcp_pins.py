"""Asking an MCP client's user about a pin. Only the client's answer counts; nothing in a call's arguments does."""

import dataclasses
import re
import secrets
import time
from typing import Any, NamedTuple

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.context import ServerRequestContext
from pydantic import ValidationError

from jailbind.approvals.pin import Pin
from jailbind.approvals.preview import preview, stakes
from jailbind.approvals.store import Pins
from jailbind.errors import JailbindError
from jailbind.result import Result

Context = ServerRequestContext[Any, Any]

# A field to tick, since some clients accept an empty form without showing it.
_FORM: dict[str, Any] = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve exactly this, once", "default": False}},
    "required": ["approve"],
}
# A client may clip a longer message, and the person would approve what they have not seen.
_LONGEST_MESSAGE = 16_000
# By the name that each gives in its handshake. Claude Code 2.1 shows only the first three lines of a question.
_CLIENTS_THAT_CLIP = ("claude-code",)
_MOST_OPEN = 200
_LATE = "the client did not answer in time"


class Question(NamedTuple):
    pin: Pin
    message: str
    # The refusal that stands unless the person approves.
    refusal: Result
    deadline: float


def _unapproved(result: Result, why: str) -> Result:
    # The pin still waits, because some clients decline without asking anyone.
    remedy = f"A person can run `jailbind approve {result.approval}` in a terminal; then repeat the call"
    return dataclasses.replace(result, detail=f"{result.detail}; {why}. {remedy}")


def _message(pin: Pin) -> str:
    lines = [line for line, _ in preview(pin)]
    # It has to do for a client that shows nothing else. It holds none of the model's text, so it needs no fence.
    first = (
        f"Approve only if you can read all {len(lines)} lines below, down to END OF PIN. "
        f"Otherwise decline, and run `jailbind approve {pin.id}` in a terminal."
    )
    # Some clients render Markdown, in which a diff could hide lines or load an image.
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"jailbind: {pin.intent} {stakes(pin)}. {first}\n{fence}\n{text}\n{fence}\nEND OF PIN"


def _clips(ctx: Context) -> bool:
    given = ctx.session.client_params
    return given is not None and given.client_info.name.lower().replace(" ", "-").startswith(_CLIENTS_THAT_CLIP)


def _has_forms(ctx: Context) -> bool:
    declared = ctx.session.client_capabilities
    offered = declared.elicitation if declared else None
    return offered is not None and (offered.form is not None or offered.url is None)


class Asker:
    """Where a method gives None, the pin is approved and the call is to be made again."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._open: dict[str, Question] = {}

    def question(self, ctx: Context, refusal: Result) -> Question | Result:
        """The question to put, or the call's result if this client cannot be asked."""
        if not self._seconds or not _has_forms(ctx):
            return _unapproved(refusal, "it cannot be approved in this client")
        if _clips(ctx):
            return _unapproved(refusal, "this client would show only a part of it")
        try:
            pin = Pins().find(refusal.approval or "")
        except JailbindError:
            return refusal
        if len(message := _message(pin)) > _LONGEST_MESSAGE:
            return _unapproved(refusal, "it is too long to show in this client")
        return Question(pin, message, refusal, time.monotonic() + self._seconds)

    async def ask(self, ctx: Context, question: Question) -> Result | None:
        """Up to protocol 2025-11-25, where the server can send a request of its own."""
        try:
            with anyio.fail_after(self._seconds):
                answer = await ctx.session.elicit_form(question.message, _FORM, ctx.request_id)
        except TimeoutError:
            return _unapproved(question.refusal, _LATE)
        except (MCPError, ValidationError):
            return _settle(question, None)
        return _settle(question, answer)

    def defer(self, question: Question) -> types.InputRequiredResult:
        """From protocol 2026-07-28, where the client repeats the call with the answer."""
        if len(self._open) >= _MOST_OPEN:
            del self._open[next(iter(self._open))]
        # The state comes back from the client, so it is only a key, good once, to the pin that was shown.
        self._open[state := secrets.token_urlsafe()] = question
        form = types.ElicitRequestFormParams(message=question.message, requested_schema=_FORM)
        return types.InputRequiredResult(input_requests={"pin": types.ElicitRequest(params=form)}, request_state=state)

    def resume(self, params: types.CallToolRequestParams) -> Result | None:
        """A state that we did not hand out for this intent approves nothing, and the call is decided afresh."""
        question = self._open.pop(params.request_state or "", None)
        if question is None or question.pin.intent != params.name:
            return None
        if time.monotonic() > question.deadline:
            return _unapproved(question.refusal, _LATE)
        return _settle(question, (params.input_responses or {}).get("pin"))


def _settle(question: Question, answer: object) -> Result | None:
    if not isinstance(answer, types.ElicitResult):
        return _unapproved(question.refusal, "the client failed to ask")
    if answer.action == "cancel":
        return _unapproved(question.refusal, "the question was dismissed")
    if answer.action != "accept" or (answer.content or {}).get("approve") is not True:
        return _unapproved(question.refusal, "it was declined in the client")
    try:
        Pins().approve(question.pin)
    except JailbindError as error:
        return dataclasses.replace(question.refusal, detail=str(error))
    return None
