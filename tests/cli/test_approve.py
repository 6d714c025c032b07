import json
import os
import pty
import subprocess

import pytest
from support import JAILBIND

WRITE = {"path": "a.txt", "content": "new\x1b[2J\n"}


@pytest.fixture
def pin(project):
    project.write("a.txt", "old\n")
    return project.binder().dispatch("write_repo_file", WRITE).approval


def test_listing_and_showing_approve_nothing(project, pin):
    assert [entry["id"] for entry in json.loads(project.cli("approve", "--json").stdout)] == [pin]
    assert pin in project.cli("approve").stdout
    assert "-old\n+new⟦\\x1b⟧[2J\n" in project.cli("approve", pin, "--show").stdout
    piped = project.cli("approve", pin, input="y\n")
    assert piped.returncode == 2 and "--yes" in piped.stderr
    assert project.binder().dispatch("write_repo_file", WRITE).error == "approval_required"


def test_yes_approves_for_the_next_identical_call(project, pin):
    assert project.cli("approve", pin, "--yes").returncode == 0
    assert (project.root / "a.txt").read_text() == "old\n"
    assert project.binder().dispatch("write_repo_file", WRITE).ok


def test_run_makes_the_call_from_any_folder_into_the_same_log(project, pin):
    done = subprocess.run([*JAILBIND, "approve", pin, "--yes", "--run"], cwd=project.outside, capture_output=True)
    assert done.returncode == 0 and (project.root / "a.txt").read_text() == WRITE["content"]
    assert project.receipts()[-2]["pin"] == pin
    assert project.cli("approve", pin, "--yes", "--run").returncode == 2


def test_a_stale_pin_is_not_approved(project, pin):
    assert " stale " not in project.cli("approve").stdout
    project.write("a.txt", "a person's work\n")
    assert " stale " in project.cli("approve").stdout
    done = project.cli("approve", pin, "--yes", "--run")
    assert done.returncode == 126 and "has changed" in done.stderr
    assert (project.root / "a.txt").read_text() == "a person's work\n"


def test_deny_discards(project, pin):
    assert project.cli("approve", pin, "--deny").returncode == 0
    assert project.cli("approve").stdout == "No pin waits.\n"


@pytest.mark.parametrize(("answer", "status", "content"), [(b"y\n", 0, WRITE["content"]), (b"\n", 126, "old\n")])
def test_a_terminal_sees_a_coloured_diff_and_typing_ahead_answers_nothing(project, pin, answer, status, content):
    master, terminal = pty.openpty()
    os.write(master, b"y\n")
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen([*JAILBIND, "approve", pin, "--run"], env=env, **streams) as process:
        os.close(terminal)
        screen = b""
        while b"[y/N]" not in screen:
            screen += os.read(master, 4096)
        os.write(master, answer)
    os.close(master)
    assert "\x1b[32m+new⟦\\x1b⟧[2J".encode() in screen and b"\x1b[2J" not in screen
    assert (process.returncode, (project.root / "a.txt").read_text()) == (status, content)
