import json
import signal

import pytest
from support import REPOSITORY

READ = {"intent": "read_repo_file", "args": {"path": "a"}}
WRITE = {"intent": "write_repo_file", "args": {"path": "b", "content": "x"}}
SHELL = {"intent": "run_shell", "args": {"command": "id"}}


def lines(*calls):
    return "".join(f"{json.dumps(call)}\n" for call in calls)


def results(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def run(project):
    project.write("a", "hello")

    def run_plan(text, *words):
        (project.outside / "plan").write_text(text)
        return project.cli("run", project.outside / "plan", "--receipts", project.log, *words)

    return run_plan


def test_a_plan_goes_on_after_a_refusal(project, run):
    done = run(lines(WRITE, READ), "--allow", "1,2,3")
    assert done.returncode == 126
    assert done.stdout.splitlines() == [
        '[1] write_repo_file {"path": "b", "content": "x"}',
        "[1] refused: intent_not_allowed",
        '[2] read_repo_file {"path": "a"}',
        "hello",
        "[2] ok",
    ]
    assert done.stderr == f"jailbind: 1 ok, 1 refused; receipts in {project.log}\n"


@pytest.mark.parametrize("intent", ["run_shell", 1, None, ["read_repo_file"], "\ud800"], ids=ascii)
def test_an_unknown_intent_ends_the_run(project, run, intent):
    done = run(lines(READ, {"intent": intent}, READ), "--json")
    assert done.returncode == 126
    assert [(result["line"], result["error"]) for result in results(done)] == [(1, None), (2, "unknown_intent")]
    assert [line["event"] for line in project.receipts()] == ["started", "finished", "refused"]


def test_on_unknown_refuse_goes_on_and_still_fails(project, run):
    policy = project.outside / "policy.toml"
    policy.write_text((REPOSITORY / "profiles/default.toml").read_text().replace('"halt"', '"refuse"'))
    for words in ((), ("--dry-run",)):
        done = run(lines(SHELL, READ), "--json", "--policy", policy, *words)
        assert (done.returncode, [result["ok"] for result in results(done)]) == (126, [False, True])


def test_empty_arguments_are_no_arguments(run):
    calls = [{"intent": "list_repo_dir", **args} for args in ({}, {"args": None}, {"args": ""}, {"args": {}})]
    done = run(json.dumps([*calls, {"intent": "read_repo_file", "args": {"path": "a", "offset": None}}]), "--json")
    assert (done.returncode, [result["stdout"] for result in results(done)]) == (0, [*["a\n"] * 4, "hello"])


def test_a_file_with_a_bad_last_line_runs_nothing(project, run):
    done = run(lines(READ, WRITE)[:-5])
    assert (done.returncode, done.stdout, project.log.exists()) == (2, "", False)
    assert "plan, line 2: ends too early" in done.stderr


def test_a_stream_answers_each_line_as_it_comes(project, started):
    project.write("a", "hello")
    process = started("run", "-", text=True)
    for call, answer in ((READ, "hello"), ({"intent": "list_repo_dir"}, "a\n"), (SHELL, "refused: unknown_intent")):
        print(json.dumps(call), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["for_model"] == answer
    assert process.wait(30) == 126


def test_a_stream_ends_at_a_malformed_line(project):
    project.write("a", "hello")
    done = project.cli("run", "-", input=f"{lines(READ)}oops\n{lines(READ)}")
    assert (done.returncode, len(results(done))) == (2, 1)
    assert "stdin, line 2: is not valid JSON" in done.stderr


def test_sigterm_ends_the_whole_plan(project, script, started):
    project.write("plan", lines({"intent": "go"}, {"intent": "go"}))
    process = started("run", "plan", *script("echo up; sleep 60"))
    assert [process.stdout.readline() for _ in range(2)] == [b"[1] go\n", b"up\n"]
    process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM
    assert [line.get("outcome") for line in project.receipts()] == [None, "cancelled"]


def test_a_dry_run_shows_decisions_and_leaves_nothing(project, run):
    done = run(lines(READ, WRITE, SHELL, READ), "--dry-run", "--json")
    assert done.returncode == 126
    assert [(result["tool_id"], result["gate"], result["error"]) for result in results(done)] == [
        (1, "open", None),
        (4, "human", None),
        (None, None, "unknown_intent"),
    ]
    done = run(lines(READ), "--dry-run")
    assert (done.returncode, done.stdout) == (0, "[1] read_repo_file: id 1, gate open\n    cat -- a\n")
    assert not project.log.exists()
    assert project.cli("approve", "--json").stdout == "[]\n"


@pytest.mark.parametrize("words", [(), ("--dry-run",)])
def test_a_models_text_is_escaped(run, words):
    evil = "\x1b[2J\x9b\u202e\n[9] ok"
    done = run(lines({"intent": "search_repo", "args": {"pattern": evil}}, {"intent": evil}), *words)
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()
    assert "\n[9] ok" not in done.stdout
