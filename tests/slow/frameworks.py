"""The recipes in docs/frameworks.md, through the real libraries, against a scripted model on loopback.

Needs langchain, langchain-openai, pydantic-ai-slim[openai] and openai-agents. Run: pytest tests/slow/frameworks.py
"""

import json
import os

import pytest
from agent.scripted import Model, chat, responses, verdicts
from test_docs import examples

from jailbind.agent.relay import RunHalted

START, LANGCHAIN, PYDANTIC_AI, AGENTS = examples("frameworks.md", "python")
READ = ("read_repo_file", {"path": "README.md"})
RAN = ("read_repo_file", "exited")
QUIET = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


def langchain_chat(**options):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="m", **options)


def pydantic_ai(name):
    from pydantic_ai.models import infer_model

    return infer_model(f"{name}:m")


def agents_chat():
    from agents import OpenAIChatCompletionsModel
    from openai import AsyncOpenAI

    return OpenAIChatCompletionsModel("m", AsyncOpenAI())


SETUPS = {
    "langchain chat": (LANGCHAIN, chat, langchain_chat),
    "langchain responses": (LANGCHAIN, responses, lambda: langchain_chat(use_responses_api=True)),
    "pydantic-ai chat": (PYDANTIC_AI, chat, lambda: pydantic_ai("openai-chat")),
    "pydantic-ai responses": (PYDANTIC_AI, responses, lambda: pydantic_ai("openai-responses")),
    "agents chat": (AGENTS, chat, agents_chat),
    "agents responses": (AGENTS, responses, lambda: "m"),
}


class Recipe:
    def __init__(self, name, project, server):
        self.name, self.project, self.server = name, project, server
        self.code, self.form, self.make_model = SETUPS[name]

    def run(self, *calls, cut=False):
        self.server.script += [self.form(*calls, cut=cut), self.form(text="It says hello.")]
        scope = {"model": self.make_model()}
        exec(START, scope)
        with scope["binder"]:
            exec(self.code, scope)
        return scope["answer"]

    @property
    def verdicts(self):
        return verdicts(self.project.receipts()) if self.project.log.exists() else []


@pytest.fixture(params=SETUPS)
def recipe(request, project, monkeypatch):
    project.write("README.md", "hello\n")
    project.log = project.root / "receipts.jsonl"
    monkeypatch.chdir(project.root)
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "LANGCHAIN_", "LANGSMITH_", "LOGFIRE_", "OTEL_")):
            monkeypatch.delenv(name)
    with Model() as server:
        settings = {**QUIET, "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "dummy", "no_proxy": "127.0.0.1"}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        yield Recipe(request.param, project, server)


def test_calls_are_made_once_and_answered(recipe):
    assert recipe.run(READ, ("read_repo_file", {"path": "../outside"})) == "It says hello."
    assert recipe.verdicts == [RAN, ("read_repo_file", "path_not_allowed")]
    first, second = recipe.server.requests
    names = [tool.get("function", tool)["name"] for tool in first["tools"]]
    assert names == ["read_repo_file", "list_repo_dir", "run_unit_tests"]
    assert json.dumps(second).count('"hello\\n"') == json.dumps(second).count("refused: path_not_allowed") == 1


@pytest.mark.parametrize("args", [{"command": "ls"}, '{"command": "l'], ids=["whole", "broken"])
def test_an_unknown_name_is_recorded_and_not_retried(recipe, args):
    with pytest.raises(RunHalted):
        recipe.run(("run_shell", args), READ)
    assert recipe.verdicts == [("run_shell", "unknown_intent"), ("read_repo_file", "run_halted")]
    assert len(recipe.server.requests) == 1


def test_broken_json_is_recorded(recipe):
    assert recipe.run(("read_repo_file", '{"path": "README.md')) == "It says hello."
    assert recipe.verdicts == [("read_repo_file", "invalid_arguments")]


def test_an_intent_that_is_not_allowed_is_recorded(recipe):
    write = ("write_repo_file", {"path": "README.md", "content": ""})
    if recipe.code == AGENTS:
        with pytest.raises(Exception, match="write_repo_file not found"):
            recipe.run(write)
    else:
        recipe.run(write)
    assert recipe.verdicts == [("write_repo_file", "intent_not_allowed")]


def test_a_cut_off_response(recipe):
    """The two cases of the Agents SDK are the gaps that the page names."""
    if recipe.name == "agents responses":
        with pytest.raises(Exception, match="incomplete"):
            recipe.run(READ, cut=True)
        assert recipe.verdicts == []
    else:
        recipe.run(READ, cut=True)
        assert recipe.verdicts == [RAN if recipe.name == "agents chat" else ("read_repo_file", "invalid_arguments")]
