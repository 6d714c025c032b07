"""New names in a literal /tmp are the call's alone, and go when it ends."""

import os
import shutil
import signal
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from jail.probing import PYTHON, check, in_jail, needs_listener, policy_for, python, state_of
from support import wait_until

from jailbind.jail.handle import Cancel

pytestmark = needs_listener


@pytest.fixture
def name():
    """A free name in /tmp. Every name that begins with it is the test's."""
    prefix = f"door{os.urandom(6).hex()}"
    yield f"/tmp/{prefix}"
    left = [str(path) for path in Path("/tmp").glob(f"{prefix}*")]
    os.spawnlp(os.P_WAIT, "rm", "rm", "-rf", "--", *left)


def left_over(name):
    return sorted(path.name for path in Path("/tmp").glob(f"{Path(name).name}*"))


def test_files_folders_sockets_and_programs_work_there_and_are_removed(project, name):
    setup = f"import shutil, sqlite3, subprocess, tempfile, threading; n = {name!r}; os.umask(0o027)"
    statements = [
        "write(n, 'a'); open(n, 'a').write('b'); assert (read(n), os.stat(n).st_mode & 0o777) == ('ab', 0o640)",
        "os.truncate(n, 1); os.chmod(n, 0o600); os.utime(n, (1, 1))",
        "os.rename(n, n + '.b'); assert read(n + '.b') == 'a'",
        "os.replace(write(n + '.c', 'c'), n + '.b'); assert read(n + '.b') == 'c'; os.link(n + '.b', n + '.c')",
        "os.makedirs(n + '/a/b'); write(n + '/a/b/f'); os.symlink('b/f', n + '/a/l'); assert read(n + '/a/l') == 'x'",
        "shutil.copytree(n, n + '.copy'); assert sorted(os.listdir(n + '.copy/a')) == ['b', 'l']",
        "shutil.rmtree(n + '.copy')",
        "os.chdir(n); write('here'); os.mkdir('d'); os.rename('here', 'd/there'); assert read('d/../d/there') == 'x'",
        "shutil.move(write(scratch + '/in'), n + '/in'); shutil.move(n + '/in', scratch + '/out')",
        "db = sqlite3.connect(n + '.db'); db.execute('create table t (a)'); db.commit()",
        "tempfile.TemporaryFile(dir='/tmp').write(b'x')",
        "s = socket(AF_UNIX); s.bind(n + '.s'); s.listen(1); socket(AF_UNIX).connect(s.getsockname())",
        "s = socket(AF_UNIX); s.bind(n + '/a/s'); s.listen(1); socket(AF_UNIX).connect(n + '/a/s')",
        "os.mkfifo(n + '.f'); threading.Thread(target=write, args=[n + '.f']).start(); assert read(n + '.f') == 'x'",
        "os.chmod(write(n + '.sh', '#!/bin/sh\\necho hi'), 0o700)",
        "assert subprocess.check_output(n + '.sh') == b'hi\\n'",
        "for _ in range(30): subprocess.check_call(shutil.copy('/bin/true', n + '/true')); os.unlink(n + '/true')",
        "os.rename(n + '.db', n + '.db'); os.rename(n + '.b', n + '.c'); open(n + '.db'); read(n + '.b')",
        "raw('openat', -100, n.encode() + b'.odd', os.O_CREAT | 1 << 31, 0o600)",
        "os.system(f'(echo a >/dev/stdout) >{n}.log'); assert read(n + '.log') == 'a\\n'",
        "os.symlink(n, scratch + '/l'); os.mkdir(scratch + '/l/m'); assert read(write(scratch + '/l/m/f')) == 'x'",
        "os.rename(scratch + '/l', scratch + '/k'); os.unlink(scratch + '/k'); read(n + '/m/f')",
        "assert os.path.basename(n) in os.listdir('/tmp')",
        "subprocess.check_call(['rm', '-r', n + '/a']); subprocess.check_call(['mkdir', '-p', n + '.p/q/r'])",
    ]
    expected = dict.fromkeys(statements, "ok")
    results, receipt = in_jail(project, expected, setup)
    assert (results, receipt["denied_syscalls"], left_over(name)) == (expected, {}, [])


def test_a_file_moves_into_the_copy_but_not_into_the_workspace(project, name):
    statement = f"os.rename(write({name!r}), 'moved')"
    assert in_jail(project, [statement], profile=PYTHON + 'workspace = "copy"')[0] == {statement: "ok"}
    assert in_jail(project, [statement])[0] == {statement: "EXDEV"}
    assert list(project.root.iterdir()) == []


def test_the_hosts_names_stay_closed(project, name):
    (folder := Path(name)).mkdir()
    (folder / "inner").write_text("dummy")
    (file := Path(f"{name}.f")).write_text("dummy")
    (project.outside / "file").write_text("dummy")
    setup = f"n = {name!r}; own = n + os.urandom(4).hex(); os.mkdir(own); outside = {str(project.outside)!r}"
    expected = {
        "read(n + '.f')": "EACCES",
        "read(n + '/inner')": "EACCES",
        "os.listdir(n)": "EACCES",
        "os.path.basename(n) in os.listdir('/tmp') or os.stat('')": "ENOENT",
        "read(own + '/../' + os.path.basename(n) + '.f')": "EACCES",
        "os.symlink(n + '.f', own + '/l'); read(own + '/l')": "EACCES",
        "os.chmod(own + '/l', 0o600)": "EPERM",
        "os.symlink(outside, own + '/o'); write(own + '/o/new')": "EACCES",
        "os.mkdir(own + '/o/folder')": "EACCES",
        "socket(AF_UNIX).bind(own + '/o/socket')": "EACCES",
        "os.symlink(outside + '/absent', own + '/d'); write(own + '/d')": "EACCES",
        "os.link(n + '.f', own + '/hard')": "EXDEV",
        "os.symlink(outside, own + '.top')": "EACCES",
        "os.rename(own + '/l', own + '.moved')": "EACCES",
        "write(n + '/new')": "EACCES",
        "write(n + '.f')": "EACCES",
        "os.truncate(n + '.f', 0)": "EACCES",
        "os.rename(write(own + '/w'), n + '.f')": "EXDEV",
        "os.rename(n + '/inner', own + '/taken')": "EACCES",
        "os.rename(outside + '/file', own + '/file')": "EACCES",
        "os.unlink(n + '.f')": "EACCES",
    }
    before = state_of(folder, file)
    results = in_jail(project, expected, setup)[0]
    assert {key for key in expected if results[key] == "ok"} == set()
    assert state_of(folder, file) == before
    check(project, results, setup)


def around_the_host(project, before, host, after, profile=PYTHON):
    """The tool runs `before`, the host then acts, and the tool tries each statement. Returns those that succeeded."""
    (source, sink), said = os.pipe(), []

    def hear(stream, data):
        said.append(data)
        if data == b"ready":
            host()
            os.write(sink, b"x")

    script = f"""
        import ctypes, os, socket
        def checked(result):
            result >= 0 or os.stat("")
        libc = ctypes.CDLL(None)
        {before}
        os.write(1, b"ready"), os.read(0, 1)
        for statement in {after!r}:
            try:
                exec(statement)
                print(statement)
            except OSError:
                pass
    """
    result = project.jailed(python(script), profile, stdin_fd=source, on_output=hear)
    os.close(source)
    os.close(sink)
    assert result.ok, result.stderr
    return b"".join(said).decode().removeprefix("ready").splitlines()


@pytest.mark.parametrize("taken_over", [True, False])
def test_a_name_that_the_host_has_taken_over_is_the_hosts(project, name, taken_over):
    def host():
        if taken_over:
            Path(f"{name}.new").write_text("the host's")
            os.replace(f"{name}.new", name)
            states.append(state_of(Path(name)))

    states = []
    after = [
        "open(n)",
        "os.chmod(n, 0o600)",
        "os.utime(n, (1, 1))",
        "os.truncate(n, 0)",
        "checked(libc.inotify_add_watch(libc.inotify_init(), n.encode(), 2))",
    ]
    assert around_the_host(project, f"open(n := {name!r}, 'w')", host, after) == ([] if taken_over else after)
    assert [state_of(Path(name)) for _ in left_over(name)] == states


@pytest.mark.parametrize("where", ["its folder in /tmp", "a write grant"])
def test_a_server_that_the_host_starts_in_the_calls_reach_is_not_its_own(project, name, where):
    folder = name if "tmp" in where else project.outside
    with socket.socket(socket.AF_UNIX) as server:

        def host():
            server.bind(f"{folder}/s")
            server.listen()
            with socket.socket(socket.AF_UNIX) as control:
                control.connect(f"{folder}/s")

        after = [f"os.link('{folder}/s', n := os.environ['TMPDIR'] + '/s')", "socket.socket(socket.AF_UNIX).connect(n)"]
        profile = PYTHON + f'write = ["{project.outside}"]'
        assert around_the_host(project, f"os.mkdir({name!r})", host, after, profile) == after[:1]


def test_a_hosts_file_does_not_become_the_calls_by_once_having_had_its_name(project, name):
    """/proc shows a removed file under the path that it had, and any file can be held with O_PATH."""
    (kept := project.outside / "file").write_text("dummy")
    os.mkdir(name)
    try:
        os.link(kept, f"{name}/file")
    except OSError:
        pytest.skip("the test's folder is not on the file system of /tmp")
    before = f"n = {name!r}; held = '/proc/self/fd/%d' % os.open(n + '/file', os.O_PATH)"
    after = [
        "os.mkdir(n); open(n + '/file (deleted)', 'w')",
        "checked(libc.linkat(-100, held.encode(), -100, n.encode() + b'/mine', 0x400)); open(n + '/mine').read()",
        "os.chmod(held, 0o600)",
        "os.truncate(held, 0)",
    ]
    mode = kept.stat().st_mode
    assert around_the_host(project, before, lambda: shutil.rmtree(name), after) == after[:1]
    assert (kept.read_text(), kept.stat().st_mode) == ("dummy", mode)


def test_a_removed_file_of_its_own_can_still_be_changed(project, name):
    nested = f"import tempfile; os.mkdir({name!r}); os.fchmod((f := tempfile.TemporaryFile(dir={name!r})).fileno(), 0)"
    assert in_jail(project, [nested])[0] == {nested: "ok"}


def test_the_limit_on_a_files_size_holds_where_the_warden_sets_the_length(project, name):
    expected = {f"os.truncate(write({name!r}), 1 << 20)": "ok", f"os.truncate({name!r}, 2 << 20)": "EFBIG"}
    check(project, expected, profile=PYTHON + "limits = { file_size_mb = 1 }")


def test_waits_for_a_fifo_are_bounded_and_end_with_the_call(project, name):
    script = f"""
        import os, threading, time
        os.mkfifo({name!r})
        for _ in range(100):
            threading.Thread(target=os.open, args=[{name!r}, 0], daemon=True).start()
        time.sleep(0.3)
        os.chmod({name!r}, 0)
        print(os.getppid(), len(os.listdir(f"/proc/{{os.getppid()}}/task")))
    """
    warden, threads = map(int, project.binder(policy_for(python(script))).dispatch("probe").stdout.split())
    assert 10 < threads < 80
    wait_until(lambda: psutil.Process(warden).num_threads() <= 2, 10)


def test_another_call_is_kept_out_and_a_killed_warden_leaves_nothing(project, name):
    script = f"""
        import ctypes, os, socket, time
        (udp := socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", 0))
        os.mkdir({name!r})
        open({name!r} + "/file", "w").close()
        segment = ctypes.CDLL(None).shmget(7, 4096, 0o1600)
        os.write(1, ascii((os.getppid(), os.getpid(), segment, udp.getsockname())).encode())
        os.write(1, udp.recv(99))
        time.sleep(120)
    """
    binder, cancel, said = project.binder(policy_for(python(script))), Cancel(), []
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(binder.dispatch, "probe", cancel=cancel, on_output=lambda _, data: said.append(data))
        try:
            warden, pid, segment, address = eval(wait_until(lambda: said, 120)[0])
            expected = {
                f"read('{name}/file')": "EACCES",
                f"write('{name}/other')": "EACCES",
                f"call('shmat', {segment}, 0, 0)": "EINVAL",
                f"read('/proc/{pid}/cmdline')": "ESRCH",
                f"call('inotify_add_watch', call('inotify_init'), b'{name}', 0x100)": "EACCES",
                f"socket(type=SOCK_DGRAM).sendto(b'%d' % (os.getppid() == {os.getpid()}), {address})": "ok",
            }
            check(project, expected)
            assert wait_until(lambda: said[1:]) == [b"1"]  # The first datagram to arrive is the control's.
            assert warden in [child.pid for child in psutil.Process().children(recursive=True)]
            os.kill(warden, signal.SIGKILL)
            assert other.result().outcome == "lost"
        finally:
            cancel.cancel()
    assert left_over(name) == []
    assert str(segment) not in [line.split()[1] for line in Path("/proc/sysvipc/shm").read_text().splitlines()]


def test_what_is_kept_there_counts_against_the_scratch_limit(project, name):
    script = f"import time; open({name!r}, 'wb').write(b'x' * (3 << 20)); time.sleep(%d)"
    for seconds in (0, 100):
        result = project.jailed(python(script % seconds), PYTHON + "limits = { scratch_mb = 2 }")
        assert (result.outcome, result.receipt["limit"], left_over(name)) == ("limit", "scratch", [])


def test_a_granted_folder_in_tmp_keeps_what_is_written(project):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        statements = [f"os.listdir('/tmp'); write('{folder}/kept')"]
        assert set(in_jail(project, statements, profile=PYTHON + f'write = ["{folder}"]')[0].values()) == {"ok"}
        assert os.listdir(folder) == ["kept"]


def test_random_changes_end_as_they_do_in_scratch(project, name):
    """In scratch the kernel makes each change itself."""
    script = """
        import errno, os, random, sys
        def opened(path, flags):
            with open(os.open(path, flags, 0o666), "rb", buffering=0) as file:
                return os.fstat(file.fileno())[0::6]
        FLAGS = (os.O_WRONLY, os.O_CREAT, os.O_EXCL, os.O_NOFOLLOW, os.O_DIRECTORY)
        def results(base):
            draw = random.Random(2)
            def path():
                ends = ["/a", "/b", "/a/b", "/l", "/l/a", "/a/", "/a/../b", "/.", "", "", "", "/"]
                return base + draw.choice("123") + draw.choice(ends)
            for _ in range(3000):
                action, *args = draw.choice([
                    (opened, path(), sum(flag for flag in FLAGS if draw.random() < 0.3)),
                    (os.mkdir, path()), (os.rmdir, path()), (os.unlink, path()),
                    (os.truncate, path(), draw.randrange(9)),
                    (os.rename, path(), path()), (os.link, path(), path()),
                    (os.symlink, draw.choice(["a", "b"]), base + draw.choice("123") + "/l"),
                ])
                if action in (os.rename, os.link) and os.path.islink(args[0]):
                    continue
                try:
                    found = action(*args)
                except OSError as error:
                    # Where both of two paths are wrong, either may be blamed.
                    found = "failed" if action in (os.rename, os.link) else errno.errorcode[error.errno]
                yield action.__name__, str(args).replace(base, ""), found
        pairs = list(zip(results(sys.argv[1]), results(os.environ["TMPDIR"] + "/n")))
        differing = [(*one, other[2]) for one, other in pairs if one != other]
        print(differing[:12], sum(type(one[2]) is not str for one, _ in pairs) > 100)
    """
    result = project.jailed(python(script, name), PYTHON)
    assert result.stdout == "[] True\n", result.stdout + result.stderr
