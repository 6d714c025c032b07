"""What a call gives back, and how it is put to a model."""

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

from jailbind import cuts
from jailbind.text import printable

Outcome = Literal["exited", "signaled", "timeout", "limit", "cancelled", "setup_failed", "lost"]
RefusalCode = Literal[
    "unknown_intent",
    "intent_not_allowed",
    "invalid_arguments",
    "path_not_allowed",
    "approval_required",
    "run_halted",
    "jail_unavailable",
    "service_unavailable",
    "receipt_unwritable",
]
ErrorCode = Literal[RefusalCode, "write_failed"]

_ENDINGS = {
    "timeout": "the tool ran out of time",
    "cancelled": "the call was cancelled",
    "setup_failed": "the tool could not be started",
    "lost": "the tool's supervisor or service died",
}
_MISSED = r"(?i)permission|EACCES|not ?found|cannot find|no module|ImportError|no such"
_ESCAPED = "a backslash was put before each line of the output that looks like one of jailbind's own notes"


def few(names: Iterable[str], most: int = 20) -> str:
    """The first names, and a count of the rest."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


@functools.cache
def _imitation() -> re.Pattern[str]:
    """The start of a line that could pass for one of those that `for_model` adds."""
    unseen = r"[ \t\xa0\xad\u2000-\u200f\u202a-\u202f\u2060-\u206f\u3000\ufeff]*+"
    # Other alphabets have letters that look the same.
    name = unseen.join(rf"[{letter}{letter.upper()}\u0131-\u052f\uff21-\uff5a]" for letter in "jailbind")
    bracketed = [
        rf"{unseen}{name}{unseen}[:\uff1a]",
        r"(?:stderr|no output|exit status \d+|killed by signal \d+|the tool passed its \w+ limit)\]",
        r"(?:created|modified|deleted) .*\]$",
        *(f"{outcome}: {ending}" for outcome, ending in _ENDINGS.items()),
    ]
    refusal = rf"(?:refused|failed): (?:{'|'.join(get_args(ErrorCode))})"
    start = r"(?:\A|(?<=[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]))"
    return re.compile(rf"{start}(?={unseen}(?:[\[\uff3b](?:{'|'.join(bracketed)})|{refusal}))", re.MULTILINE)


def _escaped(output: str, was_cut: bool) -> str:
    if not was_cut and "bytes omitted" in output:
        output = re.sub(rf"(?m)^(?={cuts.GAP})", r"\\", output)
    suspect = "[" in output or "\uff3b" in output or "ed: " in output
    return _imitation().sub(r"\\", output) if suspect else output


@dataclass(frozen=True, kw_only=True)
class Result:
    # The call's last line in the log. Empty if not even a refusal could be written.
    receipt: dict[str, Any]
    error: ErrorCode | None = None
    detail: str | None = None
    outcome: Outcome | None = None
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    approval: str | None = None
    # jailbind's own words about the call, such as which lines were shown. Each is a clause without a full stop.
    notes: tuple[str, ...] = ()
    # The hidden files that the tool was kept from, relative to the workspace.
    withheld: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.error is None and self.outcome == "exited" and self.exit_code == 0

    def ending(self) -> str | None:
        """How the tool ended, unless it exited with 0."""
        if self.outcome == "exited":
            return f"exit status {self.exit_code}" if self.exit_code else None
        if self.outcome == "signaled":
            return f"killed by signal {self.receipt.get('signal')}"
        if self.outcome == "limit":
            return f"the tool passed its {self.receipt.get('limit')} limit"
        return self.outcome and f"{self.outcome}: {_ENDINGS[self.outcome]}"

    def _denied(self, kind: str) -> list[dict[str, Any]]:
        """The latest first, since it is the likeliest cause."""
        return [row for row in reversed(self.receipt.get("denials") or ()) if row["kind"] == kind]

    def _could_matter(self, row: dict[str, Any]) -> bool:
        """Runtimes shrug off some denials in every run. To name those would excuse code that is simply wrong."""
        if row["access"] == "list":
            # They list each folder on a search path, which matters only if something was then missed.
            return re.search(_MISSED, self.stdout + self.stderr) is not None
        return "/__pycache__" not in row["what"]

    def _denials(self) -> Iterator[str]:
        # The proxy's refusals are among the destinations alone.
        refused = [to["address"] for to in self.receipt.get("destinations") or () if not to["allowed"]]
        if addresses := dict.fromkeys([*(row["what"] for row in self._denied("connection")), *refused]):
            yield f"connecting to {few(addresses, 5)}"
        rows = filter(self._could_matter, self._denied("path"))
        if paths := dict.fromkeys(f"{row['what'][:200]} ({row['access']})" for row in rows):
            yield few(paths, 5)
        counted = self.receipt.get("denied_syscalls") if self.receipt.get("denials") is None else None
        if syscalls := dict.fromkeys(counted or (row["what"] for row in self._denied("syscall"))):
            yield f"the system call{'s' * (len(syscalls) > 1)} {few(syscalls, 5)}"

    def all_notes(self) -> list[str]:
        """`notes`, with what was withheld and, if the tool failed, what the jail was seen to deny."""
        notes = list(self.notes)
        if self.withheld:
            notes.append(f"withheld as secret, so the content was not read: {few(self.withheld)}")
        if self.outcome and not (self.ok or self.error) and (denied := "; ".join(self._denials())):
            notes.append(f"the jail denied {denied}. If that caused the failure, the code may be correct")
        if self._denied("check"):
            notes.append("AddressSanitizer ran without its leak check, which cannot work in the jail")
        return [printable(note) for note in notes]

    def _size_before_cut(self, name: str) -> int:
        """0 if the warden left nothing out."""
        stream = self.receipt.get(name)
        return stream["bytes"] if stream and stream["truncated"] else 0

    def for_model(self) -> str:
        """The only thing that a model is ever shown: no id, argv or receipt, and no hint of another name."""
        # These two describe the host, which is the operator's business.
        detail = None if self.error in ("jail_unavailable", "receipt_unwritable") else self.detail
        refusal = self.error and ": ".join(
            filter(None, ("failed" if self.error == "write_failed" else "refused", self.error, detail))
        )
        changed = self.receipt.get("changed") or {}
        changes = "; ".join(f"{verb} {few(paths)}" for verb, paths in changed.items() if paths)
        ending, notes = self.ending(), self.all_notes()
        sizes = [self._size_before_cut(name) for name in ("stdout", "stderr")]
        streams = [_escaped(text, bool(size)) for text, size in zip((self.stdout, self.stderr), sizes, strict=True)]
        if streams != [self.stdout, self.stderr]:
            notes.append(_ESCAPED)
        stdout, stderr = cuts.fitted(streams, sizes)
        parts = [
            stdout,
            stderr and f"[stderr]\n{stderr}",
            ending and f"[{ending}]",
            changes and f"[{printable(changes)}]",
            *(f"[jailbind: {note}]" for note in notes),
            refusal and printable(refusal),
        ]
        *before, last = [part for part in parts if part] or ["[no output]"]
        text = "".join(part if part.endswith("\n") else f"{part}\n" for part in before) + last
        # A file's name need not be UTF-8, and a provider's client cannot send what that decodes to.
        return text.encode(errors="backslashreplace").decode()
