import json

import pytest
from jsonschema import Draft202012Validator

from jailbind import JailbindError

EVERY_TYPE = """
    [tools.every]
    id = 77
    description = "Every type."
    profile = "process"
    argv = ["echo", "{word}", "{count}", "{ratio}", "{flag}", "{colour}", "{path}", "{colours}"]
    [tools.every.args]
    word = { type = "string", max_length = 9, pattern = "(?i)[a-z]+", description = "A word." }
    count = { type = "integer", min = 0, max = 5, default = 2 }
    ratio = { type = "number", optional = true }
    flag = { type = "boolean", optional = true }
    colour = { type = "enum", values = ["red", "blue"], optional = true }
    path = { type = "path", access = "read", optional = true }
    colours = { type = "list", items = "enum", values = ["red", "blue"], max_items = 2, optional = true }
"""
FULL = {"word": "a", "count": 1, "ratio": 0.5, "flag": True, "colour": "red", "path": "README.md", "colours": ["blue"]}
PROVIDERS = ["openai-chat", "openai-responses", "anthropic"]


def definitions(binder, provider):
    tools = [tool.get("function", tool) for tool in binder.tool_schemas(provider)]
    return {tool["name"]: tool.get("parameters") or tool["input_schema"] for tool in tools}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_only_allowed_intents_are_shown(repo, provider):
    assert list(definitions(repo.binder(allow={1, 3, 5}), provider)) == ["read_repo_file", "run_unit_tests"]
    assert "run_shell" not in definitions(repo.binder(), provider)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_schema_and_binder_agree(repo, provider):
    binder = repo.binder(EVERY_TYPE)
    schema = definitions(binder, provider)["every"]
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    least = {"word": "a"} if provider == "anthropic" else {**dict.fromkeys(FULL), "word": "a"}
    for args, printed in ((FULL, "a 1 0.5 true red README.md blue\n"), (least, "a 2\n")):
        validator.validate(args)
        assert binder.dispatch("every", args).stdout == printed
    for wrong in ({"word": None}, {"count": "x"}, {"colour": "green"}, {"colours": [None]}, {"confirm": True}):
        assert not validator.is_valid(FULL | wrong)
        assert binder.dispatch("every", FULL | wrong).error == "invalid_arguments"


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("policy", [None, EVERY_TYPE], ids=["default", "every type"])
def test_schemas_keep_to_strict_mode(repo, provider, policy):
    binder = repo.binder(policy)
    tools = [tool.get("function", tool) for tool in binder.tool_schemas(provider)]
    if provider == "anthropic":
        strict = [tool["input_schema"] for tool in tools if tool.get("strict")]
        assert 0 < sum(len(schema["properties"]) - len(schema["required"]) for schema in strict) <= 24
    else:
        assert all(tool["strict"] is True for tool in tools)
    for schema in definitions(binder, provider).values():
        assert schema["additionalProperties"] is False
        assert provider == "anthropic" or schema["required"] == list(schema["properties"])
        for part in schema["properties"].values():
            assert part.keys() <= {"type", "description", "enum", "items"}


def test_limits_are_told_in_words_and_nothing_of_the_table(repo):
    binder = repo.binder(EVERY_TYPE)
    parts = definitions(binder, "anthropic")["every"]["properties"]
    assert parts["word"]["description"] == "A word. At most 9 characters. Must match (?i)[a-z]+ whole."
    assert parts["count"]["description"] == "At least 0. At most 5. Default: 2."
    shown = json.dumps([binder.tool_schemas(provider) for provider in PROVIDERS])
    assert not [word for word in ("77", "echo", "process", str(repo.root)) if word in shown]


def test_anthropic_gets_at_most_20_strict_tools(repo):
    table = '[tools.t{0}]\nid = {0}\ndescription = "d"\nprofile = "reader"\nargv = ["true"]\n'
    policy = "".join(table.format(number) for number in range(1, 22))
    assert sum("strict" in tool for tool in repo.binder(policy).tool_schemas("anthropic")) == 20
    assert {tool["strict"] for tool in repo.binder(policy, allow=range(21)).tool_schemas("anthropic")} == {True}


def test_an_unknown_provider_is_an_error(repo):
    with pytest.raises(JailbindError, match="'openai-chat', 'openai-responses', 'anthropic'"):
        repo.binder().tool_schemas("openai")
