"""`jailbind wrap`, and what `table` says of services and credentials."""

import json
import os
import tomllib

import pytest

from jailbind.policy.load import load_text
from jailbind.services import launchers, schemas, wrapping
from jailbind.services.schemas import Listed

COMMAND = ["--", "python", "-S", "server.py"]


def test_wrap_prints_a_policy_in_which_every_tool_is_gated(project, wrapped):
    done = project.cli("wrap", "s", "--profile", "python", *COMMAND[:-1], project.root / "server.py")
    assert done.returncode == 0, done.stderr
    assert '"{workspace}/server.py"' in done.stdout and "\u202e" not in done.stdout
    binder = project.binder(done.stdout)
    assert [(tool.id, tool.gate, tool.mutating) for tool in binder.tools] == [(n, "human", True) for n in range(20, 26)]
    assert binder.dispatch("their_echo", {"text": "hi"}).error == "approval_required"
    assert binder.dispatch("their_echo", {"text": "hi"}, approver=lambda _: True).stdout == "hi"


def test_wrapping_again_keeps_intents_and_ids(project, wrapped):
    done = project.cli("wrap", "s", "--profile", "p", "--policy", project.policy(wrapped()), *COMMAND)
    tools = tomllib.loads(done.stdout)["tools"]
    assert (tools["echo"]["id"], tools["their_args"]["id"]) == (30, 33)


def test_wrap_shows_why_a_server_does_not_start(project):
    done = project.cli("wrap", "s", "--profile", "process", "--", "sh", "-c", "echo no config >&2; exit 4")
    assert (done.returncode, done.stdout) == (125, "")
    assert "exited with status 4" in done.stderr and "no config" in done.stderr


def test_wrap_says_how_to_install_what_a_launcher_would_download_and_then_uses_that(project, wrapped, monkeypatch):
    folder = project.root.parent / "installed/bin"
    folder.mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def install(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    install("uvx", "exit 1")
    command = "wrap", "s", "--", "uvx", "-q", "demo-mcp", "server.py"
    done = project.cli(*command)
    assert (done.returncode, done.stdout, "  uv tool install demo-mcp\n" in done.stderr) == (125, "", True)
    install("demo-mcp", 'exec python -S "$1"')
    done = project.cli(*command)
    service = {"argv": ["demo-mcp", "server.py"], "profile": "python", "protocol": "mcp"}
    assert tomllib.loads(done.stdout)["services"]["s"] == service, done.stderr


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("npx -y @demo/server .", ["demo-mcp", "."]),
        ("npx --yes @demo/server@latest -y", ["demo-mcp", "-y"]),
        ("pnpm dlx @demo/server@1.2.3", ["demo-mcp"]),
        ("npx --package=@demo/server demo-mcp a", ["demo-mcp", "a"]),
        ("npx -p @demo/server other", None),
        ("npx @demo/server@2.0.0", None),
        ("npx demo-mcp", None),
        ("uvx demo-mcp==1.2.3", None),
    ],
)
def test_only_the_package_and_version_that_a_launcher_names_stand_in_for_it(tmp_path, monkeypatch, command, found):
    (package := tmp_path / "lib/node_modules/@demo/server").mkdir(parents=True)
    (package / "package.json").write_text('{"version": "1.2.3"}')
    (package / "index.js").touch(0o755)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/demo-mcp").symlink_to(package / "index.js")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert launchers.installed(launchers.launched(command.split()), str(tmp_path / "work")) == found


def test_any_schema_gives_a_policy_that_loads_and_fits():
    point = {"type": "object", "properties": {"x": {"type": "number", "default": None}, "next": {"$ref": "#/$defs/P"}}}
    properties = {
        "dry-run": {"type": "boolean", "description": 'a "b"\nc'},
        "workspace": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "1st": {"type": ["integer", "null"], "minimum": 1},
        "mode": {"$ref": "#/$defs/Mode"},
        "points": {"type": "array", "items": {"$ref": "#/$defs/P"}},
        "grid": {"type": "array", "items": {"type": "array"}},
        "anything": True,
        "odd": {"enum": 7, "type": 7},
    }
    schema = {"properties": properties, "required": ["mode"], "$defs": {"P": point, "Mode": {"enum": ["a", "b"]}}}
    listing = {
        "a.b\n[x]": Listed("", schema),
        "read_repo_file": Listed("", {}),
        "never\nid = 1": Listed("", {"properties": properties, "required": ["grid"]}),
    }
    service = {"argv": ["server"], "profile": "process", "protocol": "mcp"}
    text = wrapping.policy_text("s", service, listing, {"read_repo_file": 1}, {})
    tools = load_text("/policy.toml", f"version = 1\n{text}").tools
    assert [tool.intent for tool in tools] == ["a_b__x_", "s_read_repo_file"]
    assert {name: argument.type for name, argument in tools[0].parameters} == {
        "dry_run": "boolean",
        "workspace_2": "string",
        "_1st": "integer",
        "mode": "enum",
        "points": "list",
        "anything": "string",
    }
    assert [schemas.differences(tool, listing) for tool in tools] == [[], []]
    assert text.count("is left out") == 3


def test_rewording_a_schema_keeps_its_digest_and_an_argument_named_title_counts():
    def schema(name, **words):
        return {"properties": {name: {"type": "string", **words}}, **words}

    assert schemas.digest(schema("title")) == schemas.digest(schema("title", description="new", title="New"))
    assert schemas.digest(schema("title")) != schemas.digest(schema("description"))


def test_the_table_shows_services_ports_and_credentials(project, wrapped):
    more = """
        [credentials.api]
        env = "API_TOKEN"
        hosts = ["api.example.org:443"]
        methods = ["GET"]
        [services.db]
        argv = ["redis-server", "--port", "6399"]
        profile = "p"
        port = 6399
        [tools.suite]
        id = 40
        profile = "process"
        argv = ["true"]
        uses = ["db"]
    """
    policy = project.policy(wrapped(more, 'ports = [5432]\nhosts = ["api.example.org:443"]\ncredentials = ["api"]'))
    shown = project.cli("table", "-v", "--policy", policy).stdout
    for words in (
        "calls their_echo of the service s",
        "! the service db runs redis-server --port 6399",
        "! the service db CONNECTS STRAIGHT TO THIS MACHINE'S PORTS: 5432",
        "credentials: api ($API_TOKEN, for GET on api.example.org:443)",
        "! suite connects to the services: db",
    ):
        assert words in shown
    assert [
        each["name"] for each in json.loads(project.cli("table", "--json", "--policy", policy).stdout)["services"]
    ] == ["s", "db"]
