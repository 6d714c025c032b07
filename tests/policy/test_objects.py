import json

import pytest

from jailbind import PolicyError

POLICY = """
    [tools.echo]
    id = 1
    profile = "reader"
    argv = ["cat"]
    stdin = "{filter}"
    args.filter = { type = "object", %s }
"""
SCHEMA = 'max_depth = 2, schema = { properties = { n = { type = "integer" } }, required = ["n"] }'


def test_an_object_reaches_the_tool_as_json(project):
    binder = project.binder(POLICY % SCHEMA)
    for given in ({"n": 1, "tags": ["é"]}, '{"n": 1, "tags": ["é"]}'):
        assert json.loads(binder.dispatch("echo", {"filter": given}).stdout) == {"n": 1, "tags": ["é"]}


def cycle():
    found = {"n": 1}
    found["self"] = [found] * 100
    return found


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([1], "must be an object"),
        ("[" * 100_000, "must be an object"),
        ({}, "'n' is a required property"),
        ({"n": "1"}, "at $.n"),
        ({"n": 1, "a": [[]]}, "nested more than 2 deep"),
        (cycle(), "nested more than 2 deep"),
        ({"n": 1, "a": "\ud83d"}, "valid Unicode"),
        ({"n": 1, "a": float("nan")}, "only JSON values"),
    ],
    ids=range(8),
)
def test_a_bad_object_is_refused(project, value, cause):
    result = project.binder(POLICY % SCHEMA).dispatch("echo", {"filter": value})
    assert result.error == "invalid_arguments" and cause in result.detail


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('schema = { type = "thing" }', "is not a valid JSON Schema"),
        ('schema = { "$ref" = "file:///etc/passwd" }', "names nothing in its own"),
        ("max_depth = 0", "must be from 1 to 64"),
    ],
)
def test_a_bad_schema_is_a_load_error(project, keys, cause):
    with pytest.raises(PolicyError, match=cause):
        project.binder(POLICY % keys)
