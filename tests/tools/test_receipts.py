import hashlib

import pytest

from jailbind import assert_receipts
from jailbind.protocol import Observation
from jailbind.receipts.rules import Rules
from jailbind.receipts.verify import verify
from jailbind.tools.observations import together


def test_each_call_has_one_pair_of_receipts_however_many_commands_it_takes(project, commit, call):
    commit({"a.txt": "old\n", "large": "a line\n" * 700_000})
    project.write("a.txt", "new\n")
    project.write("b.txt", "new\n")
    calls = [
        ("search_repo", {"pattern": "néw|new"}),
        ("git_diff", {"revision": (project.root / ".git/refs/heads/main").read_text().strip()}),
        ("git_status", {}),
        ("read_repo_file", {"path": "large"}),
        ("search_repo", {"pattern": "("}),
        ("search_repo", {"pattern": "a", "glob": "{a,b}" * 9}),
    ]
    results = [call(intent, **args) for intent, args in calls]
    assert [result.error for result in results] == [None] * 4 + ["invalid_arguments"] * 2
    lines = [(line["call"], line["event"]) for line in project.receipts()]
    assert lines[:10] == [(number, event) for number in range(1, 6) for event in ("started", "finished")]
    assert lines[10:] == [(6, "refused")]
    assert verify(project.log, Rules()).ran == 5
    assert_receipts(project.log, allowed_ids={1, 6, 7, 8})


def test_the_last_receipt_lists_each_command_and_ends_as_the_answer_did(project, commit, call):
    commit({"a.txt": "née\n"})
    result = call("search_repo", pattern="née")
    started, finished = project.receipts()
    listing, search, encodings = finished["commands"]
    assert result.receipt["seq"] == finished["seq"]
    assert listing["argv"] == started["argv"]
    assert listing["stdout"]["sha256"] != hashlib.sha256().hexdigest()
    assert any(word.endswith("née") for word in search["argv"])
    assert (encodings["exit_code"], finished["exit_code"], finished["stdout"]) == (1, 0, search["stdout"])
    assert call("git_status").receipt["commands"] is None


@pytest.mark.parametrize(("first", "both"), [({"bind": 1}, {"bind": 3}), (None, None)])
def test_a_denial_of_any_command_is_one_of_the_call(first, both):
    every = [Observation("exited", 1, cpu_ms=2, denied_syscalls=denied) for denied in (first, {"bind": 2})]
    assert together(every[1], every) == Observation("exited", 1, cpu_ms=4, denied_syscalls=both)
