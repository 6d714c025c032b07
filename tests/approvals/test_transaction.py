import errno
import fcntl
import itertools
import os
import random
import resource
import shutil
import signal
import stat
import struct
import sys
import threading
import time

import pytest

from jailbind import Binder, Cancel
from jailbind.approvals.journals import journal_folder
from jailbind.approvals.placing import transaction
from jailbind.approvals.placing.steps import NotPlaced
from jailbind.approvals.placing.transaction import place
from jailbind.fs.change import FOLDER, Change, digest
from jailbind.kernel import renaming


def tree(root):
    return {
        str(path.relative_to(root)): (stat.S_IMODE(path.lstat().st_mode), path.is_file() and path.read_bytes())
        for path in root.rglob("*")
    }


def scene(project, seed):
    """A fresh workspace, and one change of each kind to it, in a seeded order and with seeded content."""
    chance = random.Random(seed)
    for path in project.root.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    names = ["edit", "gone", "old/inner", "left", "right", "moved", "grows"]
    old = {name: digest(project.write(name, chance.randbytes(20)).read_bytes()) for name in names}
    (project.root / "link").symlink_to("edit")
    changes = [
        Change(path="edit", before=old["edit"], content=chance.randbytes(9), mode=0o755),
        Change(path="gone", before=old["gone"]),
        Change(path="link", before="link:edit"),
        Change(path="old/inner", before=old["old/inner"]),
        Change(path="old", before=FOLDER, content=b"was a folder"),
        Change(path="left", before=old["left"], source="right", moved=old["right"]),
        Change(path="right", before=old["right"], source="left", moved=old["left"]),
        Change(path="moved", before=old["moved"]),
        Change(path="new/deep/moved", before=None, source="moved", moved=old["moved"], mode=0o600),
        Change(path="grows", before=old["grows"], folder=True, mode=0o750),
        Change(path="grows/leaf", before=None, content=b"leaf"),
    ]
    chance.shuffle(changes)
    return changes


def interrupted(root, changes, number, how):
    """Place the changes in a child, and kill it or fail its call just before its `number`th use of the disk."""
    if (pid := os.fork()) == 0:
        uses, rename = itertools.count(), renaming.rename

        def use():
            if next(uses) == number:
                if how == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                reached.append(True)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        def watch(frame, event, called):
            if event == "c_call" and called.__name__ in (
                "mkdir",
                "write",
                "fsync",
                "rename",
                "unlink",
                "rmdir",
                "chmod",
            ):
                use()

        reached, status = [], 9
        renaming.rename = lambda *words: use() or rename(*words)
        os.fsync = lambda fd: use()
        try:
            sys.setprofile(watch)
            place(root, changes)
            status = 1 if reached else 0
        except NotPlaced:
            status = 2
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@pytest.fixture(params=["in the state folder", "beside the files", "with plain renames"])
def file_system(request, project, monkeypatch):
    if request.param == "beside the files":
        project.root.chmod(0o2755)
    elif request.param == "with plain renames":
        rename = renaming.rename

        def without_flags(*words):
            if words[-1]:
                raise OSError(errno.EINVAL, "Invalid argument")
            rename(*words)

        monkeypatch.setattr(renaming, "rename", without_flags)


@pytest.mark.parametrize("how", ["kill", "starve"])
def test_a_change_interrupted_at_any_step_leaves_the_old_tree_or_the_new(project, file_system, how, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    root, found = str(project.root), set()
    changes = scene(project, 1)
    old = tree(project.root)
    place(root, changes)
    new = tree(project.root)
    assert (new["left"], new["new/deep/moved"]) == (old["right"], (0o600, old["moved"][1]))
    assert sorted(new) == "edit grows grows/leaf left new new/deep new/deep/moved old right".split()
    for number in itertools.count():
        status = interrupted(root, scene(project, 1), number, how)
        assert status in ((0, -signal.SIGKILL) if how == "kill" else (0, 1, 2))
        transaction.recover(root)
        now = tree(project.root)
        assert now in ([old, new] if status < 0 else [old] if status == 2 else [new]), number
        assert os.listdir(f"{journal_folder(root)}/staging") == []
        found.add(now == new)
        if status == 0:
            break
    assert number > 40 and found == {True, False}


def half_made(project):
    for number in itertools.count():
        changes = scene(project, 2)
        old = tree(project.root)
        interrupted(str(project.root), changes, number, "kill")
        if (project.root / "grows").is_dir():
            break
    return old


def test_the_next_run_takes_back_a_half_made_change(project, caplog):
    old = half_made(project)
    assert tree(project.root) != old
    Binder(project.root).close()
    assert tree(project.root) == old and "took back" in caplog.text


def test_a_binder_that_is_already_open_reads_no_half_made_change(project):
    binder = project.binder()
    old = half_made(project)
    assert binder.dispatch("list_repo_dir").stdout.split() == "edit gone grows left link moved old/ right".split()
    assert tree(project.root) == old


def test_taking_back_loses_nothing_that_was_done_after_the_kill(project):
    old = half_made(project)
    for name in ("edit", "moved", "grows/mine"):
        project.write(name, "a person's work")
    transaction.recover(str(project.root))
    now = tree(project.root)
    assert {now[name][1] for name in ("edit", "moved", "grows/mine")} == {b"a person's work"}
    assert {content for _, content in old.values()} <= {content for _, content in now.values()}


def test_a_save_in_the_instant_before_the_rename_is_kept(project, monkeypatch):
    before, rename, saves = digest(project.write("a", "old").read_bytes()), renaming.rename, ["a person's work"]
    monkeypatch.setattr(renaming, "rename", lambda *words: (saves and project.write("a", saves.pop()), rename(*words)))
    with pytest.raises(NotPlaced, match="a has changed"):
        place(str(project.root), [Change(path="a", before=before, content=b"new")])
    assert (project.root / "a").read_text() == "a person's work"


def test_a_folder_is_not_removed_with_files_that_the_change_does_not_name(project):
    project.write("folder/mine")
    with pytest.raises(NotPlaced, match="folder has changed"):
        place(str(project.root), [Change(path="folder", before=FOLDER), Change(path="a", before=None, content=b"")])
    assert sorted(tree(project.root)) == ["folder", "folder/mine"]


def test_many_files_need_few_descriptors(project):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/proc/self/fd"))) + 20, limits[1]))
    try:
        place(str(project.root), [Change(path=f"d{n % 50}/{n}", before=None, content=b"x") for n in range(300)])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(tree(project.root)) == 350


def acl(user):
    """The owner and one other user can read. The group cannot, though the mode then says that it can."""
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def test_an_edit_keeps_the_acl_and_attributes_and_a_new_file_inherits_its_folders(project):
    listed, plain, name = project.write("d/listed", "old"), project.write("d/plain", "old"), "system.posix_acl_access"
    try:
        os.setxattr(listed, name, acl(1234))
    except OSError:
        pytest.skip("this file system has no ACLs")
    os.setxattr(listed, "user.note", b"kept")
    os.setxattr(listed.parent, "system.posix_acl_default", acl(4321))
    binder = project.binder(approver=lambda pin: True)
    for path in ("d/listed", "d/plain", "d/sub/new"):
        assert binder.dispatch("write_repo_file", {"path": path, "content": "new"}).ok
    assert (os.getxattr(listed, name), os.getxattr(listed, "user.note")) == (acl(1234), b"kept")
    assert name not in os.listxattr(plain)
    assert os.getxattr(project.root / "d/sub/new", name) == acl(4321)


@pytest.fixture
def stopped_writer(project):
    place(str(project.root), [])
    fd = os.open(journal_folder(str(project.root)), os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    yield lambda: fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)


def test_a_stopped_writer_blocks_only_its_own_workspace_and_only_so_long(project, stopped_writer, monkeypatch):
    monkeypatch.setattr(transaction, "LOCK_SECONDS", 0.1)
    answers, write = [True], {"path": "a", "content": "x"}
    with Binder(project.outside, approver=lambda pin: True) as other:
        assert other.dispatch("write_repo_file", write).ok
    binder = project.binder(approver=lambda pin: answers.pop())
    assert "another jailbind" in binder.dispatch("write_repo_file", write).detail
    stopped_writer()
    # The approval came to nothing, so it stands.
    assert binder.dispatch("write_repo_file", write).ok


def test_a_write_that_is_cancelled_while_it_waits_is_not_made(project, stopped_writer):
    cancel = Cancel()
    threading.Thread(target=lambda: (time.sleep(0.2), cancel.cancel(), stopped_writer())).start()
    binder = project.binder(approver=lambda pin: True)
    result = binder.dispatch("write_repo_file", {"path": "a", "content": "x"}, cancel=cancel)
    assert "cancelled" in result.detail and not result.ok and tree(project.root) == {}


ON_MOUNTS = """
import jailbind, os, subprocess, sys
base, policy = sys.argv[1:]
os.chdir(base)
for name in ("image/old/sub", "small", "merged"):
    os.makedirs(name)
for name in ("image/old/sub/a", "image/b"):
    open(name, "w").write("old\\n")
subprocess.run("mount -t tmpfs -o size=256k none small && mkdir small/upper small/work", shell=True, check=True)
layers = "lowerdir=image,upperdir=small/upper,workdir=small/work"
subprocess.run(["mount", "-t", "overlay", "-o", layers, "none", "merged"], check=True)
with jailbind.Binder("merged", policy) as binder:
    patch = "*** Begin Patch\\n*** Update File: b\\n-old\\n+new\\n*** Add File: c\\n+%s\\n*** End Patch"
    print(binder.dispatch("patch", {"patch": patch % ("x" * 400_000)}).detail, sorted(os.listdir("merged")))
    print(binder.dispatch("patch", {"patch": patch % "x"}).ok, binder.dispatch("move", {"path": "old", "to": "new"}).ok)
    print(sorted(os.listdir("merged")), open("merged/new/sub/a").read().strip(), open("merged/b").read().strip())
"""


def test_changes_are_whole_on_a_full_disk_and_in_a_containers_image(project):
    if project.unjailed(["unshare", "--mount", "true"]).returncode:
        pytest.skip("no mount namespace can be made here")
    policy = project.policy("""
        tools.patch = { id = 1, builtin = "patch", gate = "open" }
        tools.move = { id = 2, builtin = "move", gate = "open" }
    """)
    done = project.unjailed(["unshare", "--mount", sys.executable, "-c", ON_MOUNTS, project.outside, policy])
    assert done.stdout.splitlines() == [
        "No space left on device; nothing was changed ['b', 'old']",
        "True True",
        "['b', 'c', 'new'] old new",
    ], done.stderr
