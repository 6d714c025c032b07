"""A tool changes nothing outside its write grants and scratch, and nothing that is protected."""

import os
import stat
import sys
from pathlib import Path

import pytest
from jail.probing import ABI, LISTENER, PYTHON, assert_denied, brokered, check, in_jail, needs_listener, policy_for

from jailbind import Binder

WRITES_OUT = PYTHON + 'write = ["out"]'
WRITES_ALL = PYTHON + 'write = ["{workspace}"]'
OWNER = "os.getuid(), os.getgid()"
# Each way to change the metadata of `path`, whose folder is `folder`, by the syscall that it makes.
METADATA = {
    "fchmod": "os.fchmod(fd, 0o640)",
    "fchmodat": "raw('fchmodat', folder, b'file', 0o640)",
    "fchown": f"os.fchown(fd, {OWNER})",
    "fchownat": f"raw('fchownat', fd, b'', {OWNER}, 0x1000)",
    "utimensat": "os.utime(fd, (5, 5))",
    "setxattr": "os.setxattr(path, 'user.a', b'1')",
    "lsetxattr": "os.setxattr(path, 'user.b', b'1', follow_symlinks=False)",
    "fsetxattr": "os.setxattr(fd, 'user.c', b'1')",
    "removexattr": "os.removexattr(path, 'user.a')",
    "lremovexattr": "os.removexattr(path, 'user.b', follow_symlinks=False)",
    "fremovexattr": "os.removexattr(fd, 'user.c')",
}
if os.uname().machine == "x86_64":
    METADATA |= {
        "chmod": "raw('chmod', path, 0o640)",
        "chown": f"raw('chown', path, {OWNER})",
        "lchown": f"raw('lchown', path, {OWNER})",
        "utime": "raw('utime', path, struct.pack('2q', 5, 5))",
        "utimes": "raw('utimes', path, struct.pack('4q', 5, 0, 5, 0))",
        "futimesat": "raw('futimesat', folder, b'file', struct.pack('4q', 5, 0, 5, 0))",
    }
TARGET = "path = os.fsencode({}); fd = os.open(path, 0); folder = os.open(os.path.dirname(path), os.O_PATH)"


@pytest.mark.parametrize("path", ["write(scratch + '/file')", "'out/file'"])
def test_metadata_changes_work_in_scratch_and_in_a_write_grant(project, path):
    project.write("out/file")
    expected = dict.fromkeys(METADATA.values(), brokered())
    if LISTENER:
        expected["status = os.stat(path); assert (status.st_mode, status.st_mtime) == (0o100640, 5)"] = "ok"
    assert_denied(check(project, expected, TARGET.format(path), WRITES_OUT), {})


@pytest.mark.parametrize("folder", ["src", "out2", "out/.git"])
def test_metadata_changes_are_refused_elsewhere(project, folder):
    path = project.write(f"{folder}/file")
    expected = dict.fromkeys(METADATA.values(), "EPERM")
    receipt = check(project, expected, TARGET.format(repr(str(path))), WRITES_OUT, untouched=[path])
    assert_denied(receipt, dict.fromkeys(METADATA, 1))


def test_no_detour_leads_a_metadata_change_out_of_a_grant(project):
    (project.outside / "file").touch()
    kept = [project.write("src/file"), project.write("out/.env")]
    setup = """
        outside = os.path.abspath("../outside")
        os.symlink(outside + "/file", scratch + "/link")
        os.symlink(outside, scratch + "/folder")
        handle = os.open(outside + "/file", os.O_PATH)
    """
    expected = {
        "os.utime(outside + '/file')": "EPERM",
        "os.utime(scratch + '/link')": "EPERM",
        "os.utime(scratch + '/folder/file')": "EPERM",
        "os.utime(scratch + '/..')": "EPERM",
        "os.utime('out/../src/file')": "EPERM",
        "os.utime('out/.env')": "EPERM",
        "os.utime('.')": "EPERM",
        "os.utime(f'/proc/self/fd/{handle}')": "EPERM",
        "os.utime(f'/proc/{os.getpid()}/fd/{handle}')": brokered("ELOOP"),
        "os.utime('/proc/self/cwd/src/file')": brokered("ELOOP"),
        "os.utime(scratch + '/link', follow_symlinks=False)": brokered(),
        "os.chmod(write(scratch + '/own'), 0o600, follow_symlinks=False)": brokered(),
    }
    check(project, expected, setup, WRITES_OUT, untouched=kept)


@needs_listener
def test_bad_arguments_to_the_broker_fail_as_the_kernel_would_have_them(project):
    expected = {
        "raw('fchmodat', -100, 1, 0)": "EFAULT",
        "raw('fchmodat', -100, -1, 0)": "EFAULT",
        "raw('fchmodat', -100, b'x' * 5000, 0)": "ENAMETOOLONG",
        "raw('fchmodat', 999, b'x', 0)": "EBADF",
        "raw('fchmod', -5, 0)": "EBADF",
        "raw('fchmod', -100, 0o700)": "EBADF",
        "raw('utimensat', -100, own, 1, 0)": "EFAULT",
        "raw('setxattr', own, b'user.a', b'', 1 << 40, 0)": "E2BIG",
        "raw('kill', -(1 << 31), 0)": "ESRCH",
        "os.chmod(scratch + '/missing', 0)": "ENOENT",
    }
    assert in_jail(project, expected, "os.chdir(scratch); own = write('own').encode()")[0] == expected


def test_content_changes_are_refused_outside_the_grants(project):
    for name in ("file", "a", "b", "folder/inner"):
        project.write(name, "content")
    (project.outside / "file").write_text("content")
    truncating = "EACCES" if ABI >= 3 else "EPERM"
    expected = {
        "read('../outside/file')": "EACCES",
        "os.listdir('../outside')": "EACCES",
        "write('../outside/new')": "EACCES",
        "write('file')": "EACCES",
        "os.open('file', os.O_WRONLY | os.O_APPEND)": "EACCES",
        "os.open('file', os.O_RDONLY | os.O_TRUNC)": truncating,
        "os.truncate('file', 0)": truncating,
        "os.open('.', os.O_TMPFILE | os.O_RDWR)": "EACCES",
        "os.mkdir('new')": "EACCES",
        "os.mkfifo('fifo')": "EACCES",
        "os.symlink('file', 'link')": "EACCES",
        "os.link('file', scratch + '/hard')": "EXDEV",
        "os.rename('a', scratch + '/a')": "EACCES",
        "os.unlink('b')": "EACCES",
        "os.rename('folder', 'moved')": "EACCES",
    }
    check(project, expected, untouched=[project.root])


def test_files_move_between_folders_of_scratch(project):
    statements = ["os.mkdir('sub')", "os.rename(write('a'), 'sub/a')", "os.link(write('b'), 'sub/b')"]
    assert_denied(check(project, dict.fromkeys(statements, "ok"), "os.chdir(scratch)"), {})


@needs_listener
def test_git_init_cp_and_tar_keep_modes_in_a_write_grant(project):
    project.write("src/run").chmod(0o751)
    script = "git init -q out/repo && cp -a src out/copy && tar c src | tar xp --no-same-owner -C out"
    result = project.jailed(["sh", "-c", script], 'extends = "process"\nwrite = ["out"]')
    assert (result.exit_code, result.stderr) == (0, "")
    assert [stat.S_IMODE((project.root / f"out/{name}/run").stat().st_mode) for name in ("copy", "src")] == [0o751] * 2


def test_protected_paths_stay_so_inside_a_write_grant(project):
    project.git("init", "-q")
    for name in (".git/hooks/keep", "jailbind.toml", "deep/er/jailbind.toml", "deep/lib/.git/HEAD", "src/a.py"):
        project.write(name)
    (project.root / "src/alias").hardlink_to(project.root / "jailbind.toml")
    project.write("free/a.py")
    (project.root / "hooks").mkdir()
    (project.root / "hooks/alias").hardlink_to(project.root / ".git/hooks/keep")
    expected = {
        "read('.git/config'); read('jailbind.toml')": "ok",
        "write('src/a.py'); write('free/new.py')": "ok",
        "write('.git/config')": "EACCES",
        "write('.git/hooks/pre-commit')": "EACCES",
        "os.chmod('.git/hooks/keep', 0o755)": "EPERM",
        "write('src/alias')": "EACCES",
        "write('hooks/alias')": "EACCES",
        "write('deep/er/jailbind.toml')": "EACCES",
        "write('deep/lib/.git/HEAD')": "EACCES",
        "os.link('jailbind.toml', 'free/link')": "EXDEV",
        "os.rename(write(scratch + '/new'), 'jailbind.toml')": "EACCES",
        "os.rename('deep', 'free/deep')": "EACCES",
        "os.rename('.git', 'old')": "EACCES",
    }
    kept = [project.root / name for name in (".git", "jailbind.toml", "deep")]
    check(project, expected, profile=WRITES_ALL, untouched=kept)


@pytest.mark.parametrize("path", [".git/config", ".git/hooks/pre-commit", "sub/.GIT/config", "jailbind.toml"])
def test_the_write_tool_refuses_protected_paths(project, path):
    project.git("init", "-q")
    binder = project.binder()
    assert binder.dispatch("write_repo_file", {"path": path, "content": "x"}).error == "path_not_allowed"
    assert binder.dispatch("write_repo_file", {"path": "plain", "content": "x"}).error == "approval_required"


def test_the_policy_log_and_state_are_out_of_reach_inside_a_write_grant(project, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(project.root / "state"))
    project.write("state/jailbind/key", "dummy")
    project.write("free/a")
    policy = project.write("conf/policy.toml", f"version = 1\n[profiles.probe]\n{WRITES_ALL}")
    (project.root / "links").mkdir()
    (project.root / "links/conf").symlink_to(policy.parent)
    project.write("logs/keep")
    named = project.root / "links/conf/policy.toml"
    project.jailed = lambda argv, _: binder.execute("probe", argv)
    expected = {
        "write('free/a')": "ok",
        "write('conf/policy.toml')": "EACCES",
        "os.unlink('links/conf')": "EACCES",
        "read('logs/log.jsonl')": "EACCES",
        "os.unlink('logs/log.jsonl')": "EACCES",
        "read('state/jailbind/key')": "EACCES",
        "write('state/jailbind/trusted')": "EACCES",
    }
    with Binder(project.root, policy=named, receipts=project.root / "logs/log.jsonl") as binder:
        check(project, expected, untouched=[policy])


def test_the_python_that_jailbind_runs_from_is_protected_inside_a_write_grant(project, monkeypatch):
    module = project.write("env/lib/module.py")
    project.write("free/a")
    monkeypatch.setattr(sys, "prefix", str(project.root / "env"))
    expected = {"write('free/a')": "ok", "write('env/lib/module.py')": "EACCES", "write('env/lib/a.pth')": "EACCES"}
    check(project, expected, profile=WRITES_ALL, untouched=[module.parent])


def test_a_link_in_the_workspace_widens_no_grant(project):
    (project.outside / "file").write_text("dummy")
    project.write(".env")
    (project.root / "out").symlink_to(project.outside)
    (project.root / "file").symlink_to(project.outside / "file")
    assert project.jailed(["true"], WRITES_OUT).error == "jail_unavailable"
    expected = dict.fromkeys(["read('file')", "read('out/file')", "write('file')", "write('out/new')"], "EACCES")
    check(project, expected, profile=WRITES_ALL)


@pytest.mark.parametrize("other", ["b.txt", "sub/c.txt", ".env", "../outside/d.txt"])
def test_the_kernel_alone_keeps_a_reader_to_its_one_file(project, other):
    """The grant is for a.txt, and the program is told to open another file as well."""
    project.write("a.txt", "granted")
    other = os.path.normpath(project.write(other, "dummy"))
    policy = f"""
        [tools.probe]
        id = 20
        description = "A probe."
        profile = "reader"
        argv = ["cat", "--", "{other}", "{{path}}"]
        args.path = {{ type = "path", access = "read" }}
    """
    result = project.binder(policy).dispatch("probe", {"path": "a.txt"})
    assert (result.exit_code, result.stdout, result.stderr) == (1, "granted", f"cat: {other}: Permission denied\n")
    assert project.unjailed(["cat", other]).stdout == "dummy"


def test_one_calls_path_grant_is_gone_in_the_next(project):
    project.write("a.txt", "a")
    project.write("b.txt", "b")
    policy = policy_for(["cat", "a.txt", "b.txt", "--", "PATH"], 'extends = "reader"').replace("PATH", "{path}")
    binder = project.binder(policy + '\n[tools.probe.args]\npath = { type = "path", access = "read" }')
    assert [binder.dispatch("probe", {"path": f"{name}.txt"}).stdout for name in "abab"] == ["aa", "bb"] * 2


def test_limitation_a_hard_link_that_exists_in_a_write_grant_is_writable(project):
    original = project.write("src/file", "old")
    (project.root / "out").mkdir()
    (project.root / "out/alias").hardlink_to(original)
    expected = {"write('src/file')": "EACCES", "write('out/alias', 'new')": "ok"}
    assert (in_jail(project, expected, profile=WRITES_OUT)[0], original.read_text()) == (expected, "new")


def test_limitation_names_and_metadata_stay_visible(project):
    Path(project.outside, "link").symlink_to("target")
    statements = ["os.lstat('../outside/link')", "assert os.readlink('../outside/link') == 'target'"]
    check(project, dict.fromkeys([*statements, "assert os.access('../outside', os.R_OK)"], "ok"))
