"""`table`, and `trust`, which shows it."""

import hashlib
import json

import pytest

WIDE = """\
version = 1

[tools.deploy]
id = 30
description = "Deploy.\\u001b[2J"
profile = "wide"
argv = ["touch", "build/done"]
mutating = true
gate = "open"

[profiles.wide]
extends = "python"
read = ["../outside", "src"]
write = ["build"]
system = ["/srv/data"]
pass_env = ["TOKEN"]
hosts = ["example.invalid:443"]
reveal = [".env"]
env = { LD_PRELOAD = "x.so" }

[profiles.process]
extends = "process"
proc = true
"""


def test_the_default_table(project):
    done = project.cli("table", "--allow", "1,4")
    rows = [line.split() for line in done.stdout.splitlines()]
    assert rows[1][:8] == ["1", "read_repo_file", "no", "open", "reader", "path", "[offset]", "[limit]"]
    assert rows[2][:5] == ["2", "list_repo_dir", "no", "not", "allowed"]
    assert rows[4][:4] == ["4", "write_repo_file", "yes", "human"]
    assert rows[5] == ["5", "run_shell", "yes", "never", "-", "(reserved)"]
    assert "!" not in done.stdout


def test_an_open_gate_on_a_mutating_tool_is_loud(project):
    path = project.write("jailbind.toml", WIDE)
    done = project.cli("table", "--policy", path)
    assert "OPEN!" in done.stdout
    assert "! deploy MUTATES WITHOUT APPROVAL" in done.stdout
    assert hashlib.sha256(path.read_bytes()).hexdigest() in done.stdout


def test_the_table_as_json(project):
    described = json.loads(project.cli("table", "--json", "--allow", "2").stdout)
    first = described["tools"][0]
    assert (first["id"], first["allowed"], first["argv"]) == (1, False, ["cat", "--", "{path}"])
    assert (first["args"]["path"]["required"], first["args"]["offset"]["default"]) == (True, 1)
    assert described["reserved"] == [{"intent": "run_shell", "id": 5, "mutating": True}]


def test_trust_shows_everything_and_needs_an_answer(project):
    project.write("jailbind.toml", WIDE)
    done = project.cli("trust", input="y\n")
    assert done.returncode == 2
    for shown in (
        "runs touch build/done",
        r"Deploy.\x1b[2J",
        "deploy MUTATES WITHOUT APPROVAL",
        f"deploy reads outside the workspace: {project.outside}, /srv/data\n",
        "deploy writes in the workspace: build\n",
        "deploy gets your environment variables: TOKEN\n",
        "deploy reaches hosts: example.invalid:443\n",
        "deploy reveals hidden files: .env\n",
        "deploy sets: LD_PRELOAD=x.so\n",
        "the profile process sees other programs' command lines",
    ):
        assert shown in done.stdout
    assert "is not trusted yet" in project.cli("table").stderr


def test_trust_lasts_until_a_change(project):
    project.write("jailbind.toml", WIDE)
    assert json.loads(project.cli("trust", "--yes", "--json").stdout)["trusted"] is True
    assert project.cli("table").returncode == 0
    project.write("jailbind.toml", WIDE + "\n")
    assert "has changed since it was trusted" in project.cli("table").stderr


@pytest.mark.parametrize(
    ("answer", "swapped", "statuses"), [(b"y\n", False, (0, 0)), (b"n\n", False, (126, 2)), (b"y\n", True, (0, 2))]
)
def test_only_what_was_shown_and_accepted_is_trusted(project, on_terminal, answer, swapped, statuses):
    project.write("jailbind.toml", WIDE)
    terminal = on_terminal("trust")
    terminal.read(until=b"[y/N]")
    if swapped:
        project.write("jailbind.toml", WIDE.replace("TOKEN", "OTHER"))
    terminal.answer(answer)
    assert (terminal.wait(), project.cli("table").returncode) == statuses
