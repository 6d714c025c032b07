"""What calls see in a draft, and what reaches the workspace."""

import json
import os

import pytest

from jailbind import assert_receipts
from jailbind.errors import JailbindError
from jailbind.fs import snapshots
from jailbind.fs.change import Change, digest
from jailbind.workspace.views import making

POLICY = """
    [profiles.copy]
    extends = "process"
    workspace = "copy"
    [profiles.docs]
    extends = "process"
    read = []
    [profiles.building]
    extends = "process"
    write = ["out"]
    [tools.cat]
    id = 21
    profile = "reader"
    argv = ["cat", "{path}"]
    args.path = { type = "path" }
    [tools.ls]
    id = 22
    profile = "reader"
    argv = ["ls", "-Ap", "{path}"]
    args.path = { type = "path", access = "list" }
"""


def change(binder, **files):
    """Keywords are paths, with __ for a slash. None removes."""
    draft = binder.draft
    paths = {name.replace("__", "/"): text for name, text in files.items()}
    draft.record(
        Change(path=path, before=draft.state_of(path), content=None if text is None else text.encode())
        for path, text in paths.items()
    )


def shell(binder, script, profile="process"):
    result = binder.execute(profile, ["sh", "-ec", script])
    assert result.ok, (result.detail, result.stderr)
    return result.stdout


@pytest.fixture
def binder(project):
    for name in ("kept", "edited", "removed", "old/only"):
        project.write(name, f"{name}\n")
    binder = project.binder(POLICY, draft="fix")
    change(binder, edited="draft\n", removed=None, old=None, old__only=None, new__deep__file="new\n")
    return binder


def test_path_arguments_are_the_drafts(project, binder):
    before = snapshots.snapshot([str(project.root)], settle=True)
    read = {path: binder.dispatch("cat", {"path": path}) for path in ("kept", "edited", "new/deep/../deep/file")}
    assert [result.stdout for result in read.values()] == ["kept\n", "draft\n", "new\n"]
    for path in ("removed", "old/only"):
        assert "No such file" in binder.dispatch("cat", {"path": path}).detail
    assert "Not a directory" in binder.dispatch("cat", {"path": "edited/x"}).detail
    assert binder.dispatch("ls", {"path": "."}).stdout == "edited\nkept\nnew/\n"
    assert binder.dispatch("ls", {"path": "new"}).stdout == "deep/\n"
    assert snapshots.snapshot([str(project.root)]) == before


def test_a_link_leads_to_the_drafts_file(project, binder):
    (project.root / "alias").symlink_to("edited")
    (project.root / "absolute").symlink_to(project.root / "new")
    assert binder.dispatch("cat", {"path": "alias"}).stdout == "draft\n"
    assert binder.dispatch("cat", {"path": "absolute/deep/file"}).stdout == "new\n"
    assert shell(binder, "cat alias absolute/deep/file") == "draft\nnew\n"


@pytest.mark.parametrize("profile", ["process", "copy"])
def test_untouched_files_follow_the_person_and_the_rest_follow_the_draft(project, binder, profile):
    listing = "grep -r . | sort"
    for _ in range(3):
        assert shell(binder, listing, profile) == "edited:draft\nkept:kept\nnew/deep/file:new\n"
    for name in ("kept", "edited", "old/theirs", "new/theirs"):
        project.write(name, "hers\n")
    change(binder, new__deep__file=None, removed="removed\n")
    expected = "edited:draft\nkept:hers\nnew/theirs:hers\nold/theirs:hers\nremoved:removed\n"
    assert shell(binder, listing, profile) == expected
    assert shell(project.binder(POLICY, draft="fix"), listing, profile) == expected


@pytest.mark.parametrize("profile", ["process", "copy"])
def test_drafts_side_by_side_see_nothing_of_each_other(project, binder, profile):
    other, plain = project.binder(POLICY, draft="other"), project.binder(POLICY)
    change(other, edited="other\n")
    for _ in range(3):
        seen = [shell(each, "cat edited; ls", profile).split() for each in (binder, other, plain)]
        rest = ["edited", "kept", "old", "removed"]
        assert seen == [["draft", "edited", "kept", "new"], ["other", *rest], ["edited", *rest]]


def test_a_tests_litter_never_enters_it(binder):
    before = binder.draft.digest
    shell(binder, "echo litter >edited; touch more; rm kept", "copy")
    assert binder.draft.digest == before
    assert shell(binder, "cat edited kept; ls", "copy") == "draft\nkept\nedited\nkept\nnew\n"


def test_a_read_only_tool_cannot_write_its_view(binder):
    assert "denied" in binder.execute("process", ["sh", "-c", "echo x >edited"]).stderr
    assert binder.execute("process", ["chmod", "600", "edited"]).exit_code == 1


def test_hidden_files_are_as_in_the_workspace(project, binder):
    project.write(".env", "hunter2")
    assert binder.dispatch("cat", {"path": ".env"}).error == "path_not_allowed"
    assert ".env" in binder.dispatch("ls", {"path": "."}).stdout
    result = binder.execute("process", ["sh", "-c", "chmod 600 .env; cat .env"])
    assert result.stdout == "" and "cat: .env: Permission denied" in result.stderr
    assert ".env" not in shell(binder, "ls -A", "copy")


def test_a_dependency_can_be_changed_in_a_draft(project, binder):
    project.write("node_modules/dep/lib/a.js", "a\n")
    project.write("node_modules/dep/lib/b.js", "b\n")
    change(binder, **{"node_modules__dep__lib__a.js": "patched\n"})
    for profile in ("process", "copy"):
        assert shell(binder, "cat node_modules/dep/lib/*", profile) == "patched\nb\n"


def test_git_tells_the_drafts_changes_and_no_others(project):
    project.write(".gitignore", ".venv/\n")
    for name in ("a", "b", ".venv/pyvenv.cfg", "vendor/modules.txt"):
        project.write(name, "1\n")
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "first")
    binder = project.binder(POLICY, draft="fix")
    change(binder, a="2\n", b=None, c="new\n")
    for profile in ("process", "copy"):
        assert shell(binder, "git status --short", profile) == " M a\n D b\n?? c\n"


def test_receipts_name_the_draft_and_its_content(project, binder):
    first = binder.draft.digest
    binder.dispatch("cat", {"path": "kept"})
    change(binder, kept="again")
    shell(binder, "true", "copy")
    project.binder(POLICY).dispatch("cat", {"path": "kept"})
    started = [(line["draft"], line["draft_sha256"]) for line in project.receipts() if line["event"] == "started"]
    assert started == [("fix", first), ("fix", binder.draft.digest), (None, None)] and first != binder.draft.digest
    assert_receipts(project.log)


def test_an_operators_command_cannot_let_unpinned_code_out(project, binder):
    with pytest.raises(JailbindError, match="no person has pinned"):
        binder.execute("building", ["touch", "out/x"])
    binder.draft.discard()
    assert binder.execute("building", ["touch", "out/x"]).ok and os.listdir(project.root / "out") == ["x"]


def test_the_commands_take_a_draft(project, binder):
    options = ["--draft", "fix", "--policy", project.policy(POLICY)]
    assert project.cli("call", *options, "cat", "path=edited").stdout == "draft\n"
    assert project.cli("exec", *options, "--profile", "process", "--", "cat", "edited").stdout == "draft\n"
    step = json.dumps({"intent": "cat", "args": {"path": "edited"}})
    assert json.loads(project.cli("run", *options, "--json", "-", input=step).stdout)["stdout"] == "draft\n"
    assert "a draft's name" in project.cli("call", "--draft", "../x", "list_repo_dir").stderr


def test_a_change_is_made_and_tested_with_no_pin(project):
    project.write("calc.py", "def add(a, b):\n    return a - b\n")
    project.write("test_calc.py", "from calc import add\ndef test_add():\n    assert add(1, 1) == 2\n")
    before, binder = snapshots.snapshot([str(project.root)], settle=True), project.binder(draft="fix")
    assert "1 failed" in binder.dispatch("run_unit_tests").stdout
    for old, new, verdict in (("a - b", "a + b", "1 passed"), ("a + b", "a % b", "1 failed")):
        assert binder.dispatch("edit_repo_file", {"path": "calc.py", "old": old, "new": new}).ok
        assert verdict in binder.dispatch("run_unit_tests").stdout
    assert binder.dispatch("write_repo_file", {"path": "docs/note.txt", "content": "note\n"}).ok
    assert binder.dispatch("read_repo_file", {"path": "docs/note.txt"}).stdout == "note\n"
    assert binder.draft.paths() == ["calc.py", "docs/note.txt"]
    assert snapshots.snapshot([str(project.root)]) == before
    assert_receipts(project.log, fail_on_mutation=True)


FORMATTERS = """
    [profiles.copy]
    extends = "process"
    workspace = "copy"
    [profiles.building]
    extends = "process"
    write = ["out"]
    [tools.tidy]
    id = 21
    profile = "copy"
    argv = ["sh", "-c", "sed -i s/draft/tidy/ edited; mv kept moved; mkdir empty __pycache__; exit 1"]
    mutating = true
    [tools.append]
    id = 22
    profile = "process"
    argv = ["sh", "-c", 'echo more >>"$0"; echo no >edited', "{path}"]
    args.path = { type = "path", access = "write" }
    mutating = true
    [tools.build]
    id = 23
    profile = "building"
    argv = ["cp", "edited", "out/built"]
    mutating = true
    gate = "open"
"""


def test_formatters_change_the_draft_and_not_the_workspace(project, binder):
    before, binder = snapshots.snapshot([str(project.root)], settle=True), project.binder(FORMATTERS, draft="fix")
    assert binder.dispatch("tidy").exit_code == 1
    assert "denied" in binder.dispatch("append", {"path": "moved"}).stderr
    assert shell(binder, "ls; cat edited moved") == "edited\nempty\nmoved\nnew\ntidy\nkept\nmore\n"
    assert snapshots.snapshot([str(project.root)]) == before


def test_a_tool_with_a_write_grant_needs_a_pin_for_the_drafts_present_content(project, binder):
    pins = []
    binder = project.binder(FORMATTERS, draft="fix")
    assert binder.dispatch("build").error == "approval_required"
    assert binder.dispatch("build", approver=lambda _: change(binder, edited="swapped\n") or True).error
    assert not (project.root / "out/built").exists()
    assert binder.dispatch("build", approver=lambda pin: pins.append(pin) or True).ok
    assert ((project.root / "out/built").read_text(), pins[0].draft_sha256) == ("swapped\n", binder.draft.digest)
    change(binder, out__built="the draft's")
    assert "apply them first" in binder.dispatch("build", approver=lambda _: True).detail


@pytest.mark.parametrize("folder", ["", "lib/own"])
def test_every_built_in_tool_answers_as_if_the_draft_were_applied(project, folder, monkeypatch):
    top, project.root = project.root, project.root / folder
    files = {"a.py": "word = 1\n", "b.py": "word = 2\n", "dir/c.py": "word = 3\n", ".env.test": "word\n"}
    for name, text in (files | {".gitignore": "__pycache__/\n"}).items():
        project.write(name, text)
    for words in (["init", "-q", top], ["add", "."], ["commit", "-qm", "first"]):
        project.git(*words)
    for name in (".env", ".venv/pyvenv.cfg", "__pycache__/x.pyc"):
        project.write(name, "word\n")
    project.write(".venv/.gitignore", "*\n")
    # git neither tracks nor ignores these.
    for name in ("node_modules/left/index.js", "venv/pyvenv.cfg", "venv/lib/l.py", "inner/i.py"):
        project.write(name, "word\n")
    project.git("init", "-q", "inner")
    project.write("large", "word\n" + "-\n" * 600_000)
    monkeypatch.setattr(making, "LARGEST_COPIED", 0)
    edits = [
        ("edit_repo_file", {"path": "a.py", "old": "1", "new": "7"}),
        ("write_repo_file", {"path": "new/d.py", "content": "word = 4\n"}),
        ("move_repo_file", {"path": "dir", "to": "moved"}),
        ("delete_repo_file", {"path": "b.py"}),
        ("write_repo_file", {"path": "__pycache__/e.py", "content": "word = 5\n"}),
        ("write_repo_file", {"path": "inner/f.py", "content": "a\nword\nb\nc\nd\nword\n"}),
        ("write_repo_file", {"path": ".gitignore", "content": "__pycache__/\nnew/\n"}),
    ]
    questions = [
        *(("read_repo_file", {"path": path}) for path in ("a.py", "b.py", "moved/c.py", ".env")),
        *(("list_repo_dir", {"path": path}) for path in (".", "new", "dir", ".venv", "inner")),
        *(("search_repo", {"pattern": "word", "path": path}) for path in (".", "moved", ".venv")),
        ("search_repo", {"pattern": "word", "include_ignored": True}),
        ("search_repo", {"pattern": "word", "context": 1}),
        ("find_repo_files", {"pattern": "**/*.py"}),
        ("git_status", {}),
        ("git_diff", {}),
    ]

    def answers(binder):
        found = []
        for edit in edits:
            assert binder.dispatch(*edit).ok, edit
            found += [(edit[0], question, binder.dispatch(*question).for_model()) for question in questions]
        return found

    drafted = answers(project.binder(draft="fix"))
    for in_draft, applied in zip(drafted, answers(project.binder(approver=lambda _: True)), strict=True):
        assert in_draft == applied


def test_the_receipt_and_the_policys_pin_are_for_the_drafts_program(project):
    old, new = "#!/bin/sh\necho old\n", "#!/bin/sh\necho new\n"
    project.write("run.sh", old).chmod(0o755)
    tool = 'profile = "process", argv = ["./run.sh"]'
    policy = (
        f'tools.free = {{ id = 21, {tool} }}\ntools.fixed = {{ id = 22, {tool}, sha256 = "{digest(old.encode())}" }}'
    )
    binder = project.binder(policy, draft="fix")
    change(binder, other="")
    assert binder.dispatch("fixed").stdout == "old\n"
    change(binder, **{"run.sh": new})
    assert binder.dispatch("free").stdout == "new\n"
    assert project.receipts()[-2]["executable_sha256"] == digest(new.encode())
    assert "sha256 that the policy pins" in binder.dispatch("fixed").detail
    change(binder, **{"run.sh": None})
    assert "not found in the draft" in binder.dispatch("free").detail


def test_a_file_that_only_the_draft_has_is_hidden_by_its_name(project, binder):
    project.git("init", "-q")
    change(binder, **{"note.txt": "hunter2\n", "private/key": "hunter2\n"})
    search = 'tools.search = { id = 30, builtin = "search" }\ntools.diff = { id = 31, builtin = "git_diff" }\n'
    for hide, is_seen in (("", True), ('hide = ["*.txt", "private"]\n', False)):
        binder = project.binder(hide + search + POLICY, draft="fix")
        results = [binder.dispatch("search", {"pattern": "hunter"}), binder.dispatch("diff")]
        results += [binder.execute(profile, ["cat", "note.txt", "private/key"]) for profile in ("process", "copy")]
        for result in results:
            assert ("hunter2" in result.for_model()) == is_seen
            assert "note.txt" in result.for_model() or is_seen
        assert results[0].withheld == (() if is_seen else ("note.txt", "private/key"))


@pytest.mark.parametrize("profile", ["process", "copy", "docs"])
def test_a_program_that_only_the_draft_has_is_run(project, profile):
    binder = project.binder(POLICY, draft="fix")
    assert "not found" in binder.execute(profile, ["./bin/run"]).detail
    binder.draft.record([Change(path="bin/run", before=None, content=b"#!/bin/sh\necho new\n", mode=0o755)])
    assert binder.execute(profile, ["./bin/run"]).stdout == "new\n"
    change(binder, bin__run=None)
    assert "not found" in binder.execute(profile, ["./bin/run"]).detail


def test_a_change_that_has_no_say_in_the_toolchain_is_named(project, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("PYENV_ROOT", str(project.outside))
    (project.outside / "versions/3.1/bin").mkdir(parents=True)
    (project.outside / "versions/3.1/bin/python3").symlink_to("/usr/bin/python3")
    binder = project.binder(draft="fix")
    change(binder, other="")
    assert "draft" not in binder.execute("python", ["python3", "-c", "pass"]).for_model()
    change(binder, **{".python-version": "3.1\n"})
    assert "without the draft's changes to .python-version" in binder.execute("python", ["python3", "-V"]).for_model()


def test_listing_and_searching_make_no_copy_of_the_workspace(project):
    project.write("untouched", "word\n")
    binder = project.binder(draft="fix")
    change(binder, new__file="word\n")
    assert binder.dispatch("list_repo_dir").stdout == "new/\nuntouched\n"
    assert binder.dispatch("search_repo", {"pattern": "word"}).stdout == "new/file:1:word\nuntouched:1:word\n"
    copied = {name for _, _, names in os.walk(os.environ["XDG_CACHE_HOME"]) for name in names}
    assert "file" in copied and "untouched" not in copied
