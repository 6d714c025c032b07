"""A pin: one exact call, or one exact diff, that waits for a person or that a person has approved."""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

from jailbind.fs.change import Change

VERSION = 1


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, kw_only=True)
class Pin:
    # "call" runs the tool. "diff" makes `changes`, and runs nothing else.
    kind: Literal["call", "diff"]
    intent: str
    tool_id: int
    args: Mapping[str, Any]
    workspace: str
    policy_sha256: str
    # The present digest of each file that the call names, by its relative path; None for one that is absent.
    files: Mapping[str, str | None]
    changes: tuple[Change, ...] = ()
    # For the person's eyes, and for `approve --run`. They follow from the fields above, or do not affect the call.
    argv: tuple[str, ...] = ()
    stdin: str = ""
    reach: tuple[str, ...] = ()
    policy: str | None = None
    receipts: str | None = None
    lifetime: float = 0
    # Set by the store, from the pin's file.
    expires: float = 0

    @cached_property
    def subject(self) -> str:
        """Names the call, whatever the state of the files."""
        return _hash([self.kind, self.tool_id, self.args, self.workspace, self.policy_sha256])

    @cached_property
    def digest(self) -> str:
        """Covers everything that the person approves."""
        changes = [
            (change.path, change.before, change.after, change.mode, *([change.source] if change.source else []))
            for change in self.changes
        ]
        return _hash([self.subject, self.files, changes])

    @property
    def id(self) -> str:
        """For people to type. It only finds a pin: what is approved and claimed is the whole digest."""
        return self.digest[:12]

    def to_json(self) -> bytes:
        fields = asdict(self)
        del fields["expires"]
        for change in fields["changes"]:
            change["content"] = None if change["content"] is None else base64.b64encode(change["content"]).decode()
        return json.dumps({"v": VERSION, **fields}).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Pin":
        """Raises ValueError for anything but a pin of a known version."""
        try:
            fields = json.loads(text)
            if fields.pop("v") != VERSION:
                raise ValueError("a pin of another version")
            for change in fields["changes"]:
                change["content"] = None if change["content"] is None else base64.b64decode(change["content"])
            fields["changes"] = [Change(**change) for change in fields["changes"]]
            fields.update({key: tuple(fields[key]) for key in ("changes", "argv", "reach")})
            return cls(**fields)
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError("not a pin") from error
