"""How each API that `agent` and `plan` speak wants a request. No I/O."""

from collections.abc import Callable
from typing import NamedTuple

from jailbind.providers import anthropic, chat, responses
from jailbind.providers.exchange import Exchange, Item


class Dialect(NamedTuple):
    # The name that `Binder.tool_schemas` knows it by.
    provider: str
    sdk: str
    path: str
    reply: str
    read: Callable[[object], Exchange | None]
    # The fields that carry the instructions and the conversation.
    request: Callable[[str, list[Item]], Item]
    # The fields that hold the reply to a JSON Schema.
    shaped: Callable[[Item], Item]
    length_field: str
    default_length: int | None = None


DIALECTS = {
    "chat": Dialect(
        provider="openai-chat",
        sdk="openai",
        path="/chat/completions",
        reply="a chat completion",
        read=chat.read,
        request=lambda instructions, turns: {"messages": [{"role": "system", "content": instructions}, *turns]},
        shaped=lambda schema: {
            "response_format": {"type": "json_schema", "json_schema": {"name": "calls", "schema": schema}}
        },
        length_field="max_tokens",
    ),
    "responses": Dialect(
        provider="openai-responses",
        sdk="openai",
        path="/responses",
        reply="a response",
        read=responses.read,
        request=lambda instructions, turns: {"instructions": instructions, "input": turns},
        shaped=lambda schema: {
            "text": {"format": {"type": "json_schema", "name": "calls", "schema": schema, "strict": False}}
        },
        length_field="max_output_tokens",
    ),
    "anthropic": Dialect(
        provider="anthropic",
        sdk="anthropic",
        path="/v1/messages",
        reply="a message",
        read=anthropic.read,
        request=lambda instructions, turns: {"system": instructions, "messages": turns},
        # Its schemas cannot leave a call's arguments open.
        shaped=lambda schema: {},
        length_field="max_tokens",
        default_length=16_000,
    ),
}


class Vendor(NamedTuple):
    api: str
    key_variable: str


# OpenAI's reasoning models take function tools only through Responses.
VENDORS = {
    "api.openai.com": Vendor("responses", "OPENAI_API_KEY"),
    "api.anthropic.com": Vendor("anthropic", "ANTHROPIC_API_KEY"),
}
