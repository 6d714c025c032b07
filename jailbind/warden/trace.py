"""Records what a traced call does. It only looks: the broker has decided already."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.cell import Cell


class Tracer:
    def __init__(self, cell: Cell) -> None:
        self._counts: dict[str, int] = {}
        self._denied: dict[str, int] = {}

    def saw(self, notice: Notice, name: str) -> None:
        self._counts[name] = self._counts.get(name, 0) + 1

    def denied(self, notice: Notice, name: str) -> None:
        self._denied[name] = self._denied.get(name, 0) + 1

    def close(self) -> dict[str, Any]:
        return {"trace": {"syscalls": self._counts, "denied": self._denied}}
