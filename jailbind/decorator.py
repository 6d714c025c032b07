"""`@jailbind.tool`. The decorated module is imported again in every call's jail, so this imports nothing."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])

_PLAIN = (str, int, float, bool, dict, "str", "int", "float", "bool", "dict")


def tool(*, id: int, intent: str | None = None, profile: str = "python", **keys: "Any") -> "Callable[[F], F]":
    """Mark a typed, module-level function as a tool, for `Binder(tools=[...])`.

    The intent is its name and the description its docstring. `keys` are a policy's keys for a tool.
    """

    def mark(function: "F") -> "F":
        vars(function)["jailbind_tool"] = intent or function.__name__, {"id": id, "profile": profile, **keys}
        vars(function)["jailbind_call"] = lambda **arguments: function(**_typed(function, arguments))
        return function

    return mark


def _typed(function: "Callable[..., Any]", arguments: "dict[str, Any]") -> "dict[str, Any]":
    """Arguments arrive as JSON, which has no paths, enums or classes."""
    if all(function.__annotations__.get(name) in _PLAIN for name in arguments):
        return arguments
    from jailbind.policy.hints import converted

    return converted(function, arguments)
