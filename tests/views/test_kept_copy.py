"""The copy is kept between calls, follows the workspace, and carries nothing from one call to the next."""

import logging
import os
import resource
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from support import JAILBIND, wait_until

from jailbind.jail.spec import Confinement, JailSpec
from jailbind.policy.load import load_profile
from jailbind.workspace.views import slot, source

POLICY = '[profiles.copy]\nextends = "process"\nworkspace = "copy"\n'
PYTHON = shutil.which("python3", path="/usr/bin:/bin")
DESCRIBE = """
import os
for folder, folders, files in sorted(os.walk(".")):
    print(folder, oct(os.stat(folder).st_mode), os.listxattr(folder))
    for name in sorted(files):
        status = os.lstat(path := f"{folder}/{name}")
        print(path, status.st_mode, status.st_nlink, status.st_mtime_ns, os.listxattr(path), open(path).read())
"""
TAMPERING = {
    "the same size and time": "s = os.stat(f); open(f, 'r+').write('X'); os.utime(f, ns=(0, s.st_mtime_ns))",
    "a hard link in scratch": "os.link(f, t + '/l'); open(t + '/l', 'w').write('X'); os.unlink(t + '/l')",
    "a mapping": "m = mmap.mmap(os.open(f, os.O_RDWR), 0); m[0]; m[0] = 88",
    "a folder moved out and back": "os.rename('a', 'z'); open('z/b/f', 'w').write('X'); os.rename('z', 'a')",
    "a folder made again": "shutil.rmtree('a'); os.makedirs('a/b'); open(f, 'w').write('X')",
    "a link for a folder": "shutil.rmtree('a/b'); os.symlink('/etc', 'a/b')",
    "a folder for a file": "os.unlink(f); os.makedirs(f + '/x')",
    "locked folders": "open('a/b/new', 'w'); os.chmod('a/b', 0); os.chmod('a', 0); os.chmod('.', 0)",
    "modes and times": "os.chmod(f, 0o777); os.utime('top', (1, 1)); os.chmod('a', 0o777)",
    "attributes": "[os.setxattr(path, 'user.note', b'X') for path in (f, 'a', '.')]",
}


def run(binder, *argv):
    result = binder.execute("copy", argv)
    assert result.ok, (result.detail, result.stderr)
    return result.stdout


@pytest.fixture
def binder(project):
    project.write("a/b/f", "f")
    project.write("top", "top")
    return project.binder(POLICY)


@pytest.fixture(params=["watched", "scanned", "in memory"])
def way(request, monkeypatch):
    if request.param == "scanned":
        monkeypatch.setattr(slot.Watch, "add", lambda *_: os.stat(""))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        if request.param == "in memory":
            monkeypatch.setenv("XDG_CACHE_HOME", folder)
        yield request.param


def test_no_tampering_reaches_the_next_call(project, way, binder):
    clean, start = (
        run(binder, PYTHON, "-Sc", DESCRIBE),
        "import mmap, os, shutil; f, t = 'a/b/f', os.environ['TMPDIR']\n",
    )
    for how, code in TAMPERING.items():
        if way == "in memory" and how == "a hard link in scratch":
            continue  # It is on another file system.
        after = run(binder, PYTHON, "-Sc", start + code + ("" if "lock" in how else DESCRIBE))
        assert after != clean, how
        assert run(binder, PYTHON, "-Sc", DESCRIBE) == clean, how
    assert run(project.binder(POLICY), PYTHON, "-Sc", DESCRIBE) == clean


def test_it_is_kept_at_one_path_and_only_what_changed_is_made_again(project, binder):
    script = ["sh", "-c", "pwd; stat -c '%i %z' top a/b/f"]
    first = run(binder, *script).splitlines()
    assert run(binder, *script).splitlines() == run(project.binder(POLICY), *script).splitlines() == first
    project.write("top", "new")
    path, top, other = run(binder, *script).splitlines()
    assert (path, other) == (first[0], first[2]) and top != first[1]


def test_a_call_looks_only_at_folders_that_changed_on_either_side(project, binder, monkeypatch):
    for number in range(50):
        project.write(f"many/{number}/f")
    for _ in range(3):
        run(binder, "true")
    compared, inspected, origins, changed = [], [], source.Source.origins, slot.Copy._is_as_left
    monkeypatch.setattr(source.Source, "origins", lambda *args: compared.append(args[1]) or origins(*args))
    monkeypatch.setattr(slot.Copy, "_is_as_left", lambda *args: inspected.append(args[1]) or changed(*args))
    project.write("many/7/f", "hers")
    assert run(binder, "sh", "-c", "cat many/7/f; touch many/9/litter") == "hers"
    assert set(compared) == {"", "many", "many/7"} and set(inspected) == {"many/7", "many/9"}


def test_it_follows_every_kind_of_edit(project, binder):
    (project.outside / "twin").write_text("1")
    os.link(project.outside / "twin", project.root / "a/twin")
    listing = "find . -mindepth 1 -printf '%y %m %p %l\\n' | sort; grep -r . | sort"
    edits = [
        "true",
        "touch -r top ../t; printf TOP >top; touch -r ../t top",
        "chmod 755 top; chmod 750 a",
        "echo 2 >../outside/twin",
        "mkdir -p far/off; ln a/b/f far/off/g; echo linked >far/off/g",
        "echo again >far/off/g",
        "mkdir -p c/b; echo other >c/b/f; mv a d; mv c a",
        "rm -r a; echo file >a",
        "rm a; ln -s d a",
        "rm a top; mkdir -p top/x; echo y >top/x/y",
    ]
    other = project.binder(POLICY)
    for number, edit in enumerate(["true", *edits]):
        project.unjailed(["sh", "-ec", edit], check=True)
        expected = project.unjailed(["sh", "-c", listing], env={"LANG": "C.UTF-8"}).stdout
        for each in (binder, other)[:: 1 if number % 2 else -1]:
            assert run(each, "sh", "-c", listing) == expected, edit


def test_a_file_that_becomes_hidden_leaves_it(project, binder):
    for _ in range(3):
        assert run(binder, "ls") == "a\ntop\n"
    (project.root / "a/.env").symlink_to("../top")
    assert run(binder, "ls") == "a\n"


def test_new_content_never_has_the_old_contents_second(project, binder):
    seen = []
    for text in "123":
        project.write("top", text)
        os.utime(project.root / "top", (1000, 1000))
        seen.append(int(run(binder, "stat", "-c%Y", "top")))
    assert seen[0] == 1000 < seen[1] < seen[2]


def test_calls_that_overlap_have_a_copy_each(binder):
    begun, done = threading.Event(), []
    script = "echo mine >top; echo begun; sleep 0.5; cat top"
    thread = threading.Thread(
        target=lambda: done.append(binder.execute("copy", ["sh", "-c", script], on_output=lambda *_: begun.set()))
    )
    thread.start()
    assert begun.wait(20)
    assert run(binder, "cat", "top") == "top"
    thread.join()
    assert done[0].stdout == "begun\nmine\n"


def test_what_a_killed_process_left_is_not_used(project, binder):
    options = ["--policy", project.policy(POLICY), "--profile", "copy", "--"]
    script = "echo X >top; pwd; sleep 60"
    with subprocess.Popen([*JAILBIND, "exec", *options, "sh", "-c", script], cwd=project.root, stdout=-1) as process:
        root = process.stdout.readline().decode()
        process.kill()
    assert wait_until(lambda: run(binder, "pwd") == root) and run(binder, "cat", "top") == "top"


@pytest.mark.parametrize("lost", ["tree/**/f", "tree/**/b", "ledger", "state", "tree", "."])
def test_it_survives_a_cleaner_of_caches(project, binder, lost):
    for each in (binder, binder, binder, project.binder(POLICY)):
        assert run(each, "cat", "a/b/f") == "f"
        [folder] = Path(os.environ["XDG_CACHE_HOME"]).glob("jailbind/*/copy@*[0-9]")
        path = folder if lost == "." else next(folder.glob(lost))
        if each is not binder or run(binder, "true") == "":
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_a_copy_that_runs_out_of_room_says_so_and_is_finished_later(project, binder):
    project.write("a/large", "x" * 200_000)
    words = ["exec", "--policy", project.policy(POLICY), "--profile", "copy", "--", "wc", "-c", "a/large"]
    starved = project.cli(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert "could not be copied" in starved.stderr and starved.stdout == ""
    assert project.cli(*words).stdout == "200000 a/large\n"


def test_a_long_first_copy_shows_progress(binder, monkeypatch, caplog):
    monkeypatch.setattr(slot, "_QUIET_SECONDS", -1)
    with caplog.at_level(logging.WARNING, "jailbind"):
        run(binder, "true")
        assert "copying the workspace" in caplog.text and "of at most 3 folders" in caplog.text
        caplog.clear()
        run(binder, "true")
        assert not caplog.text


def test_the_way_up_leads_where_it_did_and_the_grants_decide(project):
    project.write("a")
    for path in (project.outside / "shared", project.base / "pyproject.toml"):
        path.write_text("beside")
    script = "cat ../outside/shared; ! cat ../pyproject.toml 2>&1; ! touch ../outside/new ../new"
    granted = project.jailed(["sh", "-ec", script], POLICY.partition("\n")[2] + f'read = ["{project.outside}"]')
    assert granted.ok and granted.stdout.startswith("beside") and "No such file" in granted.stdout
    assert project.jailed(["cat", "../outside/shared"], POLICY.partition("\n")[2]).exit_code == 1


def test_a_committed_fixture_has_its_committed_content(project):
    for name in (".env.test", "keys/id_rsa", "named.txt"):
        project.write(name, "committed\n")
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "first")
    for name in (".env.test", ".env"):
        project.write(name, "hunter2\n")
    binder = project.binder('hide = ["named.txt"]\n' + POLICY)
    result = binder.execute("copy", ["sh", "-c", "grep -r . --exclude-dir=.git | sort"])
    assert result.stdout == ".env.test:committed\nkeys/id_rsa:committed\n"
    assert {".env", "named.txt"} <= set(result.withheld) and "keys/id_rsa" not in result.withheld
    project.write(".env.test", "second\n")
    project.git("commit", "-qm", "second", ".env.test")
    assert run(binder, "cat", ".env.test") == "second\n"


def test_a_path_that_only_just_fits_in_the_workspace_is_copied(project, binder):
    fd, length = os.open(project.root, os.O_RDONLY), len(str(project.root))
    while length < 4080:
        os.mkdir(name := "d" * min(200, 4080 - length), dir_fd=fd)
        fd, old, length = os.open(name, os.O_RDONLY, dir_fd=fd), fd, length + len(name) + 1
        os.close(old)
    os.close(os.open("leaf", os.O_CREAT, 0o644, dir_fd=fd))
    os.close(fd)
    for _ in range(3):
        assert run(binder, "find", ".", "-name", "leaf", "-printf", "%f", "-delete") == "leaf"


def test_a_view_that_is_held_can_be_brought_up_to_date_in_place(project, way, binder):
    confinement = Confinement(name="held", profile=load_profile("copy", binder.policy)[0], program="true", timeout=9)
    with binder._prepare(JailSpec(confinement, ["true"])) as prepared:
        view = prepared.view
        root, inode = Path(view.root), os.stat(view.root).st_ino
        for text in "123":
            assert not view.is_behind() and view.changes() == []
            (root / "top").write_text("the server's")
            assert [(change.path, change.content) for change in view.changes()] == [("top", b"the server's")]
            project.write("a/b/f", text)
            assert view.is_behind()
            view.refresh()
            assert ((root / "top").read_text(), (root / "a/b/f").read_text()) == ("top", text)
        assert root.stat().st_ino == inode
        (root / "a/b/f").write_text("X")
    assert run(binder, "cat", "top", "a/b/f") == "top3"


def test_a_committed_link_out_of_the_workspace_is_no_change_to_git(project):
    (project.outside / "shared").write_text("beside")
    (project.root / "link").symlink_to("../outside/shared")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        project.git(*words)
    binder = project.binder(f'{POLICY}read = ["{project.outside}"]')
    assert run(binder, "sh", "-c", "git status --short; cat link") == "beside"


@pytest.mark.parametrize("folder", ["", "lib/own"])
def test_nothing_done_to_the_private_git_folder_reaches_another_call(project, folder):
    top, project.root = project.root, project.root / folder
    project.write("file")
    for words in (["init", "-q", top], ["add", "."], ["commit", "-qm", "first"]):
        project.git(*words)
    plain, drafted = project.binder(POLICY), project.binder(POLICY, draft="fix")
    start = 'cd "$(git rev-parse --git-dir)"; '
    attributes = f"{PYTHON} -Sc \"import os; print(os.listxattr('.'), os.listxattr('HEAD'))\""
    describe = f"{start} git tag; find . -printf '%m %n %p\\n' | sort; {attributes}"
    clean = run(plain, "sh", "-ec", describe)
    for script in (
        "git rev-parse HEAD >refs/tags/v9.partial",
        "chmod 777 . refs; ln HEAD refs/other",
        f"{PYTHON} -Sc \"import os; [os.setxattr(path, 'user.note', b'X') for path in ('.', 'HEAD')]\"",
    ):
        run(drafted, "sh", "-ec", start + script)
        assert run(plain, "sh", "-ec", describe) == clean, script
