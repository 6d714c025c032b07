"""A pin: one exact call, or one exact diff, that waits for a person or that a person has approved."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from jailbind.fs.change import Change

VERSION = 1
# Stored only where they have a value.
_SELDOM = ("draft", "draft_sha256", "run_by", "ran", "formerly")


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def change_to_json(change: Change) -> dict[str, Any]:
    """What only folders and moves have is left out of other changes, as it was before there were any."""
    content = None if change.content is None else base64.b64encode(change.content).decode()
    fields = {name: getattr(change, name) for name in change.__dataclass_fields__} | {"content": content}
    return {key: value for key, value in fields.items() if value or key in ("path", "before", "content", "mode")}


def change_from_json(fields: dict[str, Any]) -> Change:
    content = None if fields["content"] is None else base64.b64decode(fields["content"])
    return replace(Change(**fields), content=content)


def changes_digest(subject: str, files: Mapping[str, str | None], changes: Sequence[Change]) -> str:
    rows = [(c.path, c.before, c.after, c.mode, *([c.source] if c.source else [])) for c in changes]
    return _hash([subject, files, rows])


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
    # The draft that a call would run on, and the digest of all that it holds.
    draft: str | None = None
    draft_sha256: str | None = None
    # For the person's eyes, and for `approve --run`. They follow from the fields above, or do not affect the call.
    argv: tuple[str, ...] = ()
    stdin: str = ""
    reach: tuple[str, ...] = ()
    # For each file that runs by itself, what runs it.
    run_by: Mapping[str, str] = field(default_factory=dict)
    # The exit status and output of the tool that made the diff, which the call gives back once it is applied.
    ran: Mapping[str, Any] = field(default_factory=dict)
    # The digests of the pins that this one has taken the place of, by which it is still found.
    formerly: Sequence[str] = ()
    policy: str | None = None
    receipts: str | None = None
    lifetime: float = 0
    # Set by the store, from the pin's file.
    expires: float = 0

    @cached_property
    def subject(self) -> str:
        """Names the call, whatever the state of the files."""
        draft = [self.draft, self.draft_sha256] if self.draft else []
        return _hash([self.kind, self.tool_id, self.args, self.workspace, self.policy_sha256, *draft])

    @cached_property
    def digest(self) -> str:
        """Covers everything that the person approves."""
        return changes_digest(self.subject, self.files, self.changes)

    @property
    def id(self) -> str:
        """For people to type. It only finds a pin: what is approved and claimed is the whole digest."""
        return self.digest[:12]

    def to_json(self) -> bytes:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "expires"}
        fields = {key: value for key, value in fields.items() if value or key not in _SELDOM}
        fields["changes"] = [change_to_json(change) for change in self.changes]
        return json.dumps({"v": VERSION, **fields}).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Pin":
        """Raises ValueError for anything but a pin of a known version."""
        try:
            fields = json.loads(text)
            if fields.pop("v") != VERSION:
                raise ValueError("a pin of another version")
            fields["changes"] = map(change_from_json, fields["changes"])
            fields.update({key: tuple(fields[key]) for key in ("changes", "argv", "reach")})
            return cls(**fields)
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError("not a pin") from error
