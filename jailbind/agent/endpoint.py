"""A model's API that the operator has named, through its maker's SDK. Nothing else is contacted."""

import asyncio
import contextlib
import importlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from typing import Any, Self

from jailbind.agent.dialects import Dialect
from jailbind.agent.keys import KEY_VARIABLE, SHORTEST_SECRET, parsed
from jailbind.errors import JailbindError
from jailbind.providers.exchange import Exchange, Item

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LONGEST_ERROR = 400
_LONGEST_PAUSE = 30
_CONNECTION_TRIES = 3
# No code for this is common to all servers.
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|maximum context|(prompt|input) is too long", re.IGNORECASE
)


class EndpointError(JailbindError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ContextFull(EndpointError):
    """The conversation has outgrown the model's context."""


@contextlib.contextmanager
def _without_sdk_settings() -> Iterator[None]:
    # The client would send the account, project and custom headers in them to whichever URL it is given.
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(("OPENAI_", "ANTHROPIC_"))}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _pause(response: Any, tries: int) -> float | None:
    """How long to wait before asking again. None if waiting cannot help."""
    if not (response.status_code in (408, 429) or response.status_code >= 500) or "insufficient_quota" in response.text:
        return None
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,6}(\.\d+)?", asked := response.headers.get(header, "")) and float(asked):
            return float(asked) * unit
    return float(min(2 ** min(tries, 10) / 4, _LONGEST_PAUSE))


class Endpoint:
    """`fields` go into every request."""

    def __init__(self, base_url: str, dialect: Dialect, key: str, fields: Item) -> None:
        self.dialect = dialect
        self._base_url, self._key, self._fields = base_url, key, fields
        self._busy = ""
        self._sdk = sdk = importlib.import_module(dialect.sdk)
        self._headers = {} if key else dict.fromkeys(("Authorization", "X-Api-Key"), sdk.omit)
        # A redirect, or a proxy in front of a local server, would take the conversation to a host that nobody named.
        http = sdk.DefaultAsyncHttpxClient(follow_redirects=False, trust_env=parsed(base_url).hostname not in _LOOPBACK)
        if dialect.path.startswith("/v1/"):
            base_url = base_url.rstrip("/").removesuffix("/v1")
        client = sdk.AsyncAnthropic if dialect.sdk == "anthropic" else sdk.AsyncOpenAI
        with _without_sdk_settings():
            self._client = client(
                base_url=base_url, api_key=key or "none", http_client=http, max_retries=0, timeout=None
            )
        # Asynchronous for the sake of one deadline over every retry, and over a reply that trickles.
        self._runner = asyncio.Runner()

    def complete(self, seconds: float, request: Item) -> Exchange:
        """Raises TimeoutError after `seconds`, or EndpointError."""
        try:
            text = self._runner.run(asyncio.wait_for(self._post(request), seconds))
        except TimeoutError:
            raise TimeoutError(self._busy) from None
        except self._sdk.APIStatusError as error:
            raise self._answered(error.response) from None
        except self._sdk.APIError as error:
            raise self._error(f"could not be reached: {error.__cause__ or error}") from None
        except UnicodeEncodeError:
            raise self._error("cannot be sent text that is not valid Unicode") from None
        if len(self._key) >= SHORTEST_SECRET and self._key in text:
            raise self._error("sent the API key back; the response is dropped, to keep it from jails and receipts")
        with contextlib.suppress(ValueError, RecursionError):
            if exchange := self.dialect.read(json.loads(text)):
                return exchange
        raise self._error(f"did not send {self.dialect.reply}: {text}")

    async def _post(self, request: Item) -> str:
        tries = itertools.count(1)
        while True:
            try:
                body, options = request | self._fields, {"headers": self._headers}
                text = await self._client.post(self.dialect.path, cast_to=str, body=body, options=options)
            except self._sdk.APIConnectionError:
                if (tried := next(tries)) >= _CONNECTION_TRIES:
                    raise
                await asyncio.sleep(tried / 2)
            except self._sdk.APIStatusError as error:
                if "max_tokens" in self._fields and "max_completion_tokens" in error.response.text:
                    # Reasoning models, on Azure too, reject the old name, and some other servers know no other.
                    self._fields["max_completion_tokens"] = self._fields.pop("max_tokens")
                    continue
                answered = self._answered(error.response)
                if isinstance(answered, ContextFull) or (pause := _pause(error.response, next(tries))) is None:
                    raise
                self._busy = str(answered)
                await asyncio.sleep(pause)
            else:
                self._busy = ""
                return str(text)

    def _answered(self, response: Any) -> EndpointError:
        error = self._error(f"answered {response.status_code}: {response.text}", response.status_code)
        is_full = response.status_code != 429 and _TOO_LONG.search(response.text)
        return ContextFull(str(error)) if is_full else error

    def _error(self, what: str, status: int | None = None) -> EndpointError:
        what = " ".join((what.replace(self._key, "[key]") if self._key else what).split())[:_LONGEST_ERROR]
        if status == 401 and not self._key:
            what += f"\nNo key was sent: set {KEY_VARIABLE}, or name another variable with --api-key-env"
        return EndpointError(f"{self._base_url} {what}", status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.closing(self._runner):
            self._runner.run(self._client.close())
