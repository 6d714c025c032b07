import hashlib
import os
import random
import signal
import subprocess
import sys
import time

import pytest
from support import REPOSITORY, wait_until

from jailbind import Binder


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


def test_protected_and_hidden_paths_are_refused_before_any_pin_c2_c4_c5(project, asked):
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
    assert (result.error, result.ok) == ("write_failed", False)
    assert not os.listdir(project.outside)


@pytest.mark.parametrize("args", [{"path": "a.txt"}, {"path": "a.txt", "content": None}])
def test_missing_content_empties_nothing_e5(project, binder, args):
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


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a b c", "b", "", b"a  c"),
        (b"\xef\xbb\xbfa\xff b", "b", "é", b"\xef\xbb\xbfa\xff \xc3\xa9"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\ny", b"a\r\nx\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "x\r\n", b"x\r\nb\r\n"),
        (b"aaa", "aa", "x", "more than once"),
        (b"abc", "x", "y", "does not occur"),
        (b"abc", "", "y", "is empty"),
    ],
)
def test_an_edit_replaces_one_unique_occurrence(project, binder, before, old, new, after):
    target = project.write("a.txt", before)
    result = binder.dispatch("edit_repo_file", {"path": "a.txt", "old": old, "new": new})
    if isinstance(after, bytes):
        assert result.ok and target.read_bytes() == after
    else:
        assert after in result.detail and target.read_bytes() == before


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
    assert done.stdout.splitlines() == ["failed: write_failed: File too large"] * 2, done.stderr
    assert names(project.root) == ["a.txt"] and (project.root / "a.txt").read_text() == "old"


WRITER = """
import itertools, jailbind, os, sys
binder = jailbind.Binder(receipts=sys.argv[1], approver=lambda pin: True)
binder.check("write_repo_file", {"path": "a", "content": ""})
import jailbind.approvals.gate
for line in sys.stdin:
    if (pid := os.fork()) == 0:
        for number in itertools.count():
            path = f"{line.strip()}-{number}/sub/new.txt" if number % 2 else "a.txt"
            assert binder.dispatch("write_repo_file", {"path": path, "content": f"{line}{number:09}\\n" * 2000}).ok
            if not number:
                print(os.getpid(), flush=True)
    print(os.waitpid(pid, 0)[1], flush=True)
"""


def test_200_kills_leave_no_half_written_file_and_no_write_without_its_line(project, pools):
    pause = random.Random(0).uniform
    command = [sys.executable, "-c", WRITER, project.log]
    with subprocess.Popen(command, cwd=project.root, stdin=-1, stdout=-1, bufsize=0) as agents:
        for turn in range(200):
            agents.stdin.write(b"%d\n" % turn)
            agent = int(agents.stdout.readline())
            time.sleep(pause(0, 0.015))
            os.kill(agent, signal.SIGKILL)
            assert int(agents.stdout.readline()) == signal.SIGKILL
            log = project.log.read_bytes()
            for path in (project.root / "a.txt", *project.root.glob(f"{turn}-*")):
                content = (path / "sub/new.txt" if path.is_dir() else path).read_bytes()
                assert content.count(b"\n") == 4000
                assert b'"stdin_sha256":"%s"' % hashlib.sha256(content).hexdigest().encode() in log
    assert not [name for name in names(project.root) if ".jailbind" in name]
    wait_until(lambda: not os.listdir(pools))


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
