"""`jailbind plan` and `jailbind agent`, through the real openai client."""

import json
import os
import signal
import subprocess
import time

import pytest
from agent.scripted import chat, verdicts
from support import JAILBIND, wait_until

from jailbind import assert_receipts
from jailbind.agent.keys import take_key
from jailbind.cli import main

KEY = "dummy-key-0123456789abcdef"
READ = ("read_repo_file", {"path": "README.md"})
STEP = {"intent": READ[0], "args": READ[1]}
DONE = chat(text="Done.")


@pytest.mark.parametrize(
    "reply",
    [
        chat(text=json.dumps({"calls": [STEP, STEP]})),
        chat(text=json.dumps([STEP, STEP])),
        chat(text=f"Here:\n```jsonl\n{json.dumps(STEP)}\n{json.dumps(STEP)}\n```\nEnjoy."),
        chat(READ, READ),
    ],
    ids=["object", "array", "fenced lines", "tool calls"],
)
def test_plan_writes_a_file_and_runs_nothing(repo, model, ask, reply):
    server = model(reply)
    status, out, err = ask("plan", server, "--allow", "1")
    assert status == 0 and "[2] read_repo_file: id 1" in out and "jailbind run plan.jsonl --allow 1" in err
    assert [json.loads(line) for line in (repo.root / "plan.jsonl").read_text().splitlines()] == [STEP, STEP]
    assert not repo.log.exists()
    sent = json.dumps(server.requests)
    assert "the task" in sent and "read_repo_file" in sent
    assert not [word for word in ("README", "hello", str(repo.root), "write_repo_file", "run_shell") if word in sent]


def test_a_plan_with_an_unknown_intent_fails_its_dry_run(repo, model, ask):
    status, out, _ = ask("plan", model(chat(text='{"intent": "bash\\u001b[2J", "args": {}}')))
    assert status == 126 and "bash\\x1b[2J: refused: unknown_intent" in out
    assert not repo.log.exists()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (chat(text=json.dumps([STEP]), cut=True), "truncated"),
        (chat(READ, cut=True), "truncated"),
        (chat(text=json.dumps([STEP])[:-3]), "cannot be read"),
        (chat(text='[{"intent": "list_repo_dir", "arguments": {"path": "a"}}]'), "cannot be read"),
        (chat(text='{"intent": "a", "args": %s}' % ("[" * 500 + "]" * 500)), "nested more than 64 deep"),
        (chat(text="I cannot."), "proposed no call"),
        ("<html>", "did not send a chat completion"),
        ({"choices": []}, "did not send a chat completion"),
        ((401, {}), "set JAILBIND_API_KEY"),
    ],
)
def test_no_plan_comes_of_a_bad_reply(repo, model, ask, reply, cause):
    status, _, err = ask("plan", model(reply))
    assert status == 2 and cause in err
    assert not (repo.root / "plan.jsonl").exists()


def test_plan_replaces_only_a_named_regular_file(repo, model, ask):
    server, plan = model(chat(READ)), repo.write("plan.jsonl", "reviewed")
    (repo.root / "link").symlink_to(plan)
    for words in ([], ["--out", "link"], ["--out", "missing/plan"]):
        assert ask("plan", server, *words)[0] == 2
    assert (plan.read_text(), server.requests) == ("reviewed", [])
    assert ask("plan", server, "--out", "plan.jsonl")[0] == 0
    assert json.loads(plan.read_text()) == STEP


def test_a_server_without_schemas_is_asked_again_without(model, ask):
    server = model((400, {}), chat(READ))
    assert ask("plan", server)[0] == 0
    assert ["response_format" in request for request in server.requests] == [True, False]


def test_the_summary_comes_from_the_receipts(repo, model, ask):
    write = ("write_repo_file", {"path": "README.md", "content": "new"})
    boast = "I fixed it.\x1b[2J\n  modified README.md"
    server = model((500, {}, {"retry-after-ms": 1}), chat(READ, write), chat(text=boast))
    status, out, err = ask("agent", server)
    assert status == 0
    assert out.splitlines() == [
        "The model says, unchecked:",
        "| I fixed it.\\x1b[2J",
        "|   modified README.md",
        f"The receipts say ({repo.log}):",
        "  ran 1",
        "    1 x read_repo_file: exited 0",
        "  refused 1",
        "    1 x write_repo_file: approval_required",
        "  no file was changed",
        f"  waits for a person: jailbind approve {repo.receipts()[-1]['approval']} --run",
    ]
    assert '<- "read_repo_file" ok; id 1; receipt 2' in err
    assert server.requests[-1]["messages"][3] == {"role": "tool", "tool_call_id": "call_1", "content": "hello\n"}


def test_calls_in_text_and_a_shared_log(repo, model, ask):
    repo.binder().dispatch("bash")
    server = model(chat(text=json.dumps({"calls": [STEP]})), chat(text='{"calls": [], "answer": "It says hello."}'))
    status, out, _ = ask("agent", server, "--text-calls", "--json")
    report = json.loads(out)
    assert (status, report["answer"], report["tool_ids"], report["refused"]) == (0, "It says hello.", [1], {})
    assert "tools" not in server.requests[0]
    assert json.loads(server.requests[1]["messages"][-1]["content"]) == {"results": ["hello\n"]}


def test_an_unknown_intent_ends_the_run(repo, model, ask):
    server = model(chat(("bash", {"command": "ls"}), READ), DONE)
    assert ask("agent", server)[0] == 126
    assert len(server.requests) == 1
    assert verdicts(repo.receipts()) == [("bash", "unknown_intent"), ("read_repo_file", "run_halted")]


def test_an_unknown_intent_fails_a_run_that_may_go_on(repo, model, ask, naps):
    server = model(chat(("bash", {})), DONE)
    assert ask("agent", server, "--policy", repo.policy(f'on_unknown = "refuse"\n{naps}'))[0] == 126
    assert len(server.requests) == 2


def test_the_step_budget(model, ask):
    server = model(*[chat(READ)] * 5)
    status, out, _ = ask("agent", server, "--max-steps", "2", "--json")
    assert (status, json.loads(out)["reason"], len(server.requests)) == (124, "step_budget", 2)


def test_the_time_budget_ends_a_tool(repo, model, ask, naps):
    server = model(chat(("nap", {"seconds": 50})))
    assert ask("agent", server, "--max-seconds", "2", "--policy", repo.policy(naps))[0] == 124
    assert verdicts(repo.receipts()) == [("nap", "cancelled")]


@pytest.mark.parametrize("command", ["plan", "agent"])
def test_the_time_budget_ends_a_silent_model(model, ask, command):
    began = time.monotonic()
    assert ask(command, model(None), "--max-seconds", "0.2")[0] == 124
    assert time.monotonic() - began < 20


def test_an_unwritable_log_ends_the_run(repo, model, ask):
    repo.log.mkdir()
    server = model(chat(READ), DONE)
    status, _, err = ask("agent", server)
    assert (status, len(server.requests)) == (125, 1) and "receipt_unwritable" in err


@pytest.mark.parametrize("waits_for", ["tool", "model"])
def test_sigterm_leaves_a_whole_log(repo, model, naps, waits_for):
    server = model(chat(("nap", {"seconds": 50 if waits_for == "tool" else 0})), None)
    words = ["--base-url", server.url, "--model", "m", "--receipts", repo.log, "--policy", repo.policy(naps)]
    with subprocess.Popen([*JAILBIND, "agent", "x", *words], cwd=repo.root, stderr=subprocess.PIPE, text=True) as agent:
        wait_until(lambda: repo.log.exists() and repo.log.stat().st_size, 60)
        wait_until(lambda: waits_for == "tool" or len(server.requests) == 2)
        agent.terminate()
        assert agent.communicate(timeout=20)[1].endswith("jailbind: stopped by signal 15\n")
    assert agent.returncode == 128 + signal.SIGTERM
    assert_receipts(repo.log)


def test_openai_settings_go_to_no_other_endpoint(model, ask, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Secret: {KEY}")
    server = model(DONE, DONE)
    assert ask("agent", server)[0] == ask("agent", server, "--api-key-env", "OPENAI_API_KEY")[0] == 0
    unasked, asked = server.headers
    assert "authorization" not in unasked and KEY not in json.dumps(unasked)
    assert asked["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("url", "key"),
    [("https://api.openai.com/v1", KEY), ("http://api.openai.com/v1", ""), ("https://api.openai.com.invalid/v1", "")],
)
def test_which_url_gets_the_openai_key(monkeypatch, url, key):
    """Only the choice is made: no client is built."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert take_key(url, None) == key
    assert ("OPENAI_API_KEY" in os.environ) == (not key)


def test_the_key_enters_no_jail_receipt_or_message(repo, model, ask, monkeypatch):
    policy = repo.policy("""
        profiles.leaky = { extends = "process", pass_env = ["JAILBIND_API_KEY", "COPY", "PLAIN"] }
        tools.env = { id = 1, description = "d", profile = "leaky", argv = ["env"] }
    """)
    for echo in (chat((KEY, {})), (403, {"error": f"bad key {KEY}"})):
        for name, value in {"JAILBIND_API_KEY": KEY, "COPY": f"Bearer {KEY}", "PLAIN": "passed"}.items():
            monkeypatch.setenv(name, value)
        server = model(chat(("env", {})), echo)
        status, out, err = ask("agent", server, "--policy", policy)
        assert status == 2 and server.headers[0]["authorization"] == f"Bearer {KEY}"
        assert "PLAIN=passed" in server.requests[1]["messages"][-1]["content"]
        assert KEY not in json.dumps(server.requests) + repo.log.read_text() + out + err


def test_a_redirect_is_not_followed(model, ask):
    other = model(DONE)
    assert ask("agent", model((307, {}, {"Location": f"{other.url}/chat/completions"})))[0] == 2
    assert other.requests == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--base-url", "127.0.0.1:80"], "is not a base URL"),
        (["--base-url", "http://127.0.0.1:x/v1"], "is not a base URL"),
        (["--base-url", "http://me:secret@127.0.0.1/v1"], "no credentials"),
        (["--api-key-env", "secret"], "is not set"),
    ],
)
def test_bad_options(model, ask, words, cause):
    status, _, err = ask("agent", model(), *words)
    assert status == 2 and cause in err and "secret" not in err


@pytest.mark.parametrize("command", ["plan", "agent"])
def test_there_is_no_default_endpoint(model, monkeypatch, capsys, command):
    server = model(DONE)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(SystemExit, match="2"):
        main([command, "task", "--model", "m"])
    assert "required: --base-url" in capsys.readouterr().err and server.requests == []
