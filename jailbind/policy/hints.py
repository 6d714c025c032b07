"""A function's type hints -> its arguments in a policy; and, in the jail, JSON values -> those types."""

import types
import typing
from collections.abc import Callable, Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def _present(hint: Any) -> list[Any]:
    return [each for each in get_args(hint) if each is not type(None)]


def _is_optional(hint: Any) -> bool:
    return get_origin(hint) in (typing.Union, types.UnionType) and len(_present(hint)) == 1


def _is_a(hint: Any, kind: type) -> bool:
    return isinstance(hint, type) and issubclass(hint, kind)


def _members(hint: Any) -> dict[str, Enum]:
    """By their values if those are all text, and else by their names."""
    by_value = all(isinstance(member.value, str) for member in hint)
    return {member.value if by_value else member.name: member for member in hint}


def _is_object(hint: Any) -> bool:
    is_mapping = (get_origin(hint) or hint) in (dict, Mapping)
    return is_mapping or typing.is_typeddict(hint) or hasattr(hint, "__dataclass_fields__")


def keys_for(hint: Any) -> dict[str, Any]:
    """Raises TypeError for a type that no argument can have."""
    origin, inner = get_origin(hint), _present(hint)
    if origin is Annotated:
        return keys_for(inner[0]) | (inner[1] if isinstance(inner[1], dict) else {"description": str(inner[1])})
    if _is_optional(hint):
        return keys_for(inner[0])
    if origin is Literal or _is_a(hint, Enum):
        return {"type": "enum", "values": inner or list(_members(hint))}
    if origin is list and inner:
        item = keys_for(inner[0])
        return item | {"type": "list", "items": item["type"]}
    if _is_a(hint, PurePath):
        return {"type": "path"}
    if hasattr(hint, "model_json_schema"):
        return {"type": "object", "schema": hint.model_json_schema()}
    if _is_object(hint):
        from jailbind.schema import describe

        return {"type": "object", "schema": describe(hint)}
    if hint not in _TYPES:
        raise TypeError
    return {"type": _TYPES[hint]}


def _converted(value: Any, hint: Any) -> Any:
    if _is_optional(hint):
        return _converted(value, _present(hint)[0])
    if get_origin(hint) is list:
        return [_converted(item, get_args(hint)[0]) for item in value]
    if _is_a(hint, Enum):
        return _members(hint)[value]
    if _is_a(hint, PurePath):
        return Path(value)
    if hasattr(hint, "model_validate"):
        return hint.model_validate(value)
    if _is_object(hint):
        from cattrs.preconf.json import make_converter

        return make_converter().structure(value, hint)
    return value


def converted(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    hints = typing.get_type_hints(function)
    return {name: _converted(value, hints.get(name)) for name, value in arguments.items()}
