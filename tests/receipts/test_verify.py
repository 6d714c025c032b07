import codecs
import json
import os
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from receipts.samples import POLICY, Run, digest, read, rechain

from jailbind import JailbindError, assert_receipts
from jailbind.cli.receipts import progress as receipts_progress
from jailbind.receipts import reader
from jailbind.receipts.rules import Rules
from jailbind.receipts.verify import verify

CALL = 'call 1 ("read_repo_file")'


def test_interleaved_calls_and_ordinary_refusals_pass(run, path):
    first, second = run.start(), run.start("list_repo_dir", 2)
    run.refuse()
    run.finish(second, exit_code=1)
    run.finish(first)
    assert_receipts(path, allowed_ids={1, 2})
    verdict = verify(path, Rules())
    assert (verdict.lines, verdict.ran, verdict.refused) == (5, 2, 1)
    assert verdict.head == digest(path.read_bytes().splitlines()[-1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "the log cannot be read: No such file or directory"),
        (lambda path: path.touch(), "the log is empty"),
        (os.mkfifo, "the log is empty"),
        (os.mkdir, "the log cannot be read: it is not a regular file"),
    ],
)
def test_no_evidence_is_a_failure(path, problems, make, message):
    make(path)
    assert problems() == [(None, message)]


def test_an_id_outside_the_allowlist_fails(run, path):
    run.call()
    run.call("write_repo_file", 4, True)
    assert_receipts(path, allowed_ids=[1, 4])
    with pytest.raises(AssertionError, match="line 3: tool id 4 is outside the allowlist"):
        assert_receipts(path, allowed_ids={1, 2, 3})
    with pytest.raises(AssertionError, match="line 1: tool id 1 is outside"):
        assert_receipts(path, allowed_ids=set())


def test_exec_is_not_exempt_from_the_allowlist(run, problems):
    run.call(None, 0)
    assert problems(allowed_ids={1}) == [(1, "tool id 0 is outside the allowlist: call 1 (exec)")]


def test_an_unknown_intent_fails_and_is_shown_escaped(run, problems):
    run.refuse("run_sh\u0435ll\n\x1b", error="unknown_intent")
    assert problems() == [(1, r'unknown intent "run_sh\u0435ll\n\u001b" (unknown_intent)')]


def test_another_run_cannot_finish_a_call(run, path, problems):
    Run(path).finish(run.start())
    assert problems() == [(2, f"{CALL} finished but was never started"), (1, f"{CALL} never finished")]


def test_a_call_starts_once_and_ends_as_it_began(run, path, problems):
    run.call()
    started, finished = read(path)
    rechain(path, [started, started, finished | {"tool_id": 4}])
    assert problems() == [
        (2, f"{CALL} was already started on line 1"),
        (1, f"{CALL} never finished"),
        (3, "intent, tool_id or mutating differs from the start on line 2"),
    ]


def test_one_run_can_be_judged_alone(run, path, problems):
    run.refuse(error="unknown_intent")
    later = Run(path)
    later.call()
    assert problems(run=later.log.run) == []
    assert [line for line, _ in problems(run=run.log.run)] == [1]
    assert problems(run="") == [(None, 'the log has no call of run ""')]


@pytest.mark.parametrize(
    ("rule", "fields", "message"),
    [
        ("fail_on_denied", {"denied_syscalls": {"ptrace": 2}}, 'had syscalls denied: {"ptrace": 2}'),
        ("fail_on_denied", {"denied_syscalls": None}, "they were not observed"),
        ("fail_on_denied", {"denied_paths": [{"path": "/etc/x"}]}, "had paths denied"),
        (
            "fail_on_denied",
            {"destinations": [{"address": "a.test:1", "allowed": False}]},
            "connection denied",
        ),
        ("fail_on_mutation", {"mutating": True}, "ran the mutating tool id 1"),
        ("fail_on_mutation", {"changed": {"created": [], "modified": [], "deleted": ["a"]}}, "changed files"),
    ],
)
def test_optional_rules(run, problems, rule, fields, message):
    run.call(changed={"created": [], "modified": [], "deleted": []})
    assert problems(**{rule: True}) == []
    run.call(**fields)
    assert problems() == []
    [(_, found)] = problems(**{rule: True})
    assert message in found


def test_the_policy_digest_can_be_pinned(run, path):
    run.call()
    assert_receipts(path, policy_sha256=POLICY.upper())
    with pytest.raises(AssertionError, match=r"line 1: .* under another policy"):
        assert_receipts(path, policy_sha256="0" * 64)


@pytest.mark.parametrize("mistake", [{"allowed_ids": "1,2"}, {"head": ""}, {"policy_sha256": ""}, {"key": ""}])
def test_an_empty_or_mistyped_argument_never_drops_a_check(run, path, mistake):
    run.call()
    with pytest.raises(JailbindError):
        assert_receipts(path, **mistake)


@pytest.mark.parametrize(
    ("order", "line", "message"),
    [([1, 2], 1, "seq is 2 where 1"), ([0, 2], 2, "seq is 3 where 2"), ([0, 2, 1], 2, "seq is 3 where 2")],
)
def test_moved_lines_break_the_chain(run, path, problems, order, line, message):
    for _ in range(3):
        run.refuse()
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[index] for index in order))
    assert problems()[0][0] == line
    assert message in problems()[0][1]


def test_an_edit_breaks_the_chain(run, path, problems):
    run.refuse(error="unknown_intent")
    run.refuse()
    path.write_bytes(path.read_bytes().replace(b"unknown_intent", b"run_halted"))
    assert problems() == [(2, "broken chain: prev is not the hash of line 1; one of the two was changed")]


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, {"tool_id": True}, "tool_id has the wrong type: true"),
        (0, {"tool_id": "1"}, 'tool_id has the wrong type: "1"'),
        (0, {"tool_id": None}, "tool_id has the wrong type: null"),
        (0, {"mutating": 0}, "mutating has the wrong type: 0"),
        (0, {"v": 2}, "unknown version 2"),
        (0, {"v": True}, "v has the wrong type: true"),
        (0, {"event": "skipped"}, 'unknown event "skipped"'),
        (0, {"event": []}, "unknown event []"),
        (0, {"event": "refused"}, "refused lacks error"),
        (0, {"extra": 1}, 'started has no field "extra"'),
        (1, {"outcome": "fine"}, 'outcome cannot be "fine"'),
        (1, {"denied_syscalls": []}, "denied_syscalls has the wrong type"),
        (1, {"wall_ms": float("nan")}, "damaged line"),
        (2, {"tool_id": 4}, "tool_id has the wrong type: 4"),
        (2, {"mutating": True}, "mutating cannot be true"),
    ],
)
def test_a_malformed_line_fails_though_its_chain_holds(run, path, problems, index, change, message):
    run.call()
    run.refuse()
    assert problems() == []
    receipts = read(path)
    receipts[index] |= change
    rechain(path, receipts)
    assert problems()[0][0] == index + 1
    assert message in problems()[0][1]


@pytest.mark.parametrize(
    ("resave", "cause"),
    [
        (lambda data: codecs.BOM_UTF8 + data, "byte order mark"),
        (lambda data: data.replace(b"\n", b"\r\n"), "CRLF"),
        (lambda data: data.replace(b"\n", b"\n\n"), "blank line"),
        (lambda data: data.decode().encode("utf-16"), "UTF-16"),
        (lambda data: data.rstrip(), "no final newline"),
    ],
)
def test_a_resaved_log_is_named_as_such_once(run, path, problems, resave, cause):
    run.call()
    run.call()
    path.write_bytes(resave(path.read_bytes()))
    [(_, message)] = problems()
    assert cause in message
    assert "re-saved" in message


@pytest.mark.parametrize("junk", [b"[]", b"1", b'"v"', b"null", b"{}", b"\xff", b"[" * 100_000, b"9" * 5000])
def test_junk_is_a_problem_and_no_crash(path, problems, junk):
    path.write_bytes(junk + b"\n")
    assert [line for line, _ in problems()] == [1]


def test_any_field_may_hold_anything_without_a_crash(run, path, receipts):
    run.call()
    run.refuse()
    original = read(path)
    places = [(index, name) for index, receipt in enumerate(original) for name in receipt]
    leaves = st.none() | st.booleans() | st.integers() | st.text(max_size=3)
    values = st.recursive(leaves, lambda v: st.lists(v, max_size=2) | st.dictionaries(st.just("a"), v), max_leaves=3)

    @settings(max_examples=80, derandomize=True, database=None, deadline=None)
    @given(st.sampled_from(places), values)
    def check(place, value):
        rechain(path, [r | {place[1]: value} if i == place[0] else r for i, r in enumerate(original)])
        assert receipts("verify", path, "--allow=1", "--fail-on-denied", "--fail-on-mutation")[0] in (0, 1)
        assert receipts("show", path)[0] in (0, 1)
        assert receipts("diff", path, path)[0] in (0, 2)

    check()


def test_an_endless_line_is_not_held(path, problems, monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINE", 1000)
    path.write_bytes(b"x" * 2000)
    assert problems() == [(1, "the line is too long to be a receipt; reading stopped")]


def test_memory_does_not_grow_with_calls_or_problems(run, path):
    peaks = []
    for _ in range(2):
        for _ in range(1500):
            run.call()
        tracemalloc.start()
        verdict = verify(path, Rules(allowed_ids=frozenset()))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 50_000
    assert verdict.problems.describe()[-1] == f"{path}: and 2950 more problems"


def test_the_command_judges_every_log(run, path, receipts):
    run.call()
    bad = Run(path.with_name("bad"))
    bad.call("write_repo_file", 4)
    assert receipts("verify", path, "--allow", "1,2,3")[0] == 0
    status, out, _ = receipts("verify", bad.log.path, path, "--allow", "1,2,3")
    assert status == 1
    assert f"{bad.log.path}: line 1: tool id 4" in out
    assert f"{path}: ok: 1 ran, 0 refused" in out
    _, out, _ = receipts("verify", bad.log.path, path, "--allow", "1", "--json")
    first, second = map(json.loads, out.splitlines())
    assert (first["ok"], first["problems"][0]["line"], second["ok"]) == (False, 1, True)


@pytest.mark.parametrize("options", [["--allow="], ["--allow=a"], ["--head="], [f"--head={'0' * 64}"] * 2])
def test_a_usage_error_exits_2(run, path, receipts, options):
    run.call()
    status, out, err = receipts("verify", path, *options)
    assert (status, out) == (2, "")
    assert options[0].partition("=")[0] in err


def test_progress_is_shown_on_a_terminal_only(run, path, receipts, monkeypatch):
    run.call()
    monkeypatch.setattr(receipts_progress, "INTERVAL", 0)
    assert receipts("verify", path)[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert receipts("verify", path)[2] == "\r\x1b[Kjailbind: read 0 MiB (100%)\r\x1b[K"
