import json
import os
import re

import pytest
from receipts.samples import Run, read

HOSTILE = "`|<img src=x>\n# [a](b) @all \x1b[2J\u202e\ud800\\"


@pytest.fixture
def mixed(run):
    run.call()
    run.call("run_unit_tests", 3, exit_code=1, denied_syscalls={"ptrace": 1})
    run.refuse("run_shell", error="unknown_intent")
    run.call("write_repo_file", 4, True, changed={"created": ["a.py"], "modified": [], "deleted": []})
    run.call(outcome="signaled", exit_code=None, signal=9, denied_syscalls=None)
    run.start()


def test_a_row_for_each_call(mixed, path, receipts):
    status, out, err = receipts("show", path)
    assert (status, err) == (0, "")
    assert [re.split("  +", line)[3:] for line in out.splitlines()] == [
        ["call", "intent", "id", "result", "ms", "notes"],
        ["1", "read_repo_file", "1", "exited 0", "1.2"],
        ["2", "run_unit_tests", "3", "exited 1", "1.2", "denied ptrace"],
        ["3", "run_shell", "-", "unknown_intent", "-"],
        ["4", "write_repo_file", "4", "exited 0", "1.2", "mutating; created a.py"],
        ["5", "read_repo_file", "1", "signaled SIGKILL", "1.2", "denials not observed"],
        ["6", "read_repo_file", "1", "unfinished", "-"],
    ]


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ("--intent read_repo_file", {1, 5, 6}),
        ("--id 3", {2}),
        ("--id 0", set()),
        ("--call 4", {4}),
        ("--run other", set()),
        ("--result refused", {3}),
        ("--result unknown_intent", {3}),
        ("--result unfinished", {6}),
        ("--failed", {2, 3, 5, 6}),
        ("--denied", {2}),
        ("--mutating", {4}),
        ("--result exited --last 2", {2, 4}),
    ],
)
def test_filters_select_whole_calls(mixed, path, receipts, options, calls):
    out = receipts("show", path, "--json", *options.split())[1]
    assert list(map(json.loads, out.splitlines())) == [r for r in read(path) if r["call"] in calls]


def test_the_default_is_the_newest_log(receipts):
    assert receipts("show")[0] == 2
    new, old = Run(None), Run(None)
    new.refuse("newer")
    old.refuse("older")
    os.utime(old.log.path, (0, 0))
    Run(None).log.open()
    _, out, err = receipts("show")
    assert "newer" in out
    assert new.log.path in err


@pytest.mark.parametrize("options", [[], ["--json"], ["--markdown"]])
def test_model_text_cannot_reach_the_terminal_raw(run, path, receipts, options):
    run.refuse(HOSTILE, detail=HOSTILE)
    out = receipts("show", path, *options)[1]
    assert out.isascii()
    assert out.replace("\n", "").isprintable()
    assert out.count("\n") == {"": 2, "--json": 1, "--markdown": 3}["".join(options)]


def test_model_text_stays_inside_its_markdown_code_span(run, path, receipts):
    run.refuse("a b", detail=HOSTILE)
    cells = receipts("show", path, "--markdown")[1].splitlines()[2].strip("| ").split(" | ")
    assert cells[4] == '`"a b"`'
    assert cells[8] == r"`\x60\x7c<img src=x>\n# [a](b) @all \x1b[2J\u202e\ud800\`"


def test_damage_is_reported_beside_what_can_be_read(run, path, receipts):
    run.call()
    path.write_bytes(path.read_bytes() + b'{"v":1,"se')
    status, out, err = receipts("show", path, "--markdown")
    assert status == 1
    assert "read_repo_file" in out
    assert "This log is damaged" in out
    assert "line 3: damaged line" in err


@pytest.mark.parametrize(
    ("fields", "where"),
    [
        ({"programs": [1]}, "$.programs"),
        ({"denied_syscalls": {"ptrace": "1"}}, "$.denied_syscalls"),
        ({"changed": {"created": "a.py", "modified": [], "deleted": []}}, "$.changed.created"),
        ({"stdout": {"bytes": 1, "sha256": "", "truncated": "false"}}, "$.stdout.truncated"),
        ({"stdout": {"bytes": 1, "sha256": "", "truncated": False, "text": ""}}, "(text) @ $.stdout"),
    ],
)
def test_nested_values_are_never_coerced(run, path, receipts, fields, where):
    run.call(**fields)
    status, _, err = receipts("show", path)
    assert status == 1
    assert "line 2: malformed receipt" in err
    assert where in err
