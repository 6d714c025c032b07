"""Arguments of type "object": nested JSON, held to a depth and to a JSON Schema. No I/O."""

import functools
import json
from typing import Any

DEFAULT_DEPTH, DEEPEST = 8, 64
_LONGEST_CAUSE = 200


@functools.lru_cache(256)
def _validator(schema: str) -> Any:
    # Only here, because importing it would double the time of a cold call.
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    parsed = json.loads(schema)
    # With an empty registry, a $ref is never fetched.
    return validators.validator_for(parsed, Draft202012Validator)(parsed, registry=Registry())


def _references(schema: object) -> list[object]:
    inner = list(schema.values()) if isinstance(schema, dict) else schema if isinstance(schema, list) else []
    own = [schema["$ref"]] if isinstance(schema, dict) and isinstance(schema.get("$ref"), str) else []
    return [*own, *(reference for part in inner for reference in _references(part))]


def schema_text(written: object) -> str:
    """A table, or JSON text for what TOML cannot spell, as JSON text. Raises ValueError."""
    from jsonschema import SchemaError

    try:
        schema = json.loads(written) if isinstance(written, str) else written
        if not isinstance(schema, dict):
            raise ValueError("it is not an object")
        validator = _validator(text := json.dumps(schema, allow_nan=False))
        validator.check_schema(schema)
    except (SchemaError, TypeError, RecursionError) as error:
        raise ValueError(getattr(error, "message", error)) from None
    for reference in _references(schema):
        if reference not in [f"#/$defs/{name}" for name in schema.get("$defs", ())]:
            raise ValueError(f"the $ref {reference!r} names nothing in its own $defs")
    return text


def _is_deeper(value: object, most: int) -> bool:
    level = [value]
    for _ in range(most + 1):
        if not (nested := {id(each): each for each in level if isinstance(each, dict | list | tuple)}.values()):
            return False
        level = [inner for each in nested for inner in (each.values() if isinstance(each, dict) else each)]
    return True


def checked(value: object, schema: str | None, depth: int, longest: int) -> dict[str, Any]:
    """A copy of the value. Raises ValueError with a phrase that follows the argument's name."""
    try:
        # A command line has only text.
        value = json.loads(value) if isinstance(value, str) and len(value) <= longest else value
    except (ValueError, RecursionError):
        raise ValueError("must be an object") from None
    if not isinstance(value, dict):
        raise ValueError("must be an object")
    if _is_deeper(value, depth):
        raise ValueError(f"is nested more than {depth} deep")
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False).encode().decode()
    except (TypeError, ValueError):
        raise ValueError("must hold only JSON values and valid Unicode") from None
    if len(text) > longest:
        raise ValueError(f"is longer than {longest} characters as JSON")
    copy: dict[str, Any] = json.loads(text)
    if schema and (error := next(_validator(schema).iter_errors(copy), None)):
        raise ValueError(
            f"does not fit its schema at {error.json_path[:_LONGEST_CAUSE]}: {error.message[:_LONGEST_CAUSE]}"
        )
    return copy
