"""An OpenAI-compatible chat endpoint that the operator has named. Nothing else is contacted."""

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, Self
from urllib.parse import SplitResult, urlsplit

import openai

from jailbind.errors import JailbindError

KEY_VARIABLE = "JAILBIND_API_KEY"

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# Shorter keys are placeholders for local servers, and may well occur in ordinary text.
_SHORTEST_SECRET = 16
_LONGEST_ERROR = 400


class EndpointError(JailbindError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _parsed(base_url: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        url = urlsplit(base_url)
        if "@" in url.netloc or url.query:
            raise JailbindError(f"the base URL may hold no credentials or query; put the key in {KEY_VARIABLE}")
        is_plain = base_url.isascii() and base_url.isprintable() and " " not in base_url
        if is_plain and url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    raise JailbindError(f"{base_url!r} is not a base URL; write it as http://127.0.0.1:8080/v1")


def take_key(base_url: str, variable: str | None) -> str:
    """The key for this endpoint, or "". It leaves the environment, so that no profile's `pass_env` can find it."""
    url = _parsed(base_url)
    is_openai = (url.scheme, url.netloc) == ("https", "api.openai.com")
    names = [variable] if variable else [KEY_VARIABLE, "OPENAI_API_KEY"] if is_openai else [KEY_VARIABLE]
    key = next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
    if variable and not key:
        # Not named, in case the key itself was given in place of its variable.
        raise JailbindError("the variable that --api-key-env names is not set")
    if not (key.isascii() and key.isprintable()):
        raise JailbindError("the API key holds characters that an HTTP header cannot carry")
    for name, value in list(os.environ.items()):
        if name in names or (len(key) >= _SHORTEST_SECRET and key in value):
            del os.environ[name]
    return key


@contextlib.contextmanager
def _without_openai_settings() -> Iterator[None]:
    # The client would send the account, project and custom headers in them to whichever URL it is given.
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


class Endpoint:
    def __init__(self, base_url: str, model: str, key: str, max_tokens: int | None = None) -> None:
        url = _parsed(base_url)
        self._base_url, self._key = base_url, key
        self._settings: dict[str, Any] = {"model": model}
        if max_tokens:
            # OpenAI's newer models reject the old name, and some other servers know no other.
            self._settings["max_completion_tokens" if url.hostname == "api.openai.com" else "max_tokens"] = max_tokens
        if not key:
            self._settings["extra_headers"] = {"Authorization": openai.omit}
        # A redirect, or a proxy in front of a local server, would take the conversation to a host that nobody named.
        http = openai.DefaultAsyncHttpxClient(follow_redirects=False, trust_env=url.hostname not in _LOOPBACK)
        with _without_openai_settings():
            self._client = openai.AsyncOpenAI(base_url=base_url, api_key=key or "none", http_client=http)
        # Asynchronous for the sake of one deadline over every retry, and over a reply that trickles.
        self._runner = asyncio.Runner()

    def complete(self, seconds: float, **request: Any) -> dict[str, Any]:
        """The first choice of a chat completion. Raises TimeoutError after `seconds`, or EndpointError."""
        try:
            text = self._runner.run(asyncio.wait_for(self._post(request), seconds))
        except openai.APIStatusError as error:
            raise self._error(f"answered {error.status_code}: {error.response.text}", error.status_code) from None
        except openai.OpenAIError as error:
            raise self._error(f"could not be reached: {error.__cause__ or error}") from None
        except UnicodeEncodeError:
            raise self._error("cannot be sent text that is not valid Unicode") from None
        if len(self._key) >= _SHORTEST_SECRET and self._key in text:
            raise self._error("sent the API key back; the response is dropped, to keep it from jails and receipts")
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(text):
                case {"choices": [{"message": dict()} as choice, *_]}:
                    return dict(choice)
        raise self._error(f"did not send a chat completion: {text}")

    async def _post(self, request: dict[str, Any]) -> str:
        raw = await self._client.chat.completions.with_raw_response.create(**self._settings, **request)
        return str(raw.text)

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
