"""Apart from the client, so that services on ports work without the mcp package."""


class Interrupted(Exception):
    """No answer came. `outcome` is "timeout", "cancelled" or "lost", and `why` follows "the server"."""

    def __init__(self, outcome: str, why: str | None = None) -> None:
        self.outcome = outcome
        self.why = why
