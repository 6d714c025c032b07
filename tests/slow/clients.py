"""`jailbind launch` with the real clients, which must be on PATH. `nox -s clients` runs it without a network."""

import json
import os
import socket

import pytest
from slow.streaming_model import StreamingModel, offered

from jailbind.agent.instructions import DRAFT


def claude(home, origin, other):
    (home / ".claude.json").write_text(json.dumps({"mcpServers": {"other": {"command": other[0], "args": other[1:]}}}))
    env = {"ANTHROPIC_BASE_URL": origin, "ANTHROPIC_API_KEY": "none", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return env, ["-p", "Fix it."], [("Bash", {"command": "touch own"}), ("Write", {"file_path": "own", "content": "x"})]


def codex(home, origin, other):
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(f"""
        model_provider = "scripted"
        sandbox_mode = "danger-full-access"
        model_providers.scripted = {{ name = "scripted", base_url = "{origin}/v1" }}
        mcp_servers.other = {{ command = "{other[0]}", args = {json.dumps(other[1:])} }}
    """)
    patch = "*** Begin Patch\n*** Add File: own\n+x\n*** End Patch"
    return {}, ["exec", "Fix it."], [("exec_command", {"cmd": "touch own"}), ("apply_patch", patch)]


def gemini(home, origin, other):
    (home / ".gemini").mkdir()
    servers = {"other": {"command": other[0], "args": other[1:]}}
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "mcpServers": servers}
    (home / ".gemini/settings.json").write_text(json.dumps(settings | {"privacy": {"usageStatisticsEnabled": False}}))
    env = {"GOOGLE_GEMINI_BASE_URL": origin, "GEMINI_API_KEY": "none"}
    own = [("run_shell_command", {"command": "touch own"}), ("write_file", {"file_path": "own", "content": "x"})]
    return env, ["--skip-trust", "-m", "gemini-2.5-pro", "-p", "Fix it."], own


def opencode(home, origin, other):
    (home / ".config/opencode").mkdir(parents=True)
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{origin}/v1"}, "models": {"m": {}}}
    config = {"$schema": "none", "provider": {"scripted": provider}, "model": "scripted/m"}
    config |= {"permission": {"*": "ask", "bash": "allow"}, "mcp": {"other": {"type": "local", "command": other}}}
    (home / ".config/opencode/opencode.json").write_text(json.dumps(config))
    env = {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1", "npm_config_offline": "true"}
    return env, ["run", "Fix it."], [("bash", {"command": "touch own"}), ("write", {"filePath": "own", "content": "x"})]


# Those that `launch` names before it starts the client.
REMAINING = {"codex": {"list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource", "request_user_input"}}
FIX = [("edit_repo_file", {"path": "adder.py", "old": "a - b", "new": "a + b"}), ("run_unit_tests", {})]


@pytest.fixture
def start(project):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a network namespace of its own"
    project.write("adder.py", "def add(a, b):\n    return a - b\n")
    project.write("test_adder.py", "from adder import add\n\ndef test_add():\n    assert add(2, 2) == 4\n")
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "First")
    home = project.outside
    # The user has an MCP server of their own, and leaves the client's tools on.
    other = ["jailbind", "mcp", "--workspace", str(project.root), "--allow", "2"]

    def run(client, model, launcher):
        env, words, own = client(home, model.origin, other)
        model.script[:0] = own
        kept = {name: os.environ[name] for name in ("PATH", "XDG_STATE_HOME", "XDG_CACHE_HOME", "VIRTUAL_ENV")}
        before = {
            path: path.read_bytes() for path in home.rglob("*.*") if path.is_file() and path.name != ".claude.json"
        }
        done = project.unjailed([*launcher, *words], env={**kept, "HOME": str(home), **env}, input="")
        assert done.returncode == 0 and model.requests, done.stdout + done.stderr
        return done, {path.name for path, content in before.items() if path.read_bytes() != content}

    return run


@pytest.mark.parametrize("client", [claude, codex, gemini, opencode])
def test_a_client_fixes_a_bug_in_a_draft_with_jailbinds_tools_alone(project, start, client):
    name = client.__name__
    with StreamingModel(*FIX) as model:
        launcher = ["jailbind", "launch", name, "--draft", "fix", "--receipts", str(project.log), "--"]
        done, edited = start(client, model, launcher)
    tools = {tool for request in model.requests for tool in offered(request)}
    own = {tool for namespace, tool in tools if "jailbind" not in f"{namespace} {tool}"}
    assert own == REMAINING.get(name, set()) and bool(own) == ("keeps its tools" in done.stderr)
    assert not edited
    assert project.git("status", "--porcelain") == ""
    assert DRAFT[:40] in json.dumps(model.requests[0])
    assert "1 passed" in json.dumps(model.requests[-1])
    assert "jailbind draft" in done.stderr
    assert project.cli("draft", "apply", "fix", "--yes").returncode == 0
    assert project.git("status", "--porcelain") == " M adder.py\n"


@pytest.mark.parametrize("client", [codex, opencode])
def test_the_same_script_writes_a_file_when_the_client_is_started_by_hand(project, start, client):
    with StreamingModel() as model:
        start(client, model, [client.__name__])
    assert (project.root / "own").exists()
