"""A tool's arguments as JSON Schema. It only informs the model: `dispatch` checks every call again."""

import json
from collections.abc import Iterator
from typing import Any

from jailbind.policy.model import Argument, Tool

_TYPES = {"path": "string", "enum": "string"}


def _notes(argument: Argument) -> Iterator[str]:
    # In words, since strict modes reject these keywords, and a Python pattern need not be an ECMAScript one.
    if argument.description:
        yield argument.description
    limits = (
        ("At least {}.", argument.min),
        ("At most {}.", argument.max),
        ("At most {} characters.", None if argument.kind == "object" else argument.max_length),
        ("At most {} items.", argument.max_items),
        ("Must match {} whole.", argument.pattern),
        ("Default: {}.", None if argument.default is None else json.dumps(argument.default, ensure_ascii=False)),
    )
    yield from (sentence.format(value) for sentence, value in limits if value is not None)


def _property(argument: Argument, nullable: bool) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": _TYPES.get(argument.kind, argument.kind)}
    if argument.kind == "object":
        schema |= {key: value for key, value in json.loads(argument.schema).items() if key not in ("$defs", "$schema")}
    if argument.kind == "enum":
        schema["enum"] = list(argument.values or ())
    if argument.type == "list":
        schema = {"type": "array", "items": schema}
    if nullable:
        schema["type"] = [schema["type"], "null"]
        if "enum" in schema:
            schema["enum"].append(None)
    if description := " ".join(_notes(argument)):
        schema["description"] = description
    return schema


def can_be_strict(tool: Tool) -> bool:
    """Strict modes take only a subset of JSON Schema, and an object's schema can be any."""
    return all(argument.kind != "object" for _, argument in tool.parameters)


def arguments_schema(tool: Tool, *, all_required: bool = False) -> dict[str, Any]:
    """With `all_required`, as OpenAI's strict mode wants it, an argument that may be left out may be null instead."""
    # A $ref starts from the top of the whole schema.
    shapes = [json.loads(argument.schema) for _, argument in tool.parameters if argument.schema]
    shared = {name: part for shape in shapes for name, part in shape.get("$defs", {}).items()}
    return {
        **({"$defs": shared} if shared else {}),
        "type": "object",
        "properties": {name: _property(arg, all_required and not arg.required) for name, arg in tool.parameters},
        "required": [name for name, argument in tool.parameters if all_required or argument.required],
        "additionalProperties": False,
    }
