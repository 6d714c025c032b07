import json
import os

import pytest

EXEC = ("exec", "--profile", "process")


def test_a_command_runs_as_tool_0_with_its_words_untouched(project):
    done = project.cli(*EXEC, "--receipts", project.log, "--", "sh", "-c", 'echo "$@"; exit 3', "sh", "--", "--json")
    assert (done.returncode, done.stdout, done.stderr) == (3, "-- --json\n", "")
    assert [(line["tool_id"], line["intent"]) for line in project.receipts()] == [(0, None)] * 2


def test_piped_stdin_reaches_the_tool(project):
    assert project.cli(*EXEC, "--", "wc", "-c", input="x" * 3_000_000).stdout == "3000000\n"


def test_the_operators_descriptor_does_not(project):
    path = project.outside / "input"
    path.write_text("kept")
    with open(path, "r+") as file:
        done = project.cli(*EXEC, "--", "sh", "-c", "test -p /dev/stdin && cat; echo lost >&0", stdin=file)
    assert (done.stdout, path.read_text()) == ("kept", "kept")


def test_a_terminal_does_not(on_terminal):
    terminal = on_terminal(*EXEC, "--", "sh", "-c", "test -t 0 || test -t 1 || test -t 2 || wc -c")
    os.write(terminal.master, b"typed\n")
    assert terminal.wait() == 0
    assert terminal.screen.endswith(b"\n0\r\n")


def test_stdin_that_stays_open_does_not_hold_the_end_up(started):
    assert started(*EXEC, "--", "true").wait(30) == 0


def test_the_timeout_holds(project):
    done = project.cli(*EXEC, "--timeout", "0.2", "--json", "--", "sleep", "30", input="")
    assert (done.returncode, json.loads(done.stdout)["outcome"]) == (124, "timeout")


def test_sigterm_leaves_a_receipt(project, started):
    process = started(*EXEC, "--receipts", project.log, "--", "sh", "-c", "echo up; cat")
    assert process.stdout.readline() == b"up\n"
    process.terminate()
    assert (process.wait(30), project.receipts()[-1]["outcome"]) == (143, "cancelled")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (EXEC, 2, "name the command"),
        (("exec", "--profile", "proces", "--", "ls"), 2, "unknown profile 'proces'"),
        ((*EXEC, "--timeout", "nan", "--", "ls"), 2, "expected seconds"),
        ((*EXEC, "--allow", "1", "--", "ls"), 2, "tool 0"),
        ((*EXEC, "--", "no-such-program"), 125, "cannot run no-such-program"),
    ],
)
def test_mistakes(project, words, status, message):
    done = project.cli(*words, input="")
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
