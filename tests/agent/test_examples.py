"""Every example in docs/agents.md, with the real clients against a scripted model."""

import asyncio
import json
import os

import pytest
from agent.scripted import chat, messages, responses, verdicts
from mcp import Client, StdioServerParameters
from test_docs import examples

READ = ("read_repo_file", {"path": "README.md"})
LOOPS = list(zip(examples("agents.md", "python"), (responses, messages, chat), strict=True))


@pytest.mark.parametrize(("example", "form"), LOOPS, ids=["responses", "anthropic", "chat"])
def test_loops(repo, model, monkeypatch, example, form):
    server = model(form(READ), form(text="It says hello."), form(("bash", {})))
    settings = {"OPENAI_BASE_URL": server.url, "ANTHROPIC_BASE_URL": server.origin}
    for name, value in {**settings, "OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(repo.root)
    repo.log = repo.root / "receipts.jsonl"
    exec(example, {})
    first, second = server.requests
    assert len(first["tools"]) == 3
    _, call, reply = map(json.dumps, second.get("messages") or second["input"])
    assert "call_1" in call and "call_1" in reply and '"hello\\n"' in reply
    exec(example, {})
    assert len(server.requests) == 3
    assert [line.get("error") or line["event"] for line in repo.receipts()] == ["started", "finished", "unknown_intent"]


def test_client_configurations(repo):
    cursor, permissions = map(json.loads, examples("agents.md", "json"))
    assert "Shell(*)" in permissions["permissions"]["deny"]

    async def read(entry):
        words = [word.replace("${workspaceFolder}", str(repo.root)) for word in entry["args"]]
        server = StdioServerParameters(command=entry["command"], args=words, cwd=repo.root, env=dict(os.environ))
        async with Client(server) as client:
            return (await client.call_tool(*READ)).content[0].text

    assert asyncio.run(read(cursor["mcpServers"]["jailbind"])) == "hello\n"


def test_plan_and_agent(repo, model):
    plan = json.dumps({"calls": [{"intent": READ[0], "args": READ[1]}]})
    server = model(chat(READ), chat(text="It says hello."), chat(text=plan))
    script = "".join(examples("agents.md", "sh")).replace("http://127.0.0.1:8080/v1", server.url)
    done = repo.unjailed(["bash", "-ec", f"{script}jailbind receipts show --json > ../shown"], input="")
    assert done.returncode == 0, done.stderr
    assert "\nhello\n" in done.stdout and "| It says hello." in done.stdout
    shown = map(json.loads, (repo.base / "shown").read_text().splitlines())
    assert verdicts(shown) == [("read_repo_file", "exited")]
