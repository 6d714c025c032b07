"""`@jailbind.tool`. The decorated module is imported again in every call's jail, so this imports nothing."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])


def tool(*, id: int, intent: str | None = None, profile: str = "python", **keys: Any) -> Callable[[F], F]:
    """Mark a typed, module-level function as a tool, for `Binder(tools=[...])`.

    The intent is its name and the description its docstring. `keys` are a policy's keys for a tool.
    """

    def mark(function: F) -> F:
        vars(function)["jailbind_tool"] = intent or function.__name__, {"id": id, "profile": profile, **keys}
        vars(function)["jailbind_call"] = lambda **arguments: function(**_typed(function, arguments))
        return function

    return mark


def _typed(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """JSON has no paths, so they arrive as text."""
    for name, value in arguments.items():
        if "Path" in str(function.__annotations__.get(name)) and "Literal" not in str(function.__annotations__[name]):
            from pathlib import Path

            arguments[name] = list(map(Path, value)) if isinstance(value, list) else Path(value)
    return arguments
