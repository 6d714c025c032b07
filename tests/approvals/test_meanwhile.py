"""A draft's review while the person goes on working, through the default table."""

import json
import os
import shutil
import struct
import subprocess
import time

import pytest

from jailbind import DraftConflict, Drafts
from jailbind.fs import change

TESTS = """
    profiles.copy = { extends = "process", workspace = "copy" }
    tools.write_repo_file = { id = 4, builtin = "write" }
    tools.list_tests = { id = 21, profile = "copy", argv = ["true"] }
    [tools.run_tests]
    id = 22
    profile = "copy"
    argv = ["sh", "-c", "test -e $0 && ! grep -rqx bad $0", "{selector}"]
    args.selector = { type = "string", default = "." }
"""
# user::rwx, user:1234:r-x, group::---, mask::r-x, other::---
ENTRIES = ((1, 7, -1), (2, 5, 1234), (4, 0, -1), (16, 5, -1), (32, 0, -1))
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ENTRIES)


@pytest.fixture
def agent(project):
    binder = project.binder(draft="fix")

    def call(verb, **args):
        assert (result := binder.dispatch(f"{verb}_repo_file", args)).ok, result

    return call


@pytest.fixture
def drafts(project):
    return Drafts(project.binder())


@pytest.fixture
def run(project):
    project.write("mine", "good"), project.write("d/other", "good"), project.write("logs/old")
    project.write(".gitignore", "*.log\nlogs/\n!kept.log\n"), project.write("a.log"), project.write("kept.log")
    binder = project.binder(TESTS, draft="fix")
    binder.dispatch("write_repo_file", {"path": "a", "content": "good"})

    def call(intent=None, **args):
        intent and binder.dispatch(intent, args)
        return Drafts(binder).review("fix")

    return call


def test_a_passing_selection_does_not_hide_a_failure(run):
    run("write_repo_file", path="b", content="bad")
    assert run("list_tests").tests_passed is None
    assert run("run_tests", selector="a").verdict()[0].endswith("$0' a)")
    assert run("run_tests").tests_passed is False
    assert run("run_tests", selector="a").tests_passed is False


def test_a_whole_run_makes_up_for_a_selection_that_failed(run):
    assert run("run_tests", selector="missing").tests_passed is False
    assert run("run_tests").tests_passed is True


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("echo bad > mine", "mine"),
        ("cp -p d/other ../x; echo bad > d/other; touch -r ../x d/other", "d/other"),
        ("rm d/other", "d/"),
        ("echo 1 >> kept.log", "kept.log"),
        ("echo 1 >> a.log; echo 1 > logs/new; git add .; git -c user.name=a -c user.email=a commit -qm a", None),
    ],
)
def test_tests_have_not_passed_on_a_workspace_that_changed_since(project, run, command, named):
    project.git("init", "-q")
    assert run("run_tests").tests_passed is True
    time.sleep(0.02)
    project.unjailed(["sh", "-c", command], check=True)
    assert run().tests_passed is (None if named else True)
    assert not named or run().verdict()[0].endswith(f"before changes in the workspace: {named}")


@pytest.mark.parametrize("theirs", ["c", None, "b"])
def test_a_file_that_the_person_removed_does_not_come_back_under_the_drafts_name(project, agent, drafts, theirs):
    old = project.write("a", "1")
    agent("move", path="a", to="b")
    old.rename(project.root / theirs) if theirs else old.unlink()
    assert list(drafts.review("fix").conflicts) == ([] if theirs == "b" else ["b"])


def test_the_persons_chmod_is_kept_in_a_file_that_the_draft_moves_or_makes_executable(project, agent, drafts):
    moved, made = project.write("a", "1"), project.write("run", "2")
    moved.chmod(0o755)
    agent("move", path="a", to="b")
    patch = "diff --git a/run b/run\nold mode 100644\nnew mode 100755\n"
    assert project.binder(draft="fix").dispatch("patch_repo", {"patch": patch}).ok
    moved.chmod(0o700), made.chmod(0o600)
    drafts.review("fix").apply()
    assert [(project.root / name).stat().st_mode & 0o777 for name in ("b", "run")] == [0o700, 0o700]


def access(path):
    status = path.stat()
    return status.st_mode, status.st_uid, status.st_gid, {name: os.getxattr(path, name) for name in os.listxattr(path)}


def restrict(*paths):
    for path in paths:
        for kind in ("access", "default")[: 1 + path.is_dir()]:
            os.setxattr(path, f"system.posix_acl_{kind}", ACL)
        if os.getuid() == 0:
            os.chown(path, 1234, 5678)
    return [access(path) for path in paths]


def test_an_undone_deletion_has_its_mode_owner_and_acl(project, agent, drafts):
    paths = project.write("d/a", "1"), project.root / "d"
    before = restrict(*paths)
    agent("delete", path="d/a"), agent("delete", path="d")
    drafts.review("fix").apply()
    assert os.listdir(project.root) == []
    drafts.undo("fix")
    assert [access(path) for path in paths] == before


@pytest.mark.parametrize("draft", [None, "fix"])
def test_a_moved_folder_lets_nobody_new_in(project, drafts, draft):
    project.write("d/sub/a", "1")
    before = restrict(project.root / "d", project.root / "d/sub")
    assert (
        project.binder(draft=draft, approver=lambda pin: True).dispatch("move_repo_file", {"path": "d", "to": "e"}).ok
    )
    draft and drafts.review(draft).apply()
    assert [access(project.root / name) for name in ("e", "e/sub")] == before


def test_an_undo_leaves_a_new_folder_that_has_gained_files(project, agent, drafts):
    agent("write", path="n/deep/a", content="1"), agent("write", path="n/other/b", content="1")
    drafts.review("fix").apply()
    project.write("n/deep/mine", "mine")
    drafts.undo("fix")
    assert sorted(str(path.relative_to(project.root)) for path in project.root.rglob("*")) == [
        *("n", "n/deep", "n/deep/mine")
    ]
    assert drafts.review("fix").apply().ok and (project.root / "n/deep/a").exists()


def test_a_file_too_large_to_edit_is_deleted_and_brought_back(project, agent, drafts, monkeypatch):
    monkeypatch.setattr(change, "LARGEST_CHANGE", 10)
    large = project.write("large", "x" * 11)
    agent("delete", path="large")
    assert drafts.review("fix").apply().ok and not large.exists()
    assert drafts.undo("fix").ok and large.read_text() == "x" * 11


def test_a_chosen_name_may_be_typed_with_other_accents(project, agent, drafts):
    project.write("e\u0301", "1")
    agent("edit", path="\xe9", old="1", new="2")
    assert [file.path for file in drafts.review("fix", ["\xe9"]).files] == ["e\u0301"]


def test_a_draft_follows_a_switch_of_branch(project, agent, drafts):
    text = "".join(f"{number}\n" for number in range(20))
    project.write("a", text), project.write("d/x")
    project.git("init", "-qb", "main"), project.git("add", "."), project.git("commit", "-qm", "one")
    agent("edit", path="a", old="15", new="x"), agent("write", path="d/y", content="1")
    project.git("checkout", "-qb", "other"), shutil.rmtree(project.root / "d"), project.write("a", text[2:])
    project.git("commit", "-qam", "two")
    drafts.review("fix").apply()
    assert (project.root / "a").read_text() == text[2:].replace("15", "x") and os.listdir(project.root / "d") == ["y"]
    drafts.undo("fix")
    assert project.git("status", "--short") == ""


def test_git_takes_a_binary_patch_in_a_sha256_repository(project, agent, drafts):
    project.git("init", "-q", "--object-format=sha256"), project.write("blob", b"\0")
    agent("delete", path="blob")
    subprocess.run(["git", "apply"], cwd=project.root, input=drafts.review("fix").export(), check=True)
    assert os.listdir(project.root) == [".git"]


def test_nothing_is_exported_against_content_that_was_not_reviewed(project, agent, drafts):
    project.write("a", "1\n2\n3\n4\n")
    agent("edit", path="a", old="1", new="one")
    project.write("a", "1\n2\n3\nfour\n")
    review = drafts.review("fix")
    project.write("a", "1\n2\n3\nlater\n")
    with pytest.raises(DraftConflict, match="has changed"):
        review.export()


def test_one_damaged_draft_does_not_hide_the_others(project, agent):
    agent("write", path="a", content="1")
    other = project.binder(draft="other")
    other.dispatch("write_repo_file", {"path": "a", "content": "2"})
    with open(f"{other.draft.folder}/undo-begun.json", "w") as file:
        file.write("{")
    fix, damaged = json.loads(project.cli("draft", "list", "--json").stdout)
    assert len(fix["files"]) == 1 and "damaged" in damaged["error"]
