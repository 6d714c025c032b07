"""What the MCP server makes of raw lines."""

import json

import pytest
from agent.scripted import verdicts

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"elicitation": {}},
    "clientInfo": {"name": "t", "version": "1"},
}


def line(method, params, **keys):
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **keys})


def call(name, arguments, **keys):
    return line("tools/call", {"name": name, "arguments": arguments}, **keys)


def serve(repo, *lines):
    opening = line("initialize", HELLO, id=0), line("notifications/initialized", {})
    done = repo.cli("mcp", "--receipts", repo.log, input="".join(f"{text}\r\n" for text in (*opening, *lines)))
    return done.returncode, {reply.get("id"): reply for reply in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize(
    "text",
    [
        call("run_shell", {"command": "\ud83d"}, id=1),
        call("run_shell", {"a": "DEEP"}, id=1).replace('"DEEP"', "[" * 300 + "]" * 300),
        call("run_shell", {"a": "DEEP"}, id=1).replace('"DEEP"', "[" * 99_999 + "]" * 99_999),
        call("run_shell", {}),
        f"[{call('run_shell', {}, id=1)}]",
    ],
    ids=["half a character", "deep", "too deep to read", "no id", "a batch"],
)
def test_an_unknown_intent_is_recorded_however_it_is_wrapped(repo, text):
    assert serve(repo, text)[0] == 126
    assert [verdict for _, verdict in verdicts(repo.receipts())] == ["unknown_intent"]


def test_calls_in_flight_are_answered_when_the_input_ends(repo):
    read = call("read_repo_file", {"path": "README.md"}, id="read")
    write = call("write_repo_file", {"path": "a", "content": "a"}, id="write")
    status, replies = serve(repo, read, write, call("read_repo_file", {"path": "\ud83d"}, id="bad"))
    assert (status, replies["read"]["result"]["content"][0]["text"]) == (0, "hello\n")
    assert "approval_required" in replies["write"]["result"]["content"][0]["text"] and "error" in replies["bad"]
    assert ("read_repo_file", "invalid_arguments") in verdicts(repo.receipts())
