"""Whether a server's tool still takes what the policy says that it does. No I/O."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jailbind.policy.model import Argument, Tool

Schema = Mapping[str, Any]

_WORDING = frozenset(("description", "title", "examples", "$comment"))
_BY_NAME = frozenset(("properties", "patternProperties", "dependentSchemas", "$defs", "definitions"))
_LITERAL = frozenset(("default", "const", "enum"))
_JSON_TYPES = {"path": "string", "enum": "string", "list": "array"}
_DEEPEST_REFERENCE = 8


class Listed(NamedTuple):
    """One of a server's tools, in its own words. No model sees them."""

    description: str
    schema: Schema


def unworded(schema: Any) -> Any:
    """The schema without its prose, which changes nothing about what it accepts."""
    if isinstance(schema, list):
        return [unworded(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    for key, part in schema.items():
        if key in _BY_NAME and isinstance(part, dict):
            kept[key] = {name: unworded(inner) for name, inner in part.items()}
        elif key not in _WORDING:
            kept[key] = part if key in _LITERAL else sorted(required(schema)) if key == "required" else unworded(part)
    return kept


def digest(schema: Schema) -> str:
    return hashlib.sha256(json.dumps(unworded(schema), sort_keys=True).encode()).hexdigest()


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def properties(schema: Schema) -> dict[str, Schema]:
    return {name: _table(part) for name, part in _table(schema.get("properties")).items()}


def required(schema: Schema) -> list[str]:
    return [name for name in _list(schema.get("required")) if isinstance(name, str)]


def definitions(root: Schema) -> dict[str, Any]:
    return _table(root.get("definitions")) | _table(root.get("$defs"))


def alternatives(schema: object, root: Schema) -> list[dict[str, Any]]:
    """The forms that a value other than null may take, each with at most one `type`."""
    found, level = [], [_table(schema)]
    for _ in range(_DEEPEST_REFERENCE):
        deeper: list[object] = []
        for form in level:
            if isinstance(reference := form.get("$ref"), str):
                deeper.append(definitions(root).get(reference.rpartition("/")[2]))
            elif isinstance(form.get("type"), list):
                deeper += [form | {"type": kind} for kind in form["type"]]
            elif "type" not in form and (parts := _list(form.get("anyOf") or form.get("oneOf") or form.get("allOf"))):
                deeper += parts
            elif form.get("type") != "null":
                found.append(form)
        level = [_table(form) for form in deeper[:64]]
    return found


def _takes(schema: Schema, root: Schema, argument: Argument) -> bool:
    kind = _JSON_TYPES.get(argument.type, argument.type)
    fitting = (None, kind, "number" if kind == "integer" else "integer" if kind == "number" else None)
    return any(form.get("type") in fitting for form in alternatives(schema, root))


def _misfits(tool: Tool, schema: Schema) -> Iterator[str]:
    assert tool.remote
    renames, fixed, theirs = dict(tool.remote.renames), json.loads(tool.remote.fixed), properties(schema)
    sent = {renames.get(name, name): argument for name, argument in tool.parameters}
    for name in required(schema):
        if name not in sent and name not in fixed:
            yield f"it requires {name!a}, which the policy does not declare"
    for name in (*sent, *fixed):
        if name not in theirs and "properties" in schema and not schema.get("additionalProperties"):
            yield f"it takes no {name!a}"
        elif name in theirs and name in sent and not _takes(theirs[name], schema, sent[name]):
            yield f"its {name!a} is not of the type {sent[name].type}"


def differences(tool: Tool, listing: Mapping[str, Listed], earlier: str | None = None) -> list[str]:
    """How the server's tool departs from the policy, or else from the digest that it had `earlier`.

    These quote the server, so they are for the operator alone.
    """
    assert tool.remote
    if not (listed := listing.get(tool.remote.name)):
        return [f"it is not among the server's tools, which are {', '.join(map(ascii, [*listing][:50])) or 'none'}"]
    found = list(_misfits(tool, listed.schema))
    if (pinned := tool.remote.schema_sha256 or earlier) and pinned != (now := digest(listed.schema)):
        renames = dict(tool.remote.renames)
        known = {*(renames.get(name, name) for name in tool.args), *json.loads(tool.remote.fixed)}
        found += [
            f"it has an optional {name!a}"
            for name in properties(listed.schema).keys() - known - {*required(listed.schema)}
        ]
        found.append(f"its schema_sha256 is now {now}")
    return found
