"""`why --fix` adds the grants that a person agrees to, and no other."""

import io
import sys
import tomllib

import pytest

from jailbind.cli import prompt

POLICY = """\
version = 1  # Kept.

[tools.job]
id = 20
profile = "shared"
argv = ["sh", "job.sh"]

[profiles.shared]
extends = "process"

# The other tool.
[tools.other]
id = 21
profile = "shared"
argv = ["sh", "job.sh"]
"""


@pytest.fixture
def fix(project, jb, monkeypatch):
    """Runs it with these answers, all of which must be asked for."""

    def run(answers, *words):
        waiting = list(answers)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})())
            patch.setattr(sys.stderr, "isatty", lambda: True)
            patch.setattr(prompt, "confirm", lambda _: answer() if callable(answer := waiting.pop(0)) else answer)
            done = jb("why", "--fix", *(words or ["job"]))
        assert waiting == [], done.out
        return done

    return run


@pytest.fixture
def needy(project, jb):
    """A trusted policy whose job stops at each of three denials in turn."""
    for name in ("a/one", "b/two"):
        (project.outside / name).parent.mkdir()
        (project.outside / name).write_text(name)
    project.write("job.sh", f"set -e; cat {project.outside}/a/one; ionice >/dev/null; cat {project.outside}/b/two")
    policy = project.write("jailbind.toml", POLICY)
    assert jb("trust", "--yes").status == 0
    return policy


def test_it_repeats_until_the_call_passes_and_widens_one_tool_alone(project, needy, fix):
    needy.write_bytes(saved := b"\xef\xbb\xbf" + POLICY.replace("\n", "\r\n").encode())
    assert fix([True] * 3).status == 0
    assert (project.cli("call", "job").stdout, project.cli("call", "other").returncode) == ("a/oneb/two", 1)
    assert tomllib.loads(needy.read_text("utf-8-sig"))["profiles"]["job"] == {
        "extends": "shared",
        "read": [f"{project.outside}/a/one", f"{project.outside}/b/two"],
        "syscalls": ["ioprio_get"],
    }
    after = needy.read_bytes()
    assert set(saved.splitlines(keepends=True)) <= set(after.splitlines(keepends=True))
    assert after.count(b"\r\n") == after.count(b"\n")


def test_a_guess_is_kept_only_if_it_helps(project, jb, fix):
    policy = project.write("jailbind.toml", POLICY.replace('"process"', '"process"\nworkspace = "copy"'))
    assert jb("trust", "--yes").status == 0
    for name in (".env", "conf/.env"):
        project.write(name, "A=1")
    before = policy.read_text()
    project.write("job.sh", "exit 1")
    assert (fix([True, True]).status, policy.read_text()) == (1, before)
    project.write("job.sh", "test -f conf/.env")
    assert fix([True, True]).status == 0
    assert tomllib.loads(policy.read_text())["profiles"]["job"] == {"extends": "shared", "reveal": ["/conf/.env"]}


@pytest.mark.parametrize("answer", [False, None])
def test_a_grant_that_was_not_agreed_to_is_neither_tried_nor_written(needy, fix, answer):
    done = fix([answer])
    assert (done.status, needy.read_text()) == (1, POLICY)
    assert "a/one: Permission denied" in done.err and "nothing was changed" in done.err


def test_a_change_made_while_it_asks_is_not_trusted(project, needy, fix):
    changed = POLICY + "timeout = 5\n"
    done = fix([lambda: bool(needy.write_text(changed))])
    assert (done.status, needy.read_text()) == (2, changed)
    assert "has changed since it was trusted" in project.cli("call", "job").stderr


def test_a_grant_that_would_break_the_policy_is_not_offered(project, needy, fix):
    project.write("job.sh", f"touch {project.outside}/made")
    done = fix([])
    assert (done.status, needy.read_text()) == (1, POLICY) and "mutating" in done.err


def test_no_guess_is_offered_for_a_timeout(project, needy, fix):
    needy.write_text(POLICY.replace("id = 20", "id = 20\ntimeout = 0.3"))
    project.write("job.sh", f"cat {project.outside}/a/one 2>/dev/null; echo waiting; sleep 9")
    assert "raise the tool's `timeout`" in fix([], "job", "--policy", needy).out


def test_a_policy_that_was_only_named_is_not_trusted_by_it(project, needy, jb, fix):
    jb("trust", "--revoke")
    project.write("job.sh", "ionice")
    assert fix([True], "job", "--policy", needy).status == 0
    assert "is not trusted yet" in project.cli("call", "job").stderr


def test_it_needs_a_terminal_and_a_policy_file(project, fix):
    assert "needs a terminal" in project.cli("why", "--fix", "list_repo_dir", input="y\n").stderr
    assert "jailbind init" in fix([], "list_repo_dir").err
