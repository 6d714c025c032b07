"""`jailbind launch`, with a program in the client's place. `nox -s clients` runs the real ones."""

import json
import os
import shlex
import sys

import pytest

# Makes one write through the server that it is given, as Claude Code would.
CLIENT = f"""#!{sys.executable}
import json, subprocess, sys
[config] = [word.partition("=")[2] for word in sys.argv if word.startswith("--mcp-config=")]
server = json.loads(config)["mcpServers"]["jailbind"]
hello = dict(protocolVersion="2025-06-18", capabilities=dict(), clientInfo=dict(name="t", version="1"))
write = dict(name="write_repo_file", arguments=dict(path="a.txt", content=sys.argv[-1]))
requests = [dict(id=1, method="initialize", params=hello), dict(id=2, method="tools/call", params=write)]
lines = "".join(json.dumps(dict(request, jsonrpc="2.0")) + "\\n" for request in requests)
subprocess.run([server["command"], *server["args"]], input=lines.encode())
sys.exit(3)
"""


def test_a_client_works_in_a_draft_which_is_then_offered(project, monkeypatch):
    (project.outside / "claude").write_text(CLIENT)
    (project.outside / "claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.outside}:{os.environ['PATH']}")
    done = project.cli("launch", "claude", "--draft", "d", "--", "-p", "--words", input="")
    assert done.returncode == 3 and "private draft" in done.stdout and "jailbind draft apply d" in done.stderr
    assert not (project.root / "a.txt").exists()
    assert project.cli("draft", "apply", "d", "--yes").returncode == 0
    assert (project.root / "a.txt").read_text() == "--words"


def test_the_workspace_cannot_supply_the_client(project, monkeypatch):
    project.write("bin/opencode", "#!/bin/sh\ntouch ran").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.root}/bin:bin")
    done = project.cli("launch", "opencode")
    assert done.returncode == 2 and "is not on PATH" in done.stderr and not (project.root / "ran").exists()


@pytest.mark.parametrize("client", ["claude", "gemini", "opencode"])
def test_print_gives_a_command_and_edits_no_configuration(project, monkeypatch, client):
    monkeypatch.setenv("HOME", str(project.outside))
    (settings := project.outside / ".gemini/settings.json").parent.mkdir()
    settings.write_bytes(mine := b'\xef\xbb\xbf{\r\n// mine\r\n"ui": {"theme": "a//b"}}')
    words = shlex.split(project.cli("launch", client, "--print", "--draft", "d", "--", "hello").stdout)
    assert words[:3] == ["env", "-C", str(project.root)] and "hello" in words
    assert [path for path in project.outside.rglob("*") if path.is_file()] == [settings]
    assert settings.read_bytes() == mine
    if client == "gemini":
        with open(f"{words[3].partition('=')[2]}/.gemini/settings.json") as file:
            assert json.load(file)["ui"] == {"theme": "a//b"}
