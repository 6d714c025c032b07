"""Masking, in all that a call gives back, the `pass_env` values that look like secrets."""

import os
import re
from collections.abc import Mapping
from typing import Any

from jailbind.jail.handle import OnOutput
from jailbind.protocol import Observation, Output
from jailbind.proxy.masking import SHORTEST, Mask, begun

_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|(^|_)(KEY|PASS|PWD|PAT|AUTH|DSN|COOKIE)S?(_|$)"
)
# Such a variable says where a secret is, or whose.
_POINTER_NAME = re.compile(r"^PWD$|_(FILE|PATH|DIR|SOCK|URL|HOST|USER|USERNAME|NAME|TYPE|METHOD|MODE)$")
_ISSUED = re.compile(
    r"(gh[pousr]_|github_pat_|glpat-|[sr]k[-_]|xox[a-z]-|npm_|pypi-|hf_|A[KS]IA|AIza|eyJ)[\w.+/=-]{12,}"
)
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=(.*[0-9]){2})[A-Za-z0-9+_=-]{24,}")
_PASSWORD_IN_URL = re.compile(r"://[^/@:\s]*:([^/\s]+)@")
# Less of a secret than this, left at a cut in the output, says next to nothing and is mostly chance.
_SHORTEST_PART = 4


def _secrets_in(name: str, value: str) -> list[str]:
    named = _SECRET_NAME.search(name.upper()) and not _POINTER_NAME.search(name.upper())
    is_path = value.startswith("/") and os.path.exists(value)
    if (named and not is_path) or _ISSUED.fullmatch(value) or _RANDOM.fullmatch(value) or "PRIVATE KEY-----" in value:
        return [value]
    # A short password is masked only where it stands in its URL.
    return [text for found in _PASSWORD_IN_URL.finditer(value) for text in (found[1], found[0][3:-1])]


def _label(name: str, size: int) -> bytes:
    """As long as the secret, so that sizes and offsets stay true."""
    labels = (f"[jailbind masked ${name}]", f"[masked ${name}]", "[masked]")
    return next(label for label in labels if len(label) <= size).encode().ljust(size, b"*")


class Screen:
    def __init__(self, labels: Mapping[bytes, bytes]) -> None:
        self._labels = labels
        self._mask = Mask(labels)

    @classmethod
    def of(cls, passed: Mapping[str, str]) -> "Screen | None":
        found = {os.fsencode(text): name for name, value in passed.items() for text in _secrets_in(name, value.strip())}
        labels = {secret: _label(name, len(secret)) for secret, name in found.items() if len(secret) >= SHORTEST}
        return cls(labels) if labels else None

    def live(self, on_output: OnOutput) -> "Live":
        return Live(self._labels, on_output)

    def _output(self, output: Output) -> Output:
        head, tail = output.head, output.tail
        if not output.omitted:
            whole = self._mask.whole(head + tail)
            return output._replace(head=whole[: len(head)], tail=whole[len(head) :])
        head, tail = self._mask.whole(head), self._mask.whole(tail)
        if (part := max(begun(head, secret) for secret in self._labels)) >= _SHORTEST_PART:
            head = head[:-part] + b"*" * part
        if (part := max(begun(tail[::-1], secret[::-1]) for secret in self._labels)) >= _SHORTEST_PART:
            tail = b"*" * part + tail[part:]
        return output._replace(head=head, tail=tail)

    def _masked(self, value: Any) -> Any:
        if isinstance(value, Output):
            return self._output(value)
        if isinstance(value, str):
            return os.fsdecode(self._mask.whole(os.fsencode(value)))
        if isinstance(value, dict):
            return {self._masked(key): self._masked(inner) for key, inner in value.items()}
        return type(value)(map(self._masked, value)) if type(value) in (list, tuple) else value

    def observation(self, seen: Observation) -> Observation:
        """Not only the output: a tool chooses the hosts, paths and programs that its receipt lists."""
        # A host's name is recorded in lower case.
        lowered = Screen({secret.lower(): label for secret, label in self._labels.items()})
        hosts = {field: lowered._masked(getattr(seen, field)) for field in ("destinations", "denials")}
        return Observation(*map(self._masked, seen._replace(**hosts)))


class Live:
    """Passes output on as it comes, masked."""

    def __init__(self, labels: Mapping[bytes, bytes], on_output: OnOutput) -> None:
        self._masks = {1: Mask(labels), 2: Mask(labels)}
        self._on_output = on_output

    def __call__(self, stream: int, data: bytes) -> None:
        if data := self._masks[stream].feed(data):
            self._on_output(stream, data)

    def flush(self) -> None:
        for stream, mask in self._masks.items():
            if data := mask.flush():
                self._on_output(stream, data)
