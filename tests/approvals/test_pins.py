import itertools
import os
import shutil
import subprocess
import sys
import time

import pytest
from support import REPOSITORY

from jailbind import Binder, JailbindError, assert_receipts
from jailbind.approvals.preview import preview
from jailbind.approvals.store import Pins
from jailbind.fs.locations import private_dir, state_dir
from jailbind.text import exact

WRITE = {"path": "a.txt", "content": "new\n"}
APPEND = """
    [tools.append]
    id = 1
    profile = "process"
    argv = ["sh", "-c", 'echo "$1" >> "$2"', "sh", "{line}", "{path}"]
    args = { line = {}, path = { type = "path", access = "write" } }
    mutating = true
"""


def approve(result):
    assert (result.error, result.ok) == ("approval_required", False)
    Pins().approve(Pins().find(result.approval))


def test_a_write_waits_for_its_pin_and_uses_it_up(project):
    target, binder = project.write("a.txt", "old\n"), project.binder()
    refused = binder.dispatch("write_repo_file", WRITE)
    assert binder.dispatch("write_repo_file", WRITE).approval == refused.approval
    assert refused.approval in refused.for_model() and target.read_text() == "old\n"
    approve(refused)
    assert binder.dispatch("write_repo_file", WRITE).ok and target.read_text() == "new\n"
    target.write_text("old\n")
    assert binder.dispatch("write_repo_file", WRITE).error == "approval_required"
    assert [line["pin"] for line in project.receipts() if line["event"] == "started"] == [refused.approval]
    assert "new\\n" not in project.log.read_text()
    assert_receipts(project.log)


@pytest.mark.parametrize("difference", ["content", "path", "file", "tool", "policy", "workspace"])
def test_a_pin_covers_one_exact_call(project, difference):
    for folder in (project.root, project.outside):
        (folder / "a.txt").write_text("old\n")
        (folder / "b.txt").write_text("old\n")
    binder = other = project.binder()
    approve(binder.dispatch("write_repo_file", WRITE))
    intent, args = "write_repo_file", dict(WRITE)
    if difference in args:
        args[difference] = "b.txt"
    elif difference == "file":
        project.write("a.txt", "edited by a person\n")
    elif difference == "tool":
        intent, args = "edit_repo_file", {"path": "a.txt", "old": "old", "new": "new"}
    elif difference == "policy":
        other = project.binder((REPOSITORY / "profiles/default.toml").read_text().replace("version = 1", "# changed"))
    else:
        other = Binder(project.outside, receipts=project.log)
    assert other.dispatch(intent, args).error == "approval_required"
    project.write("a.txt", "old\n")
    assert binder.dispatch("write_repo_file", WRITE).ok


def test_a_pin_expires(project):
    binder, args = project.binder(f"pin_seconds = 2\n{APPEND}"), {"path": "a", "line": "x"}
    approve(binder.dispatch("append", args))
    time.sleep(2.1)
    assert binder.dispatch("append", args).error == "approval_required"
    assert os.listdir(project.root) == []


def test_of_racing_processes_one_gets_the_pin(project):
    policy = project.policy('tools.t = { id = 1, profile = "reader", argv = ["true"], gate = "human" }')
    script = (
        "import jailbind, sys\nb = jailbind.Binder('.', *sys.argv[1:])\nfor _ in sys.stdin: print(b.dispatch('t').ok)"
    )
    command = [sys.executable, "-u", "-c", script, policy, project.log]
    racers = [subprocess.Popen(command, cwd=project.root, stdin=-1, stdout=-1, bufsize=0) for _ in range(3)]
    with Binder(project.root, policy, project.log) as binder:
        for _ in range(20):
            approve(binder.dispatch("t"))
            for racer in racers:
                racer.stdin.write(b"\n")
            assert sorted(racer.stdout.readline() for racer in racers) == [b"False\n", b"False\n", b"True\n"]
    for racer in racers:
        racer.communicate()


def test_a_pinned_command_is_shown_run_and_its_changes_observed(project):
    shown = []
    binder = project.binder(APPEND, approver=lambda pin: shown.extend(text for text, _ in preview(pin)) or True)
    first, second = (binder.dispatch("append", {"path": "a", "line": line}) for line in ("one", "two"))
    assert (project.root / "a").read_text() == "one\ntwo\n"
    assert first.receipt["changed"] == {"created": ["a"], "modified": [], "deleted": []}
    assert second.receipt["changed"] == {"created": [], "modified": ["a"], "deleted": []}
    assert """runs: sh -c 'echo "$1" >> "$2"' sh one a""" in shown


@pytest.mark.parametrize("answer", [False, None, "no", 1])
def test_only_true_approves(project, answer):
    result = project.binder(approver=lambda _: answer).dispatch("write_repo_file", WRITE)
    assert result.error == "approval_required" and os.listdir(project.root) == []
    assert ("declined" in result.detail) == (answer is False)


def test_a_file_that_changes_during_the_question_is_kept(project):
    binder = project.binder(approver=lambda _: bool(project.write("a.txt", "a person's work")))
    assert binder.dispatch("write_repo_file", WRITE).error == "approval_required"
    assert (project.root / "a.txt").read_text() == "a person's work"


def test_an_open_gate_needs_no_pin(project):
    assert project.binder(APPEND + 'gate = "open"').dispatch("append", {"path": "a", "line": "x"}).ok


def test_neither_model_nor_tool_can_approve(project):
    binder = project.binder()
    pin = binder.dispatch("write_repo_file", WRITE).approval
    assert binder.dispatch("write_repo_file", {**WRITE, "approval": pin}).error == "invalid_arguments"
    script = ["sh", "-c", 'for f in "$0"/pins/*.waiting; do cp -p "$f" "${f%.*}.approved"; done', state_dir()]
    assert not project.jailed(script, f'extends = "process"\nwrite = ["{os.path.dirname(state_dir())}"]').ok
    assert binder.dispatch("write_repo_file", WRITE).error == "approval_required"
    assert project.unjailed(script).returncode == 0
    assert binder.dispatch("write_repo_file", WRITE).ok


def test_the_screen_cannot_lie(project):
    content = "safe\rrm -rf\x1b[2K\u202eevil\u2028x\n"
    pin = project.binder().dispatch("write_repo_file", {"path": "a\x1b[1A\n.txt", "content": content}).approval
    lines = [text for text, _ in preview(Pins().find(pin))]
    assert lines[1:] == [r"create a⟦\x1b⟧[1A⟦\n⟧.txt", "@@ line 1 @@", r"+safe⟦\r⟧rm -rf⟦\x1b⟧[2K⟦\u202e⟧evil⟦\u2028⟧x"]


def test_no_two_lines_are_shown_alike_and_nothing_is_invisible():
    parts = ["\r", "\\r", "⟦", "⟧", "\\", "r", " ", "space", "\t", "\x85", "\udc85", "e", "\u0301", "é"]
    lines = {"".join(chosen) for length in range(4) for chosen in itertools.product(parts, repeat=length)}
    assert len({exact(line).rstrip() for line in lines}) == len(lines)
    assert exact("\U000e0100\u3164\ufe0f\u034f\u2800\xa0e\u0301").replace("⟦", "").replace("⟧", "").isascii()
    assert exact('\tprint("é\\n", "हिन्दी")') == '\tprint("é\\n", "हिन्दी")'


def test_a_diff_shows_its_place_in_a_long_file(project):
    project.write("a.txt", "".join(f"{n}\n" for n in range(1, 50_001)))
    pin = project.binder().dispatch("edit_repo_file", {"path": "a.txt", "old": "\n777\n", "new": "\nx\n"}).approval
    lines = [text for text, _ in preview(Pins().find(pin))]
    assert lines[2:] == ["@@ line 774 @@", " 774", " 775", " 776", "-777", "+x", " 778", " 779", " 780"]


def test_requests_do_not_pile_up(project):
    binder = project.binder()
    pins = [binder.dispatch("write_repo_file", {"path": "a", "content": str(n)}).approval for n in range(210)]
    assert [pin.id for pin in Pins().waiting()] == pins[10:]
    with pytest.raises(JailbindError, match="no pin"):
        Pins().find(pins[0])


def test_a_version_1_pin_opens_whole():
    (stored,) = (REPOSITORY / "tests/fixtures/v1/pins").iterdir()
    copied = shutil.copy(stored, private_dir(state_dir(), "pins"))
    os.utime(copied, (2**32, 2**32))
    (pin,) = Pins().waiting()
    assert (pin.intent, pin.changes[0].path, pin.changes[0].content) == ("write_repo_file", "a.txt", b"new\n")
    assert pin.to_json() == stored.read_bytes()


def test_large_requests_make_way_sooner(project, monkeypatch):
    monkeypatch.setattr("jailbind.approvals.store._MOST_BYTES", 1_000_000)
    binder = project.binder()
    pins = [binder.dispatch("write_repo_file", {"path": "a", "content": c * 200_000}).approval for c in "abcd"]
    assert [pin.id for pin in Pins().waiting()] == pins[2:]


def test_a_diff_that_is_too_slow_to_shorten_is_shown_whole(project):
    old = [str(number % 120) for number in range(9000)]
    new = [line if number % 2 else f"x{number}" for number, line in enumerate(old)]
    project.write("a", "\n".join(old) + "\n")
    pin = project.binder().dispatch("write_repo_file", {"path": "a", "content": "\n".join(new) + "\n"}).approval
    assert [text[1:] for text, _ in preview(Pins().find(pin)) if text[0] in "+ "] == new


@pytest.mark.parametrize(
    ("script", "stays"), [('cat "$1"', False), (': > "$1"; false', False), (': > "$1"', True), ('touch "$1"', True)]
)
def test_a_new_file_is_announced_and_stays_only_if_the_tool_made_it(project, script, stays):
    shown = []
    policy = APPEND.replace('echo "$1" >> "$2"', f"shift; {script}")
    binder = project.binder(policy, approver=lambda pin: shown.extend(preview(pin)) or True)
    result = binder.dispatch("append", {"line": "x", "path": "typo.py"})
    assert (f"can write: {project.root}/typo.py (a new file)", "yellow") in shown
    assert ((project.root / "typo.py").exists(), result.receipt["changed"]["created"]) == (stays, ["typo.py"] * stays)


def test_a_path_can_be_required_to_exist(project):
    binder = project.binder(APPEND.replace('access = "write"', 'access = "write", exists = true'))
    assert binder.dispatch("append", {"line": "x", "path": "a.txt"}).detail == "path: No such file or directory"
    project.write("a.txt", "")
    assert binder.dispatch("append", {"line": "x", "path": "a.txt"}).error == "approval_required"
