"""JSON Schema from the dataclasses that define a format, so that the two cannot drift apart."""

import dataclasses
import inspect
from collections.abc import Mapping
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def schema_of(cls: object, title: str | None = None) -> dict[str, Any]:
    """The schema of a dataclass, or of a union of them.

    A class's docstring becomes its description. A field's `metadata={"schema": {...}}` adds keywords.
    """
    named = {"title": title} if title else {}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **named, **describe(cls)}


def alternatives(hint: object) -> tuple[Any, ...]:
    """The members of a union; any other type is its own only member."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


def describe(hint: Any) -> dict[str, Any]:
    """Raises TypeError for a type that JSON cannot hold."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any or hint is object:
        return {}
    if hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    if len(alternatives(hint)) > 1:
        return {"anyOf": [describe(member) for member in arguments]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (list, frozenset) or (origin is tuple and arguments[1:] == (...,)):
        return {"type": "array", "items": describe(arguments[0])}
    if origin in (Mapping, dict) and arguments[0] is str:
        return {"type": "object", "additionalProperties": describe(arguments[1])}
    if hint in (dict, list):
        return {"type": "object" if hint is dict else "array"}
    if isinstance(hint, type) and issubclass(hint, Enum):
        return {"enum": [member.value for member in hint]}
    if is_typeddict(hint):
        properties = {name: describe(inner) for name, inner in get_type_hints(hint).items()}
        required = sorted(hint.__required_keys__)
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _describe_class(hint)
    raise TypeError(f"no JSON Schema for {hint!r}")


def _describe_class(cls: type[Any]) -> dict[str, Any]:
    hints = get_type_hints(cls)
    fields = [field for field in dataclasses.fields(cls) if field.init]
    # A dataclass without a docstring gets its signature as one, which differs between Python versions.
    doc = inspect.cleandoc(cls.__doc__ or "")
    return {
        **({"description": doc} if doc and not doc.startswith(f"{cls.__name__}(") else {}),
        "type": "object",
        "properties": {field.name: _describe_field(field, hints[field.name]) for field in fields},
        "required": [field.name for field in fields if is_required(field)],
        "additionalProperties": False,
    }


def _describe_field(field: dataclasses.Field[Any], hint: object) -> dict[str, Any]:
    schema = describe(hint)
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    # None stands for "not set", which a TOML file cannot spell.
    if default is not dataclasses.MISSING and default is not None:
        schema["default"] = _plain(default)
    return {**schema, **field.metadata.get("schema", {})}


def _plain(value: object) -> object:
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, frozenset):
        value = sorted(value)
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value
