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

    stderr = ""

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


class ServiceUnavailable(Refusal):
    """A service that the call needs did not start, or does not fit the policy. `output` is what it printed."""

    def __init__(self, cause: str, output: str = "", *, is_for_model: bool = True) -> None:
        super().__init__("service_unavailable", cause)
        self._output = output
        self.stderr = output if is_for_model else ""

    def explained(self) -> list[str]:
        """For the operator: the cause, and the last lines of the output."""
        return [self.detail, *filter(None, map(str.strip, self._output.splitlines()[-20:]))]


class ReceiptUnwritable(Refusal):
    """The log cannot take another line."""

    def __init__(self, cause: str) -> None:
        super().__init__("receipt_unwritable", cause)
