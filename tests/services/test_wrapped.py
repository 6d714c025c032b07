"""An MCP server behind pinned ids."""

import contextlib
import gc
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import sites
from support import wait_until

from jailbind import Binder
from jailbind.jail.handle import Cancel
from jailbind.jail.pool import Pool

WRITE = """
[tools.write]
id = 33
service = "s"
call = "their_write"
mutating = true
args.path = {}
args.text = {}
"""
serve = pytest.fixture(sites.servers)
COPY = 'workspace = "copy"'


def act(binder, how="pid", **options):
    return binder.dispatch("act", {"how": how}, **options)


def is_gone(pid):
    return not psutil.pid_exists(int(pid))


def test_one_server_takes_many_calls_and_each_has_its_receipts(project, wrapped):
    binder = project.binder(wrapped())
    assert not project.log.exists()
    assert [binder.dispatch("echo", {"text": word}).stdout for word in ("-a", "\u00e9\n")] == ["-a", "\u00e9\n"]
    pid = act(binder).stdout
    binder.close()
    assert is_gone(pid)
    lines = project.receipts()
    assert [(line["event"], line["intent"]) for line in lines] == [
        ("started", None),
        *((event, intent) for intent in ("echo", "echo", "act") for event in ("started", "finished")),
        ("finished", None),
    ]
    assert [(line["service"], line["service_call"]) for line in lines[:2]] == [("s", None), ("s", "their_echo")]
    assert project.cli("receipts", "verify", project.log, "--allow", "30,31").returncode == 0
    assert act(binder).ok


def test_a_model_meets_only_the_tables_words(project, wrapped):
    binder = project.binder(wrapped())
    shown = json.dumps(binder.tool_schemas("anthropic")) + act(binder, "fail").for_model()
    assert "Error executing tool act: no\n[exit status 1]" in shown
    assert "their_" not in shown and "SERVER WORDS" not in shown
    assert [binder.dispatch(name).error for name in ("their_secret", "their_echo")] == ["unknown_intent"] * 2
    assert binder.dispatch("echo", {"text": "a", "more": 1}).error == "invalid_arguments"


def test_arguments_are_typed_renamed_and_fixed(project, wrapped):
    tool = """
        [tools.args]
        id = 34
        service = "s"
        call = "their_args"
        fixed_args = { top = ["{workspace}/x"] }
        rename_args = { dry_run = "dry-run" }
        args.dry_run = { type = "boolean" }
        args.file = { type = "path" }
        args.filter = { type = "object", schema = { properties = { n = { type = "integer" } } } }
    """
    binder, given = project.binder(wrapped(tool)), {"dry_run": "true", "file": "server.py", "filter": {"n": 1}}
    sent = {"dry-run": True, "file": "server.py", "filter": {"n": 1}, "top": [f"{project.root}/x"]}
    assert json.loads(binder.dispatch("args", given).stdout) == sent
    assert binder.dispatch("args", given | {"filter": {"n": "a"}}).error == "invalid_arguments"
    assert binder.dispatch("args", given | {"file": "../outside"}).error == "path_not_allowed"


def test_sampling_roots_and_elicitation_are_declined(project, wrapped):
    assert act(project.binder(wrapped()), "ask").stdout == str(["error"] * 3)


def test_a_receipt_has_the_destinations_of_its_own_call(project, wrapped):
    binder = project.binder(wrapped(profile='network = "loopback"'))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        results = [act(binder, how) for how in (f"connect {port}", "pid", f"connect {port}")]
    refused = [{"address": f"127.0.0.1:{port}", "allowed": False, "count": 1, "sent": None, "received": None}]
    assert [result.receipt["destinations"] for result in results] == [refused, [], refused]
    assert f"127.0.0.1:{port}" in results[2].for_model()


def test_output_is_bounded_masked_and_text(project, wrapped, monkeypatch, caplog):
    monkeypatch.setenv("API_TOKEN", "a-value-that-is-secret")
    binder = project.binder(wrapped(profile='limits.output_kb = 1\npass_env = ["API_TOKEN"]'))
    large = act(binder, "large 3000000")
    assert (len(large.stdout) < 1100, large.stdout[-3:], large.receipt["stdout"]["bytes"]) == (True, "end", 3000003)
    assert act(binder, "env API_TOKEN").stdout == "[masked $API_TOKEN]***"
    assert "1 part(s) were left out (image)" in act(binder, "image").for_model()
    assert act(binder, "noise").ok and not caplog.records


@pytest.mark.parametrize(
    ("how", "outcome", "told"),
    [
        ("exit 0", "lost", "exited with status 0"),
        ("hang", "timeout", "ran out of time"),
        ("lock", "timeout", "ran out of time"),
        ("flood x", "lost", "more than 64 MB"),
        ("flood garbageNEWLINE", "timeout", "that are not MCP"),
        ('flood {"jsonrpc":"2.0","id":1,"method":"ping"}NEWLINE', "lost", "without reading the answers"),
        ("malformed 7", "lost", "not valid MCP"),
        ('malformed {"content":7}', "lost", "not valid MCP"),
    ],
)
def test_a_server_that_fails_fails_that_call_alone(project, wrapped, how, outcome, told):
    binder = project.binder(wrapped().replace("timeout = 2", f"timeout = {0.5 if outcome == 'timeout' else 20}"))
    before, result = act(binder).stdout, act(binder, how)
    assert (result.ok, result.outcome, told in result.for_model()) == (False, outcome, True), result.for_model()
    assert is_gone(before)
    after = act(binder)
    assert after.ok and "was started again" in after.for_model()


def test_half_a_surrogate_pair_and_a_flood_of_log_lines_spoil_no_answer(project, wrapped):
    binder = project.binder(wrapped().replace("timeout = 2", ""))
    assert act(binder, "surrogate").stdout == "half \ufffd of a pair"
    assert binder.dispatch("echo", {"text": "\U0001f600 \\ud83d"}).stdout == "\U0001f600 \\ud83d"
    assert act(binder, "shout").stdout == act(binder).stdout


def test_a_servers_children_go_with_the_binder(project, wrapped):
    with project.binder(wrapped()) as binder:
        assert not is_gone(child := act(binder, "detach").stdout)
    assert is_gone(child)


def test_a_tool_that_is_renamed_in_silence_is_soon_refused_and_never_named(project, wrapped):
    binder = project.binder(wrapped())
    assert act(binder, "rename").ok
    first, second = (binder.dispatch("echo", {"text": "a"}) for _ in range(2))
    assert (first.ok, second.error) == (False, "service_unavailable")
    assert "their_" not in first.for_model() + second.for_model()


def test_a_server_is_started_again_only_so_often(project, wrapped):
    binder = project.binder(wrapped())
    results = [act(binder, "exit 3") for _ in range(7)]
    assert [result.exit_code or result.error for result in results] == [3] * 5 + ["service_unavailable"] * 2
    assert "has failed 5 times" in results[-1].for_model()


def test_a_cancelled_call_ends_at_once_and_so_does_one_that_waits_for_it(project, wrapped):
    binder, cancel = project.binder(wrapped().replace("timeout = 2", "")), Cancel()
    pid = act(binder).stdout
    threading.Timer(0.3, cancel.cancel).start()
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: act(binder, "hang", cancel=cancel), range(2)))
    assert "cancelled" in [result.outcome for result in results] and not any(result.ok for result in results)
    assert is_gone(pid) and act(binder).ok


def test_calls_from_many_threads_get_their_own_answers(project, wrapped):
    binder, words = project.binder(wrapped()), [str(number) for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda word: binder.dispatch("echo", {"text": word}).stdout, words)) == words


def test_closing_the_binder_ends_a_call_in_flight(project, wrapped):
    binder = project.binder(wrapped().replace("timeout = 2", ""))
    pid = act(binder).stdout
    with ThreadPoolExecutor() as pool:
        call = pool.submit(act, binder, "hang")
        wait_until(lambda: len(project.receipts()) == 4)
        binder.close()
        assert not call.result(20).ok and is_gone(pid)
    assert project.cli("receipts", "verify", project.log).returncode == 0


def test_a_binder_that_is_dropped_takes_its_server_along(project, wrapped):
    with contextlib.closing(Pool()) as pool:
        pid = act(Binder(project.root, project.policy(wrapped()), project.log, pool=pool)).stdout
        gc.collect()
        wait_until(lambda: is_gone(pid) and len(project.receipts()) == 4)


@pytest.mark.parametrize("end", ["pass", "os.kill(os.getpid(), 9)"])
def test_a_server_goes_with_the_agents_process(project, wrapped, end):
    code = "import jailbind, os, sys; b = jailbind.Binder('.', *sys.argv[1:]); "
    code += f"print(b.dispatch('act', dict(how='')).stdout); {end}"
    argv = [sys.executable, "-u", "-c", code, project.policy(wrapped()), project.log]
    pid = subprocess.run(argv, cwd=project.root, capture_output=True, timeout=60).stdout
    wait_until(lambda: is_gone(pid))
    assert len(project.receipts()) == (4 if end == "pass" else 3)


def test_a_schema_that_changes_is_refused_and_the_other_tools_go_on(project, wrapped):
    binder = project.binder(wrapped())
    assert binder.dispatch("echo", {"text": "a"}).ok and act(binder, "change").ok
    refused = binder.dispatch("echo", {"text": "a"})
    assert (refused.error, "extra" in refused.for_model(), act(binder).ok) == ("service_unavailable", False, True)


@pytest.mark.parametrize(
    ("old", "new", "explained"),
    [
        ("args.text = {}", "", "it requires 'text'"),
        ("args.text = {}", 'args.text = { type = "integer" }', "its 'text' is not of the type integer"),
        ("args.text = {}", "args.text = {}\nargs.more = { optional = true }", "it takes no 'more'"),
        ("args.text = {}", f'args.text = {{}}\nschema_sha256 = "{"0" * 64}"', "its schema_sha256 is now"),
        ("their_echo", "renamed", "is not among the server's tools"),
    ],
)
def test_doctor_explains_a_tool_that_does_not_fit(project, wrapped, old, new, explained):
    from jailbind.cli.doctor import services

    binder = project.binder(wrapped().replace(old, new))
    assert binder.dispatch("echo", {"text": "1"} if new else {}).error == "service_unavailable"
    binder.close()
    found = {finding.check: finding for finding in services.tried(binder, binder.tools)}
    assert (found["tool act"].status, found["tool echo"].status) == ("ok", "fail")
    assert explained in found["tool echo"].detail


def test_doctor_shows_why_a_server_does_not_start_and_a_model_is_not(project, wrapped):
    policy = wrapped()
    project.write("server.py", "raise SystemExit('SERVER WORDS')")
    told = act(project.binder(policy)).for_model()
    assert "exited with status 1" in told and "SERVER WORDS" not in told
    doctor = project.cli("doctor", "--policy", project.policy(policy))
    assert (doctor.returncode, "SERVER WORDS" in doctor.stdout) == (1, True)


@pytest.mark.parametrize("profile", ["", COPY])
def test_a_server_sees_edits_and_never_a_new_secret(project, wrapped, profile):
    binder, read = project.binder(wrapped(profile=profile)), lambda path: binder.dispatch("read", {"path": path})
    project.write("src/note", "old")
    assert read("src/note").stdout == "old"
    project.write("src/note", "new")
    project.write("top", "top")
    assert [read("src/note").stdout, read("top").stdout] == ["new", "top"]
    project.write("src/.env", "KEY=secret")
    result = read("src/.env")
    assert not result.ok and "what is hidden or protected has changed" in result.for_model()


def test_a_server_that_keeps_running_sees_edits_too(project, wrapped):
    binder = project.binder(wrapped(profile=COPY, service="keep_running = true"))
    pid = act(binder).stdout
    project.write("note", "new")
    assert (binder.dispatch("read", {"path": "note"}).stdout, act(binder).stdout) == ("new", pid)


def test_a_server_that_keeps_running_does_not_take_its_cache_to_another_branch(project, wrapped):
    project.git("init", "-qb", "main")
    binder = project.binder(wrapped(profile=f"{COPY}\ncache = true", service="keep_running = true"))
    pid = act(binder).stdout
    project.git("checkout", "-qb", "stranger")
    wait_until(lambda: act(binder).stdout != pid)


def test_what_a_server_writes_goes_through_a_pin(project, wrapped):
    answers, pins = [False, True], []
    binder = project.binder(wrapped(WRITE, COPY), approver=lambda pin: pins.append(pin) or answers.pop(0))
    pid = act(binder).stdout
    assert binder.dispatch("write", {"path": "NEW.md", "text": "no"}).error == "approval_required"
    assert not (project.root / "NEW.md").exists() and not binder.dispatch("read", {"path": "NEW.md"}).ok
    assert binder.dispatch("write", {"path": "NEW.md", "text": "yes"}).ok
    assert (project.root / "NEW.md").read_text() == binder.dispatch("read", {"path": "NEW.md"}).stdout == "yes"
    assert ([pin.kind for pin in pins], act(binder).stdout) == (["diff", "diff"], pid)
    assert not binder.dispatch("write", {"path": "jailbind.toml", "text": "x"}).ok
    assert not (project.root / "jailbind.toml").exists()


def test_a_gated_call_does_not_even_start_the_server(project, wrapped):
    binder, pins = project.binder(wrapped(WRITE)), []
    assert binder.dispatch("write", {"path": "a", "text": "b"}).error == "approval_required"
    assert [line["event"] for line in project.receipts()] == ["refused"]
    assert binder.dispatch("write", {"path": "a", "text": "b"}, approver=lambda pin: not pins.append(pin)).ok
    assert ([pin.kind for pin in pins], (project.root / "a").read_text()) == (["call"], "b")
    assert pins[0].reach == ("can write: a, with exactly the value of `text`, as a new file",)
    assert project.receipts()[-2]["pin"] == pins[0].id
    binder.close()
    assert project.cli("receipts", "verify", project.log).returncode == 0


@pytest.mark.parametrize(
    ("also", "kinds"),
    [
        ("", ["call"]),
        ("file.write('!')", ["call", "diff"]),
        ("open('other', 'w')", ["call", "diff"]),
        ("os.chmod('a', 0o755)", ["call", "diff"]),
    ],
)
def test_a_calls_pin_covers_only_the_write_that_it_spelled_out(project, wrapped, also, kinds):
    binder, pins = project.binder(wrapped(WRITE)), []
    server, write = (project.root / "server.py").read_text(), 'return text(file.write(arguments["text"]))'
    project.write("server.py", server.replace(write, f"{also or 'pass'}; {write}"))
    project.write("a", "old")
    binder.dispatch("write", {"path": "a", "text": "b"}, approver=lambda pin: pins.append(pin) or pin.kind == "call")
    assert ([pin.kind for pin in pins], (project.root / "a").read_text()) == (kinds, "old" if also else "b")
    assert "in place of all that it holds" in pins[0].reach[0]


def test_a_write_is_asked_for_again_if_its_file_changes_after_the_pin(project, wrapped):
    binder = project.binder(wrapped(WRITE))
    result = binder.dispatch("write", {"path": "a", "text": "b"}, approver=lambda _: bool(project.write("a", "mine")))
    assert (result.error, (project.root / "a").read_text()) == ("approval_required", "mine")


def test_what_a_tool_that_is_not_mutating_writes_is_dropped(project, wrapped):
    binder = project.binder(wrapped(WRITE.replace("mutating = true", ""), COPY))
    assert "what it wrote was dropped" in binder.dispatch("write", {"path": "a", "text": "b"}).for_model()
    assert not (project.root / "a").exists() and not binder.dispatch("read", {"path": "a"}).ok


def test_in_a_draft_what_a_server_writes_goes_into_it(project, wrapped):
    binder = project.binder(wrapped(WRITE), draft="d")
    assert binder.dispatch("write", {"path": "NEW.md", "text": "drafted"}).ok
    assert (binder.dispatch("read", {"path": "NEW.md"}).stdout, list(binder.draft.paths())) == ("drafted", ["NEW.md"])
    assert not (project.root / "NEW.md").exists()


def test_a_server_that_can_reach_out_runs_no_draft_without_a_pin(project, wrapped):
    writer = '[tools.put]\nid = 2\nbuiltin = "write"'
    binder = project.binder(wrapped(writer, "ports = [1]"), draft="d")
    assert act(binder).ok and binder.dispatch("put", {"path": "a", "content": "1"}).ok
    assert act(binder).error == "approval_required"
    assert binder.dispatch("read", {"path": "a"}, approver=lambda _: True).stdout == "1"

    def edit_meanwhile(_):
        return binder.dispatch("put", {"path": "a", "content": "2"}).ok

    starts = sum(line["event"] == "started" and line["intent"] is None for line in project.receipts())
    assert act(binder, approver=edit_meanwhile).error == "approval_required"
    assert sum(line["event"] == "started" and line["intent"] is None for line in project.receipts()) == starts


def test_a_server_that_keeps_running_never_gets_a_draft_that_changed_after_its_pin(project, wrapped):
    writer = '[tools.put]\nid = 2\nbuiltin = "write"'
    binder = project.binder(wrapped(writer, "ports = [1]", "keep_running = true"), draft="d")
    server = psutil.Process(int(act(binder).stdout))
    assert binder.dispatch("put", {"path": "a", "content": "1"}).ok
    result = act(binder, approver=lambda _: binder.dispatch("put", {"path": "unpinned", "content": "2"}).ok)
    assert result.error == "approval_required" and "unpinned" not in os.listdir(server.cwd())


def test_a_server_in_a_copy_takes_and_gives_the_workspaces_own_paths(project, wrapped):
    binder, path = project.binder(wrapped(WRITE), draft="d"), str(project.root / "note")
    assert binder.dispatch("write", {"path": path, "text": path}).ok
    assert binder.dispatch("read", {"path": path}).stdout == path
    assert (act(binder, "cwd").stdout, list(binder.draft.paths())) == (str(project.root), ["note"])


def test_a_server_uses_a_credential_and_each_call_lists_its_own_requests(project, wrapped, serve, monkeypatch):
    server = serve("https", token="the-real-token")
    monkeypatch.setenv("API_TOKEN", server.token)
    monkeypatch.setenv("SSL_CERT_FILE", str(project.root / "ca.crt"))
    hosts = f'hosts = ["{server.address}"]'
    policy = wrapped(f'[credentials.api]\nenv = "API_TOKEN"\n{hosts}', f'{hosts}\ncredentials = ["api"]')
    binder = project.binder(policy.replace("timeout = 2", ""))
    for _ in range(2):
        result = act(binder, f"fetch {server.url}/echo")
        assert "Bearer jailbind-placeholder-" in result.stdout and server.token not in result.stdout
        assert [(to["address"], to["count"]) for to in result.receipt["destinations"]] == [(server.address, 1)]


def test_what_a_server_does_with_a_write_grant_is_in_its_calls_receipt_and_in_its_own(project, wrapped):
    policy = wrapped(WRITE + 'gate = "open"', 'write = ["out"]').replace("\nservice =", "\nmutating = true\nservice =")
    binder = project.binder(policy.replace('"their_write"\nmutating = true', '"their_write"'))
    assert binder.dispatch("write", {"path": "out/a", "text": "b"}).receipt["changed"]["created"] == ["out/a"]
    binder.close()
    assert (project.receipts()[-1]["mutating"], project.receipts()[-1]["changed"]["created"]) == (True, ["out/a"])
