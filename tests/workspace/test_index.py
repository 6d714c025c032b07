"""What the index costs and reports, and paths in a workspace that changes under a call."""

import os
import random
import threading
import time

import pytest
from jail.probing import policy_for

from jailbind.errors import Refusal
from jailbind.jail.spec import PathGrant
from jailbind.policy.paths import open_checked
from jailbind.workspace import stored
from jailbind.workspace.git import checkouts
from jailbind.workspace.secrets import Reason, secrecy
from jailbind.workspace.workspace import Workspace

DEFAULT = secrecy((), ())
KEY = "-----BEGIN PRIVATE KEY-----\ndummy\n"
CAT = policy_for(["cat", "--", "PATH"], 'extends = "reader"').replace("PATH", "{path}")
CAT += '\n[tools.probe.args]\npath = { type = "path" }'


@pytest.fixture
def listed(monkeypatch):
    """The folders that are listed from now on."""
    folders, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: folders.append(path) or scandir(path))
    return folders


def settle():
    time.sleep(0.05)  # A folder that has only just changed is listed again in any case.


def test_changes_of_name_content_and_mode_are_reported_once(project):
    written, closed, removed = (project.write(name) for name in ("a/written", "a/closed", "b/removed"))
    workspace = Workspace(project.root)
    first = workspace.changes_since(None, DEFAULT)
    start = workspace.changes_since(first.mark, DEFAULT)
    assert (first.paths, start.paths) == (None, None)
    written.write_text("new")
    closed.chmod(0o444)
    removed.unlink()
    project.write("c/d/made")
    changes = workspace.changes_since(start.mark, DEFAULT)
    assert {os.path.relpath(path, project.root) for path in changes.paths} - {"c/d"} == {
        *("a/written", "a/closed", "b/removed", "c")
    }
    written.write_text("newer")
    later = workspace.changes_since(changes.mark, DEFAULT)
    assert (later.paths, later.restrictions) == ({str(written)}, changes.restrictions)


def test_a_search_that_is_kept_up_to_date_equals_a_fresh_one(project):
    chance, workspace = random.Random(2), Workspace(project.root)

    def anywhere():
        folders = chance.choices(["a", ".ssh", "bin", "node_modules"], k=chance.randint(0, 2))
        return project.root.joinpath(*folders, chance.choice(["a", ".env", "x.key", "plain", "pyvenv.cfg", ".ssh"]))

    steps = [
        lambda path: project.write(path, chance.choice([KEY, "some ordinary text, long enough"])),
        lambda path: project.write(path, "short"),
        lambda path: path.chmod(chance.choice([0o700, 0o755])) if not path.is_symlink() else None,
        lambda path: path.symlink_to(anywhere()),
        lambda path: path.rename(anywhere()),
        lambda path: path.unlink(),
    ]
    project.write("README")
    for _ in range(400):
        try:
            chance.choice(steps)(anywhere())
        except OSError:
            continue
        kept, fresh = workspace.restrictions(DEFAULT), Workspace(project.root).restrictions(DEFAULT)
        assert kept.withheld == fresh.withheld
        assert (kept.protected, kept.guarded) == (fresh.protected, fresh.guarded)


def test_a_new_file_costs_its_folder_and_a_dependency_folder_nothing(project, listed):
    for name in ("a/file", "b/file", "node_modules/x/.npmrc"):
        project.write(name)
    settle()
    workspace, file = Workspace(project.root), f"{project.root}/a/file"
    assert [workspace.why_hidden(file, DEFAULT) for _ in range(2)] == [None] * 2
    assert not [path for path in listed if "node_modules" in str(path)]
    listed.clear()
    (project.root / "b/.env").symlink_to(file)
    assert (workspace.why_hidden(file, DEFAULT), listed) == (Reason.OTHER_NAME, [f"{project.root}/b"])
    assert "node_modules/x/.npmrc" in workspace.restrictions(DEFAULT).withheld


def test_a_later_process_lists_only_what_changed_and_misses_nothing(project, listed, monkeypatch):
    monkeypatch.setattr(stored, "WORTH_STORING", 1)
    for name in ("a/file", "b/file", "c/file"):
        project.write(name, "some ordinary text, long enough")
    settle()
    assert Workspace(project.root).restrictions(DEFAULT).withheld == {}
    project.write("b/.env")
    project.write("c/file", KEY)
    expected = {"b/.env": Reason.NAME, "c/file": Reason.PRIVATE_KEY}
    listed.clear()
    assert Workspace(project.root).restrictions(DEFAULT).withheld == expected
    assert [path for path in listed if str(path).startswith(str(project.root))] == [f"{project.root}/b"]
    for file in os.scandir(f"{os.environ['XDG_STATE_HOME']}/jailbind/index"):
        os.truncate(file, file.stat().st_size - 3)
    assert Workspace(project.root).restrictions(DEFAULT).withheld == expected


def test_a_later_process_does_not_read_gits_index_until_that_has_changed(project, monkeypatch):
    def withheld(hiding=DEFAULT):
        return set(Workspace(project.root).restrictions(hiding).withheld)

    monkeypatch.setattr(stored, "WORTH_STORING", 1)
    monkeypatch.setattr(checkouts, "_FEW_FILES", 0)
    for name in ("a/fixture", "b/deep/fixture"):
        project.write(name, KEY)
    project.git("init", "-q")
    project.git("add", "-A")
    project.git("commit", "-qm", "Commit")
    settle()
    assert withheld() == set()
    with monkeypatch.context() as patched:
        patched.delattr(checkouts.indexfile, "entries")
        assert withheld() == set()
    assert withheld(secrecy(("a/",), ())) == {"a/fixture"}
    project.git("rm", "-q", "--cached", "a/fixture")
    assert withheld() == {"a/fixture"}
    project.git("init", "-q", "b")
    assert withheld() == {"a/fixture", "b/deep/fixture"}


@pytest.mark.parametrize(("policy", "intent"), [(None, "read_repo_file"), (CAT, "probe")], ids=["default", "own"])
def test_a_file_that_is_saved_by_rename_all_the_time_is_read(project, policy, intent):
    file, stop = project.write("f", "text\n"), threading.Event()

    def save():
        while not stop.wait(0.005):
            project.write("f.new", "text\n").rename(file)

    binder, saver = project.binder(policy), threading.Thread(target=save)
    saver.start()
    try:
        results = [binder.dispatch(intent, {"path": "f"}) for _ in range(150)]
    finally:
        stop.set()
        saver.join()
    assert {(result.ok, result.stdout) for result in results} == {(True, "text\n")}


def test_the_file_that_was_opened_is_the_one_that_is_judged(project):
    file, workspace = project.write("f", "text"), Workspace(project.root)
    grant = PathGrant(str(file), "read", file.stat().st_ino)
    os.close(open_checked(grant, workspace, DEFAULT))
    project.write("new", KEY).rename(file)
    with pytest.raises(Refusal, match="private key"):
        open_checked(grant, workspace, DEFAULT)


def test_a_folder_past_the_longest_path_is_named_and_the_rest_works(project):
    project.write("test_a.py", "def test_a(): pass")
    fd = os.open(project.root, os.O_PATH)
    for name in ["d" * 200] * 22:
        os.mkdir(name, dir_fd=fd)
        fd, parent = os.open(name, os.O_PATH, dir_fd=fd), fd
        os.close(parent)
    os.close(fd)
    try:
        ((path, reason),) = Workspace(project.root).restrictions(DEFAULT).withheld.items()
        binder = project.binder()
        assert reason is Reason.TOO_DEEP and binder.dispatch("read_repo_file", {"path": "test_a.py"}).ok
        assert path.startswith("d" * 200)
        tests = binder.dispatch("run_unit_tests", {"selector": "test_a.py"})
        assert tests.ok or ("PATH_MAX" in tests.detail and "d" * 200 in tests.detail), tests
    finally:
        project.unjailed(["rm", "-r", "d" * 200])


@pytest.mark.parametrize("call", [("read_repo_file", {"path": "a"}), ("list_repo_dir", {}), ("run_unit_tests", {})])
def test_a_workspace_that_was_renamed_is_named(project, call):
    project.write("a")
    binder = project.binder()
    assert binder.dispatch(*call).error is None
    project.root.rename(project.base / "moved")
    assert "the workspace work was renamed or removed" in binder.dispatch(*call).detail


def test_a_name_that_is_retyped_leads_to_the_real_file_and_not_past_a_rule(project):
    for name in ("cafe\u0301/notes", "cafe\u0301/.env", "re\u0301el"):
        project.write(name, "old")
    (project.root / "re\u0301el").write_text(KEY)
    binder = project.binder(approver=lambda pin: True)
    assert binder.dispatch("read_repo_file", {"path": "caf\u00e9/notes"}).stdout == "old"
    for name in ("notes", "new"):
        assert binder.dispatch("write_repo_file", {"path": f"caf\u00e9/{name}", "content": "new"}).ok
    assert sorted(os.listdir(project.root / "cafe\u0301")) == [".env", "new", "notes"]
    for name in ("caf\u00e9/.env", "r\u00e9el"):
        assert binder.dispatch("read_repo_file", {"path": name}).error == "path_not_allowed"
    assert len(os.listdir(project.root)) == 2
