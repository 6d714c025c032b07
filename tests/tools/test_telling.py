"""What the tools leave out, or cannot know, is told."""

import os
import random
import shutil
import time

import pytest


def test_links_are_named_as_such(project, commit, call):
    commit({"pkg/a.py": "x\n"})
    os.symlink("pkg", project.root / "lib")
    assert call("list_repo_dir").notes[0].endswith("folder: lib")
    assert "links were not followed, unless given as `path`: lib" in call("find_repo_files", pattern="lib/*").notes


def test_what_a_sparse_checkout_lacks_is_told_beside_the_matches(project, commit, call):
    commit({"in/a": "needle\n", "out/b": "needle\n"})
    project.git("sparse-checkout", "set", "in")
    result = call("search_repo", pattern="needle")
    assert result.stdout == "in/a:1:needle\n"
    assert result.notes == ("left out, because this sparse checkout lacks them: out/b",)
    assert call("search_repo", pattern="needle", path="in").notes == ()


def test_the_staged_part_and_one_commit_can_be_shown(project, commit, call):
    commit({"a": "1\n"})
    commit({"a": "2\n"})
    project.write("a", "3\n")
    project.git("add", "a")
    project.write("a", "2\n")
    project.write("untracked", "x\n")
    assert call("git_diff", staged=True).stdout.endswith("-2\n+3\n")
    assert call("git_diff", revision="HEAD^!").stdout.endswith("-1\n+2\n")
    assert call("git_diff", revision="HEAD~1..", staged=True).error == "invalid_arguments"


def test_status_follows_the_setting_for_untracked_files_and_tells_of_a_bisection(project, commit, call):
    commit({"a": "1\n"})
    project.write("new/b", "x\n")
    project.git("config", "status.showUntrackedFiles", "all")
    assert call("git_status").for_model() == "## main\n?? new/b\n"
    assert "no such path" in call("git_status", path="nwe").for_model()
    project.git("config", "status.showUntrackedFiles", "no")
    project.git("bisect", "start")
    result = call("git_status")
    assert result.stdout == "## main\n"
    assert [note.split(";")[0] for note in result.notes] == [
        "a bisection is in progress",
        "git is set up to leave out untracked files",
    ]


def test_a_change_that_an_attribute_keeps_from_the_diff_is_told(project, commit, call):
    commit({".gitattributes": "*.sh -diff\n", "a.sh": "true\n"})
    project.write("a.sh", "false\n")
    assert ".gitattributes" in call("git_diff").notes[0]


def test_a_streamed_read_past_the_end_says_so(project):
    project.write("a", "1\n")
    result = project.binder().dispatch("read_repo_file", {"path": "a", "offset": 2}, on_output=print)
    assert result.notes == ("offset 2 is past the end",)


def test_a_file_that_stops_being_utf8_is_named(project, commit, call):
    commit({"a": "cafe\n", "b": "x\n"})
    for content, is_named in ((b"caf\xe9\n", True), (b"tea\n", False), (b"th\xe9\n", True)):
        (project.root / "a").write_bytes(content)
        assert ("not UTF-8" in call("search_repo", pattern="é").for_model()) is is_named


def test_the_kept_list_of_files_follows_every_change(project, commit, call):
    commit({".gitignore": "build/\n*.log\n", "a/x": "n\n", "b": "n\n"})
    names = ["a", "a/x", "a/y/z", "b", "b/x", "build/x", "c.log", "node_modules/p/i", "a/.gitignore"]
    rng = random.Random(0)
    for _ in range(25):
        path = project.root / rng.choice(names)
        for old in (path, *path.parents[: len(path.relative_to(project.root).parts) - 1]):
            if old.is_file():
                old.unlink()
        shutil.rmtree(path, ignore_errors=True)
        if rng.random() < 0.7:
            project.write(str(path.relative_to(project.root)), "x\nn\n")
        result = call("search_repo", pattern="^n$", names_only=True)
        listed = project.git("ls-files", "-co", "--exclude-standard").split()
        assert result.stdout.split() == sorted(
            name for name in listed if (project.root / name).is_file() and name != ".gitignore"
        )


@pytest.mark.parametrize("draft", [None, "work"])
def test_a_new_file_costs_no_new_list_of_all_files(project, commit, draft):
    commit({"a": "x\n", "b": "needle\n"})
    binder = project.binder(draft=draft, approver=lambda pin: True)
    for _ in range(3):
        binder.dispatch("search_repo", {"pattern": "needle"})
    assert binder.dispatch("write_repo_file", {"path": "c", "content": "needle\n"}).ok
    result = binder.dispatch("search_repo", {"pattern": "needle"})
    assert result.stdout == "b:1:needle\nc:1:needle\n"
    assert result.receipt["commands"][0]["argv"][-1] == ":(literal)c"


def test_an_inner_repository_can_be_moved_and_removed_between_calls(project, commit, call):
    commit({"a": "x\n"})
    project.write("inner/b", "needle\n")
    project.git("init", "-q", "inner")
    time.sleep(0.05)  # Until then nothing about a new repository is kept.
    assert call("search_repo", pattern="needle").stdout == "inner/b:1:needle\n"
    os.rename(project.root / "inner", project.root / "moved")
    assert call("search_repo", pattern="needle").stdout == "moved/b:1:needle\n"
    shutil.rmtree(project.root / "moved")
    assert call("git_diff").for_model() == "[jailbind: there are no differences]"


def test_files_in_which_no_text_could_match_are_named(project, call):
    project.write("wide", "上海\n".encode("utf-16"))
    project.write("paper", b"%PDF-1.4\n" + b"1 0 obj << /Type /Catalog >> endobj\n" * 3 + b"\x9c\0")
    assert "wide (UTF-16)" in call("search_repo", pattern="needle").for_model()
    assert "not UTF-8" in call("search_repo", pattern="needle", path="paper").for_model()
