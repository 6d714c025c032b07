import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import jsonschema
import pytest
from receipts.samples import Run, read

from jailbind import assert_receipts
from jailbind.receipts.events import Event
from jailbind.schema import schema_of

ROOT = Path(__file__).parents[2]
PUBLISHED = ROOT / "docs/schemas/receipt.schema.json"
V1 = ROOT / "tests/fixtures/v1/receipts.jsonl"


def test_the_published_schema_is_the_generated_one():
    """`nox -s schemas` writes it."""
    assert json.loads(PUBLISHED.read_text()) == schema_of(Event, "jailbind receipt")


def test_the_schema_accepts_version_1_and_rejects_wrong_types():
    schema = json.loads(PUBLISHED.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for receipt in read(V1):
        validator.validate(receipt)
        assert not validator.is_valid(receipt | {"tool_id": "1"})
        assert not validator.is_valid(receipt | {"extra": 1})


def test_a_version_1_log_and_seal_still_verify():
    assert_receipts(V1, {0, 1, 3, 4}, key=V1.with_name("receipts.pub"))


def test_a_version_1_log_still_loads_and_takes_more_lines(path, receipts):
    status, out, _ = receipts("show", V1, "--json")
    assert (status, list(map(json.loads, out.splitlines()))) == (0, read(V1))
    path.write_bytes(V1.read_bytes())
    assert Run(path).refuse()["seq"] == 10
    assert_receipts(path)


@dataclass(frozen=True)
class Inner:
    size: int = 1
    note: str | None = None


@dataclass(frozen=True)
class Outer:
    """A sample."""

    mode: Literal["a", "b"]
    extra: Any
    ratio: float = field(metadata={"schema": {"minimum": 0}})
    names: tuple[str, ...] = ("x",)
    flags: Mapping[str, bool] = field(default_factory=dict)
    inner: Inner = field(default_factory=Inner)


def test_the_generator_covers_each_kind_of_field():
    schema = schema_of(Outer)
    assert (schema["description"], schema["required"]) == ("A sample.", ["mode", "extra", "ratio"])
    assert schema["properties"] == {
        "mode": {"enum": ["a", "b"]},
        "extra": {},
        "ratio": {"type": "number", "minimum": 0},
        "names": {"type": "array", "items": {"type": "string"}, "default": ["x"]},
        "flags": {"type": "object", "additionalProperties": {"type": "boolean"}, "default": {}},
        "inner": {
            "type": "object",
            "properties": {
                "size": {"type": "integer", "default": 1},
                "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            },
            "required": [],
            "additionalProperties": False,
            "default": {"size": 1},
        },
    }


@pytest.mark.parametrize("hint", [bytes, tuple[int, str], Mapping[int, str]])
def test_a_type_without_a_schema_is_an_error(hint):
    with pytest.raises(TypeError, match="no JSON Schema"):
        schema_of(hint)
