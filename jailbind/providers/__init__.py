"""The tool formats of model APIs, behind `Binder.tool_schemas` and `Binder.handle`. No SDK is imported."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jailbind.errors import JailbindError
from jailbind.policy.model import Tool
from jailbind.providers import anthropic, bedrock, chat, gemini, responses
from jailbind.providers.exchange import Exchange, Item


class _Format(NamedTuple):
    schemas: Callable[[Sequence[Tool]], list[Item]]
    # None for a response of another format.
    read: Callable[[object], Exchange | None]


_FORMATS = {
    "openai-chat": _Format(chat.schemas, chat.read),
    "openai-responses": _Format(responses.schemas, responses.read),
    "anthropic": _Format(anthropic.schemas, anthropic.read),
    "gemini": _Format(gemini.schemas, gemini.read),
    "bedrock": _Format(bedrock.schemas, bedrock.read),
}


def tool_schemas(tools: Sequence[Tool], provider: str) -> list[Item]:
    if provider not in _FORMATS:
        raise JailbindError(f"unknown provider {provider!r}; use one of {', '.join(map(repr, _FORMATS))}")
    return _FORMATS[provider].schemas(tools)


def read(response: object) -> Exchange:
    """Raises JailbindError for anything but a whole response: a part of one does not say if it was cut off."""
    for known in _FORMATS.values():
        if exchange := known.read(response):
            return exchange
    raise JailbindError(
        "expected a whole response from OpenAI, Anthropic, Gemini or Bedrock Converse, as a dict or the SDK's "
        f"object; this {type(response).__name__} is not one. From a stream, pass the final response"
    )
