"""A server's tools as policy text, for an operator to read and cut down. No I/O."""

import itertools
import json
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

import tomli_w

from jailbind.jail.places import PLACES
from jailbind.policy import objects
from jailbind.services import schemas
from jailbind.services.schemas import Listed, Schema

_LONGEST_DESCRIPTION = 2000
_KINDS = "string", "integer", "number", "boolean", "object", "array"
_HEADER = """\
# Delete the tools that a model should not have. The descriptions are the server's own words, and a model will
# see them, so read them. A server's hints are not trusted: every tool starts as one that may change things.
# For a tool that only reads, set mutating = false and gate = "open".
# For one whose only effect is on files, set ask_first = false, and a person is asked just once, with the diff.
"""


class _Untyped(Exception):
    """No type of argument holds this value."""


def _visible(text: str) -> str:
    """Within TOML's quotes an escape means the same character, and cannot hide from the reader."""
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(key)} = {_value(inner)}' for key, inner in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return _visible(tomli_w.dumps({"v": value})[4:-1])


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _prose(text: object) -> str:
    return " ".join(text.split())[:_LONGEST_DESCRIPTION] if isinstance(text, str) else ""


def _unused(wanted: str, taken: Container[str]) -> str:
    candidates = (wanted[:60] + (f"_{number}" if number > 1 else "") for number in itertools.count(1))
    return next(name for name in candidates if name not in taken)


def _object(form: Schema, root: Schema) -> dict[str, Any]:
    whole = {key: part for key, part in form.items() if key != "description"}
    if '"$ref"' in json.dumps(whole):
        whole["$defs"] = schemas.definitions(root)
    try:
        return {"schema": objects.schema_text(json.dumps(whole).replace('"#/definitions/', '"#/$defs/'))}
    except ValueError:
        return {"schema": '{"type": "object"}'}  # The server still checks it.


def _typed(schema: object, root: Schema, in_list: bool = False) -> dict[str, Any]:
    forms = schemas.alternatives(schema, root)
    choices = [choice for form in forms for choice in form.get("enum") or [form.get("const", form)]]
    if choices and all(isinstance(choice, str) for choice in choices):
        return {"type": "enum", "values": choices}
    # Of several forms, a model is given the first that has a type here. What says nothing of its form gets text.
    for form in forms:
        kind = form.get("type", "object" if "properties" in form else "string")
        if kind not in _KINDS or (in_list and kind in ("array", "boolean")):
            continue
        if kind == "array":
            item = _typed(form.get("items"), root, in_list=True)
            return {"type": "list", "items": item.pop("type"), **item}
        if kind == "object":
            alike = [other for other in forms if other.get("type", "object") == "object"]
            return {"type": kind, **_object(form if len(alike) == 1 else {"anyOf": alike}, root)}
        bounds = {"min": form.get("minimum"), "max": form.get("maximum")} if kind in ("integer", "number") else {}
        return {
            "type": kind,
            **{key: bound for key, bound in bounds.items() if type(bound) is int and abs(bound) < 1e15},
        }
    raise _Untyped


def _tool(service: str, name: str, listed: Listed, intent: str, number: int) -> Iterator[str]:
    renames: dict[str, str] = {}
    lines, names = [], {*PLACES}
    for theirs, schema in schemas.properties(listed.schema).items():
        is_required = theirs in schemas.required(listed.schema)
        try:
            argument = _typed(schema, listed.schema)
        except (_Untyped, TypeError):
            if is_required:
                yield f"# The tool {_value(name)} is left out: its argument {_value(theirs)} has no type here."
                return
            lines.append(f"# The optional argument {_value(theirs)} is left out: it has no type here.")
            continue
        names.add(ours := _unused(re.sub(r"^(?=\d|$)|\W", "_", theirs, flags=re.ASCII), names))
        renames |= {} if ours == theirs else {ours: theirs}
        argument |= {} if is_required else {"optional": True}
        argument |= {"description": prose} if (prose := _prose(schema.get("description"))) else {}
        lines.append(f"args.{ours} = {_value(argument)}")
    table = {"id": number, "description": _prose(listed.description), "service": service, "call": name}
    table |= {"schema_sha256": schemas.digest(listed.schema), "mutating": True, "gate": "human", "ask_first": True}
    yield f"[tools.{intent}]"
    yield from (
        f"{key} = {_value(value)}" for key, value in (table | ({"rename_args": renames} if renames else {})).items()
    )
    yield from lines


def policy_text(
    name: str,
    service: Mapping[str, Any],
    listing: Mapping[str, Listed],
    taken: Mapping[str, int],
    earlier: Mapping[str, tuple[str, int]],
) -> str:
    """`taken` has the policy's other intents and ids. A tool keeps the intent and the id that it had `earlier`."""
    blocks = ["\n".join([f"[services.{name}]", *(f"{key} = {_value(value)}" for key, value in service.items())])]
    ids = {**taken, **dict(earlier.values())}
    for theirs, listed in listing.items():
        plain = re.sub(r"[^A-Za-z0-9_-]", "_", theirs) or "tool"
        # Ids below 20 are jailbind's.
        fresh = _unused(f"{name}_{plain}" if plain in ids else plain, ids), max([19, *ids.values()]) + 1
        intent, number = earlier.get(theirs, fresh)
        ids[intent] = number
        blocks.append("\n".join(_tool(name, theirs, listed, intent, number)))
    return f"\n{_HEADER}" + "\n\n".join(blocks) + "\n"
