"""The errors that cross package lines."""

from collections.abc import Iterable


class JailbindError(Exception):
    """An operator's mistake, a host's shortcoming or a refused call. The message says which."""


class PolicyError(JailbindError, ValueError):
    """Every mistake found in a policy and its profiles."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(self.problems))


class Refusal(JailbindError):
    """A call that will not run. A model may read `detail`, so it names no id, argv or host path."""

    def __init__(self, code: str, detail: str = "", *, approval: str | None = None) -> None:
        super().__init__(f"{code}: {detail}")
        self.code = code
        self.detail = detail
        self.approval = approval


class JailUnavailable(Refusal):
    """This host cannot build the jail that the profile states."""

    def __init__(self, cause: str) -> None:
        super().__init__("jail_unavailable", cause)


class ProgramMissing(JailUnavailable):
    """`hint` is empty, or a clause to put after a message."""

    def __init__(self, hint: str) -> None:
        super().__init__(f"the tool's program was not found{hint}")
        self.hint = hint


class ReceiptUnwritable(Refusal):
    """The log cannot take another line."""

    def __init__(self, cause: str) -> None:
        super().__init__("receipt_unwritable", cause)
