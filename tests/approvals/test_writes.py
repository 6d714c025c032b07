import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import REPOSITORY

from jailbind import Binder, assert_receipts
from jailbind.approvals.preview import preview
from jailbind.approvals.store import Pins


@pytest.fixture
def asked():
    return []


@pytest.fixture
def binder(project, asked):
    return project.binder(approver=lambda pin: asked.append(pin) or True)


def names(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


@pytest.mark.parametrize("content", ["", "a\r\nb", "\ufeffé{path}", "-x", "x" * 3_000_000], ids=len)
def test_a_write_is_byte_exact_and_makes_its_folders(project, binder, content):
    result = binder.dispatch("write_repo_file", {"path": "a/b/c.txt", "content": content})
    assert (result.ok, result.for_model()) == (True, "[created a/b/c.txt]")
    assert (project.root / "a/b/c.txt").read_bytes() == content.encode()
    assert names(project.root) == ["a", "a/b", "a/b/c.txt"]


def test_a_write_keeps_the_mode_and_follows_a_link_that_stays_inside(project, binder):
    project.write("run.sh", "old").chmod(0o750)
    (project.root / "link").symlink_to("run.sh")
    result = binder.dispatch("write_repo_file", {"path": "link", "content": "new"})
    assert result.receipt["changed"] == {"created": [], "modified": ["run.sh"], "deleted": []}
    assert (project.root / "link").is_symlink() and (project.root / "run.sh").read_text() == "new"
    assert (project.root / "run.sh").stat().st_mode & 0o7777 == 0o750


def test_protected_and_hidden_paths_are_refused_before_any_pin(project, asked):
    project.git("init", "-q")
    policy = project.write("conf/table.toml", (REPOSITORY / "profiles/default.toml").read_bytes())
    (project.root / "dangling").symlink_to(project.outside / "new")
    (project.root / "linked").symlink_to(project.outside)
    (project.root / "hooks").symlink_to(".git/hooks")
    os.link(policy, project.root / "alias")
    paths = [".git/config", ".git/hooks/pre-commit", "hooks/pre-push", "new/.git/config", ".GIT/x", "jailbind.toml"]
    paths += ["a/jailbind.toml", ".env", "a/b/.env.local", "conf/table.toml", "alias", "log.jsonl"]
    paths += ["dangling", "linked/new", "linked/a/b", "../outside/new", "missing/../../outside/new"]
    with Binder(project.root, policy, project.root / "log.jsonl", approver=asked.append) as binder:
        for path in paths:
            assert binder.dispatch("write_repo_file", {"path": path, "content": "x"}).error == "path_not_allowed", path
        assert not asked and not os.listdir(project.outside)
        assert binder.dispatch("write_repo_file", {"path": "conf/other", "content": "x"}).error == "approval_required"


def test_a_folder_swapped_for_a_link_after_the_check_redirects_nothing(project):
    (project.root / "sub").mkdir()

    def swap(_):
        (project.root / "sub").rmdir()
        (project.root / "sub").symlink_to(project.outside)
        return True

    result = project.binder(approver=swap).dispatch("write_repo_file", {"path": "sub/a", "content": "x"})
    assert (result.error, result.ok) == ("write_failed", False), result
    assert not os.listdir(project.outside)


@pytest.mark.parametrize("args", [{"path": "a.txt"}, {"path": "a.txt", "content": None}])
def test_missing_content_empties_nothing(project, binder, args):
    project.write("a.txt", "old")
    result = binder.dispatch("write_repo_file", args)
    assert result.error == "invalid_arguments" and "truncated" in result.detail
    assert (project.root / "a.txt").read_text() == "old"


@pytest.mark.parametrize("path", ["a.txt/b", "folder", "new/", "."])
def test_only_a_file_can_be_written(project, binder, asked, path):
    project.write("a.txt")
    (project.root / "folder").mkdir()
    assert binder.dispatch("write_repo_file", {"path": path, "content": "x"}).error == "invalid_arguments"
    assert not asked


def test_a_write_that_runs_out_of_room_leaves_the_old_content_and_no_litter(project):
    """The agent's own file size limit stands in for a full disk; its wardens started without it."""
    project.write("a.txt", "old")
    script = """if True:
        import jailbind, resource
        def approve(pin):
            jailbind.approvals.store.Pins().approve(pin)
            return None
        with jailbind.Binder(approver=approve) as binder:
            binder.dispatch("list_repo_dir")
            calls = [{"path": path, "content": "x" * 500_000} for path in ("a.txt", "new/b.txt")]
            for args in calls:
                binder.dispatch("write_repo_file", args)
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
            for args in calls:
                print(binder.dispatch("write_repo_file", args).for_model())
    """
    done = project.unjailed([sys.executable, "-c", script])
    assert done.stdout.count("failed: write_failed: File too large; nothing was changed") == 2, done.stderr
    assert names(project.root) == ["a.txt"] and (project.root / "a.txt").read_text() == "old"


def test_racing_writes_make_no_stray_file_and_each_is_credited_with_its_own_change(project, binder):
    project.write("f", "0"), project.write("g", "END\n")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: binder.dispatch("write_repo_file", {"path": "f", "content": str(n)}), range(200)))
        calls = [{"path": "g", "old": "END", "new": f"{n}\nEND"} for n in range(60)]
        edits = list(pool.map(lambda args: binder.dispatch("edit_repo_file", args), calls))
    credited = [str(n) for n, edit in enumerate(edits) if any((edit.receipt.get("changed") or {}).values())]
    assert names(project.root) == ["f", "g"]
    assert sorted((project.root / "g").read_text().split()) == sorted([*credited, "END"])
    assert_receipts(project.log)


def test_a_receipt_records_the_placing_and_no_process(project, binder):
    binder.dispatch("write_repo_file", {"path": "a", "content": "x"})
    started, finished = project.receipts()
    assert (started["argv"], started["executable"], finished["changed"]["created"]) == ([], None, ["a"])


def test_a_change_of_very_many_files_keeps_its_receipt(project):
    for number in range(700):
        project.write(f"d/{number:0200}")
    binder = project.binder('tools.mv = { id = 1, builtin = "move", gate = "open" }')
    receipt = binder.dispatch("mv", {"path": "d", "to": "e"}).receipt
    assert sum(map(len, receipt["changed"].values())) + receipt["changed_unlisted"] == 1400
    assert receipt["changed_unlisted"] and project.receipts()[-1]["event"] == "finished"


def test_a_pin_outlives_a_log_that_cannot_be_written(project):
    write = {"path": "a", "content": "x"}
    Pins().approve(Pins().find(project.binder().dispatch("write_repo_file", write).approval))
    assert project.binder(receipts=project.outside).dispatch("write_repo_file", write).error == "receipt_unwritable"
    assert names(project.root) == [] and project.binder().dispatch("write_repo_file", write).ok


@pytest.mark.parametrize("intent", ["write", "move", "tool", "staged"])
def test_a_file_that_runs_by_itself_needs_a_person_even_at_an_open_gate(project, intent):
    binder = project.binder("""
        profiles.copy = { extends = "process", workspace = "copy" }
        tools.write = { id = 1, builtin = "write", gate = "open" }
        tools.move = { id = 2, builtin = "move", gate = "open" }
        [tools.tool]
        id = 3
        profile = "process"
        argv = ["cp", "--", "a", "{path}"]
        args = { path = { type = "path", access = "write" }, source = { type = "path", default = "a" } }
        mutating = true
        gate = "open"
        [tools.staged]
        id = 4
        profile = "copy"
        argv = ["cp", "--", "a", "{path}"]
        args.path = { type = "path", access = "name" }
        mutating = true
        gate = "open"
    """)

    def put(path):
        project.write("a", "run: make\n")
        args = {"write": {"path": path, "content": "run: make\n"}, "move": {"path": "a", "to": path}}
        return binder.dispatch(intent, args.get(intent, {"path": path}))

    workflow = project.write(".github/workflows/other.yml").with_name("ci.yml")
    assert put("notes.txt").ok
    pin = Pins().find(put(".github/workflows/ci.yml").approval)
    shown = [text for text, _ in preview(pin)]
    assert not workflow.exists() and any("runs by itself" in text and "GitHub" in text for text in shown)
    assert intent == "tool" or "+run: make" in shown
    Pins().approve(pin)
    assert put(".github/workflows/ci.yml").ok and workflow.read_text() == "run: make\n"


def test_a_deep_write_that_fails_spoils_no_later_one(project, binder, monkeypatch):
    assert binder.dispatch("write_repo_file", {"path": "a/" + "x" * 300, "content": ""}).error == "invalid_arguments"
    with monkeypatch.context() as patch:
        patch.setattr("jailbind.policy.paths._NAME_MAX", 1000)
        failed = binder.dispatch("write_repo_file", {"path": "a/" * 1200 + "x" * 300, "content": ""})
    assert (failed.error, failed.receipt["error"], names(project.root)) == ("write_failed", "write_failed", [])
    assert binder.dispatch("write_repo_file", {"path": "b", "content": ""}).ok


def test_a_name_that_is_not_utf8_reaches_the_model_as_text(project):
    (project.root / "\udcff").mkdir()
    (project.root / "link").symlink_to("\udcff")
    result = project.binder(approver=lambda pin: True).dispatch("write_repo_file", {"path": "link/f", "content": "x"})
    assert result.for_model().encode() == b"[created \\udcff/f]"


def test_two_write_arguments_of_which_the_second_fails_leave_no_file_and_keep_the_pin(project):
    binder = project.binder("""
        [tools.both]
        id = 1
        profile = "process"
        argv = ["touch", "--", "{one}", "{two}"]
        args = { one = { type = "path", access = "write" }, two = { type = "path", access = "write" } }
        mutating = true
    """)
    args = {"one": "a", "two": "missing/b"}
    Pins().approve(Pins().find(binder.dispatch("both", args).approval))
    assert binder.dispatch("both", args).outcome == "setup_failed" and names(project.root) == []
    (project.root / "missing").mkdir()
    assert binder.dispatch("both", args).ok and (project.root / "a").stat().st_mtime > 0


def test_a_staged_diff_has_its_folders_and_large_moves_and_survives_a_failing_exit(project, asked):
    inode = project.write("old/large", os.urandom(10 << 20)).stat().st_ino
    policy = """
        profiles.copy = { extends = "process", workspace = "copy" }
        [tools.fix]
        id = 1
        profile = "copy"
        argv = ["sh", "-c", "mkdir empty; mv old/large .; rmdir old; echo Fixed; exit 1"]
        mutating = true
    """
    pin = Pins().find(project.binder(policy).dispatch("fix").approval)
    assert [text for text, _ in preview(pin)][1:] == [
        "The tool that made this change ended with exit status 1.",
        "create empty/",
        "move old/large to large",
        "delete old/",
    ]
    Pins().approve(pin)
    result = project.binder(policy).dispatch("fix")
    assert (result.stdout, result.exit_code, names(project.root)) == ("Fixed\n", 1, ["empty", "large"])
    assert (project.root / "large").stat().st_ino == inode


@pytest.mark.parametrize("grant", [".", ".github", ".github/workflows", "docs"])
def test_a_write_grant_goes_around_a_workflow_or_needs_a_person_even_at_an_open_gate(project, grant):
    workflow = project.write(".github/workflows/ci.yml", "old")
    project.write("docs/a")
    result = project.binder(f"""
        profiles.wide = {{ extends = "process", write = ["{grant}"] }}
        [tools.scribble]
        id = 1
        profile = "wide"
        argv = ["sh", "-c", "echo new > .github/workflows/ci.yml"]
        mutating = true
        gate = "open"
    """).dispatch("scribble")
    assert workflow.read_text() == "old" and (result.approval is not None) == (grant == ".github/workflows")
