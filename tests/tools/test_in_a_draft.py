"""In a draft, each tool answers as it would had the changes been made."""

import re

import pytest

# In a draft, a changed submodule shows only by the changes in it.
DIRTY = re.compile(r"(?s)diff --git a/lib b/lib\n.*?-dirty\n")
CHANGES = [
    ("edit_repo_file", {"path": "a.txt", "old": "one", "new": "two"}),
    ("write_repo_file", {"path": "new/deep/b.py", "content": "needle two\n"}),
    ("write_repo_file", {"path": ".gitignore", "content": "build/\n*.tmp\n"}),
    ("delete_repo_file", {"path": "gone.txt"}),
    ("move_repo_file", {"path": "old.txt", "to": "moved.txt"}),
]
QUESTIONS = [
    ("read_repo_file", {"path": "a.txt", "line_numbers": True}),
    ("read_repo_file", {"path": "large.txt", "offset": 900_000, "limit": 2}),
    ("list_repo_dir", {}),
    ("search_repo", {"pattern": "needle"}),
    ("search_repo", {"pattern": "needle", "include_ignored": True}),
    ("find_repo_files", {"pattern": "*"}),
    ("git_status", {}),
    ("git_diff", {}),
    ("git_log", {}),
]


@pytest.mark.parametrize("layout", ["plain", "monorepo", "submodule"])
def test_a_draft_is_seen_as_the_changed_workspace(project, commit, layout):
    changes, folder = CHANGES, "apps/web/" * (layout == "monorepo")
    files = {"a.txt": "needle one\n", "gone.txt": "needle\n", "old.txt": "needle\n", ".gitignore": "build/\n"}
    files |= {"large.txt": b"123456789\n" * 1_000_000 + b"needle\n", ".env": "needle\n"}
    commit({folder + name: content for name, content in files.items()} | {"top.txt": "top\n"})
    if layout == "submodule":
        project.git("clone", "-q", ".", project.outside / "lib")
        project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", project.outside / "lib")
        commit({})
        changes = [*CHANGES, ("write_repo_file", {"path": "lib/top.txt", "content": "needle\n"})]
    project.root /= folder
    for name in ("build/out.js", "left.tmp"):
        project.write(name, "needle\n")
    answers = []
    for binder in (project.binder(draft="work"), project.binder(approver=lambda _: True)):
        assert binder.dispatch("search_repo", {"pattern": "two"}).exit_code == 1
        assert all(binder.dispatch(*change).ok for change in changes)
        answers.append([DIRTY.sub("", binder.dispatch(*question).for_model()) for question in QUESTIONS])
    assert answers[0] == answers[1] and "+needle two" in answers[0][-2]
