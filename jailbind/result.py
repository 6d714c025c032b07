"""What a call gives back."""

from dataclasses import dataclass
from typing import Any

_ENDINGS = {
    "timeout": "the tool ran out of time",
    "cancelled": "the call was cancelled",
    "setup_failed": "the tool could not be started",
    "lost": "the tool's supervisor died",
}


def _few(paths: list[str]) -> str:
    return ", ".join(paths[:20]) + (f" and {len(paths) - 20} more" if len(paths) > 20 else "")


@dataclass(frozen=True, kw_only=True)
class Result:
    # The call's last line in the log. Empty if not even a refusal could be written.
    receipt: dict[str, Any]
    error: str | None = None
    detail: str | None = None
    outcome: str | None = None
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    approval: str | None = None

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

    def for_model(self) -> str:
        """The only thing that a model is ever shown: no id, argv or receipt, and no hint of another name."""
        # These two describe the host, which is the operator's business.
        detail = None if self.error in ("jail_unavailable", "receipt_unwritable") else self.detail
        refusal = self.error and ": ".join(
            filter(None, ("failed" if self.error == "write_failed" else "refused", self.error, detail))
        )
        changed = self.receipt.get("changed") or {}
        changes = "; ".join(f"{verb} {_few(paths)}" for verb, paths in changed.items() if paths)
        ending = self.ending()
        parts = [
            self.stdout,
            self.stderr and f"[stderr]\n{self.stderr}",
            ending and f"[{ending}]",
            changes and f"[{changes}]",
            refusal,
        ]
        *before, last = [part for part in parts if part] or ["[no output]"]
        text = "".join(part if part.endswith("\n") else f"{part}\n" for part in before) + last
        # A file's name need not be UTF-8, and a provider's client cannot send what that decodes to.
        return text.encode(errors="backslashreplace").decode()
