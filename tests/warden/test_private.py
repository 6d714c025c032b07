"""A call's own /proc entries, watches and segments, and the system's configuration."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys

import psutil
import pyseccomp
import pytest
from jail.probing import PYTHON, check, in_jail, needs_listener, python
from support import wait_until

from jailbind.jail import compiler
from jailbind.warden.broker.etc import without_credentials

pytestmark = needs_listener
libc = ctypes.CDLL(None)


def test_psutil_sees_the_call_and_nothing_else(project):
    script = """
        import psutil, subprocess, threading
        child = subprocess.Popen(["sh", "-c", "sleep 60 & echo; wait"], stdout=subprocess.PIPE)
        child.stdout.readline()
        me = psutil.Process()
        print(len(me.children(recursive=True)), me.children()[0].cmdline()[0], me.memory_full_info().pss > 0)
        everyone = [process.cmdline() for process in psutil.process_iter(["name"])]
        print(me.parent(), len(me.threads()), me.num_fds() > 2, len(everyone))
        threading.Thread(target=lambda: print(open("/proc/thread-self/stat").read().split()[0] != str(me.pid))).start()
    """
    result = project.jailed([word for word in python(script) if word != "-S"], PYTHON)
    assert result.stdout == "2 sh True\nNone 1 True 3\nTrue\n", result.stderr


def test_no_path_through_its_own_entry_leads_to_the_host_or_the_warden(project):
    setup = f"host, warden, me = {os.getpid()}, os.getppid(), os.getpid()"
    expected = {
        "read('/proc/self/status'); read(f'/proc/{me}/task/{me}/stat'); read('/proc/mounts')": "ok",
        "read(f'/proc/self/../{host}/cmdline')": "ESRCH",
        "read(f'/proc/{warden}/environ')": "ESRCH",
        "read(f'/proc/{max(map(int, os.listdir(f\"/proc/{warden}/task\")))}/maps')": "ESRCH",
        "read(f'/proc/self/root/proc/{host}/cmdline')": "EACCES",
        "os.symlink(f'/proc/{host}', scratch + '/p'); read(scratch + '/p/cmdline')": "EACCES",
        "read('/proc/self/net/tcp')": "EACCES",
        "open('/proc/self/mem')": "EACCES",
    }
    check(project, expected, setup)


def test_a_process_that_waits_for_a_later_call_is_not_the_calls_own(project):
    """It shares the warden's memory."""
    script = """
        import os
        others = set(os.listdir("/proc")) - {str(os.getpid())}
        for pid in filter(str.isdigit, others):
            try:
                print(open(f"/proc/{pid}/maps"))
            except ProcessLookupError:
                pass
            except FileNotFoundError:
                pass
    """
    binder = project.binder(f"[profiles.a]\n{PYTHON}[profiles.b]\n{PYTHON}")
    assert binder.execute("a", ["true"]).ok
    result = binder.execute("b", python(script))
    assert (result.ok, result.stdout) == (True, "")


def test_watches_work_on_what_may_be_listed(project):
    project.write("src/a.py")
    (project.outside / "file").touch()
    setup = """
def watch(path, fd=None):
    return call("inotify_add_watch", fd or call("inotify_init"), path.encode(), 0x100)
first, second = call("inotify_init"), call("inotify_init1", os.O_NONBLOCK)
"""
    expected = {
        "assert (watch('src', first), watch('src/a.py', first), watch(scratch, os.dup(second))) == (1, 2, 1)": "ok",
        "write(scratch + '/new'); assert os.read(second, 99)[16:19] == b'new'": "ok",
        "call('inotify_rm_watch', first, 1)": "ok",
        "[os.close(call('inotify_init')) for _ in range(200)]": "ok",
        "watch('../outside')": "EACCES",
        "watch('../outside/file')": "EACCES",
        "os.symlink(os.path.abspath('../outside'), scratch + '/l'); watch(scratch + '/l')": "EACCES",
        "watch(scratch + '/..')": "EACCES",
    }
    check(project, expected, setup)


def test_a_memfd_holds_data(project):
    check(project, {"fd = call('memfd_create', b'x', 0); os.write(fd, b'a'); assert os.pread(fd, 9, 0) == b'a'": "ok"})


@pytest.fixture
def segment():
    key = int.from_bytes(os.urandom(3), "little") + 1
    number = libc.shmget(key, 4096, 0o3600)
    yield key, number
    libc.shmctl(number, 0, None)


def test_the_hosts_segments_are_out_of_reach(project, segment):
    key, number = segment
    expected = {
        f"call('shmget', {key}, 0, 0)": "ENOENT",
        f"call('shmat', {number}, 0, 0)": "EINVAL",
        f"call('shmctl', {number}, 2, ctypes.create_string_buffer(200))": "EINVAL",
        "call('shmctl', 0, 14, ctypes.create_string_buffer(200))": "EPERM",
        f"call('shmctl', {number}, 0, 0)": "EINVAL",
    }
    check(project, expected)


def test_a_calls_segments_are_shared_with_its_children_and_go_with_it(project, segment):
    script = f"""
        import ctypes, os
        libc = ctypes.CDLL(None)
        libc.shmat.restype = ctypes.POINTER(ctypes.c_char)
        print(libc.shmget({segment[0]}, 4096, 0o3600), flush=True)
        if not os.fork():
            libc.shmat(libc.shmget({segment[0]}, 0, 0), None, 0)[0] = b"x"
            os._exit(0)
        os.wait()
        print(libc.shmat(libc.shmget({segment[0]}, 0, 0), None, 0)[0], libc.shmget(0, 600 << 20, 0o600))
    """
    number, seen, too_large = project.jailed(python(script), PYTHON + "limits = { memory_mb = 512 }").stdout.split()
    assert (seen, too_large) == ("b'x'", "-1")
    status = ctypes.create_string_buffer(200)
    assert [libc.shmctl(one, 2, status) for one in (int(number), segment[1])] == [-1, 0]


def test_a_segment_looks_as_it_would_unjailed(project):
    setup = """
libc.shmat.restype = ctypes.c_long
def status():
    call("shmctl", number, 2, found := ctypes.create_string_buffer(112))
    return struct.unpack("=i16xH26xQ32xQ16x", found)
number = call("shmget", key := int.from_bytes(os.urandom(3), "little") + 1, 5000, 0o3600)
"""
    statements = [
        "assert status() == (key, 0o600, 5000, 0), status()",
        "at = call('shmat', number, 0, 0); assert status() == (key, 0o600, 5000, 1)",
        "call('shmctl', number, 0, 0); assert status() == (0, 0o1600, 5000, 1)",
        "call('shmdt', at); assert libc.shmctl(number, 2, ctypes.create_string_buffer(112)) == -1",
    ]
    check(project, dict.fromkeys(statements, "ok"), setup)


def test_a_segment_goes_though_the_keeper_is_killed_with_the_warden(project):
    script = "import ctypes, os, time; os.write(1, b'%d %d' % (os.getppid(), ctypes.CDLL(None).shmget(0, 9, 0o600)))"
    numbers = []

    def kill_all(_, data):
        warden, number = map(int, data.split())
        numbers.append(number)
        assert libc.shmctl(number, 2, ctypes.create_string_buffer(200)) == 0
        keeper = psutil.Process(warden).parent()
        assert keeper.ppid() == os.getpid()
        family = [keeper, *keeper.children(recursive=True)]
        keeper.suspend()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    assert project.jailed(python(script + "; time.sleep(60)"), PYTHON, on_output=kill_all).outcome == "lost"
    try:
        wait_until(lambda: libc.shmctl(numbers[0], 2, ctypes.create_string_buffer(200)) == -1, 5)
    finally:
        libc.shmctl(numbers[0], 0, None)


@pytest.mark.parametrize(
    "line",
    [
        "index-url = https://user:dummy@mirror.example/simple",
        '[url "https://dummy@git.example/"]',
        "extraHeader = Authorization: Basic ZHVtbXk=",
        "//registry.example/:_authToken=dummy",
        'export SERVICE_API_KEY="dummy"',
        "<password>dummy</password>",
        '{"client_secret": "dummy"}',
        "requirepass dummy\r",
        "machine example login me password dummy",
        "dsn = postgres://me:dummy@db/app",
        "ghp_dummydummydummydummy",
        "# -----BEGIN OPENSSH PRIVATE KEY-----",
        "\0binary",
    ],
)
def test_a_line_that_can_hold_a_credential_closes_its_file(line):
    assert without_credentials(f"[section]\n{line}\nother = 1\n".encode()) is None


def test_ordinary_settings_pass_and_a_comment_loses_its_credential():
    plain = b"[credential]\nhelper = store\nmysqli.default_pw =\nssl_key = /etc/a.key\nauth = false\nurl = ssh://git@host/\n"
    assert without_credentials(plain) == plain
    assert without_credentials(b"a = 1\n; password = dummy\nb = 2\n") == b"a = 1\n\nb = 2\n"


def in_own_mounts(project, request, *folders):
    """Whether this run can lay folders of its own over these. If not, it has run the test again so that it can."""
    if os.environ.get("IN_OWN_MOUNTS"):
        return True
    namespace = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if not all(map(os.path.isdir, folders)) or subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip(f"this user cannot make a mount namespace, or one of {folders} is missing")
    again = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
    again += [f"--basetemp={project.base}/t", f"{__file__}::{request.node.name}"]
    done = subprocess.run([*namespace, *again], env={**os.environ, "IN_OWN_MOUNTS": "1"}, capture_output=True)
    assert b"1 passed" in done.stdout, done.stdout.decode()
    return False


def test_certificates_are_found_where_arch_and_opensuse_keep_them(project, request):
    if not in_own_mounts(project, request, "/etc/ssl", "/etc/ca-certificates", "/var/lib"):
        return
    script = """
        for folder in /etc/ssl /etc/ca-certificates /var/lib; do mount -t tmpfs own $folder; done
        mkdir /etc/ssl/certs /etc/ca-certificates/extracted /var/lib/ca-certificates
        touch /etc/ca-certificates/extracted/tls-ca-bundle.pem /var/lib/ca-certificates/ca-bundle.pem /var/lib/other
        ln -s ../../ca-certificates/extracted/tls-ca-bundle.pem /etc/ssl/certs/ca-certificates.crt
        ln -s /var/lib/ca-certificates/ca-bundle.pem /etc/ssl/ca-bundle.pem
    """
    subprocess.run(["sh", "-ec", script], check=True)
    expected = {f"read('/etc/ssl/{name}')": "ok" for name in ("certs/ca-certificates.crt", "ca-bundle.pem")}
    check(project, expected | {"read('/var/lib/other')": "EACCES"}, profile=PYTHON + "every_open = false")


def test_etc_shows_what_is_public_and_holds_no_credential(project, request):
    if not in_own_mounts(project, request, "/etc/opt"):
        return
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "ftp://me:dummy@own/", "/etc/opt"], check=True)
    script = """
        umask 022; cd /etc/opt; mkdir -m 700 closed; mkdir granted; echo 'a = 1' >app.ini
        for name in owner.ini closed/app.ini server.key granted/.npmrc "$0/file"; do cp app.ini $name; done
        chmod 600 owner.ini; echo 'password = dummy' >db.ini; ln -s "$0/file" link; ln -s owner.ini alias.ini
    """
    subprocess.run(["sh", "-ec", script, project.outside], check=True)
    closed = ("owner.ini", "closed/app.ini", "server.key", "db.ini", "link", "alias.ini", "granted/.npmrc")
    expected = {f"read('/etc/opt/{name}')": "EACCES" for name in closed}
    expected["assert read('/etc/opt/app.ini') == 'a = 1\\n' and 'app.ini' in os.listdir('/etc/opt')"] = "ok"
    expected |= dict.fromkeys(["os.listdir('/etc/opt/closed')", "open('/etc/opt/app.ini', 'a')"], "EACCES")
    expected["'dummy@own' in read('/proc/mounts') + read('/proc/self/mountinfo') or os.stat('')"] = "ENOENT"
    expected["assert 'own/ /etc/opt' in read('/proc/mounts')"] = "ok"
    expected["os.fchmod(os.open('/etc/opt/app.ini', 0), 0o644)"] = "EPERM"
    check(project, expected, profile=PYTHON + 'read = ["/etc/opt/granted"]')


def test_the_cgroup_limits_are_readable(project):
    statement = "import glob; [read(path) for path in glob.glob('/sys/fs/cgroup/**/cpu.*', recursive=True)[:3]]"
    assert (
        in_jail(project, [statement, "read('/proc/self/cgroup'); os.listdir('/sys/fs/cgroup')"])[0].popitem()[1] == "ok"
    )


@pytest.mark.skipif(not shutil.which("gcc"), reason="not installed: gcc")
def test_address_sanitizer_finds_an_overflow_and_the_receipt_says_that_leaks_go_unchecked(project):
    source = "#include <stdlib.h>\nint main(int n, char **v) { char *p = calloc(2, 1); return p[n]; }"
    project.write("a.c", source)
    if project.unjailed(["gcc", "-fsanitize=address", "a.c", "-o", "a"]).returncode:
        pytest.skip("gcc has no AddressSanitizer")
    assert "heap-buffer-overflow" in project.jailed(["./a", "x"]).stderr
    result = project.jailed(["./a"])
    assert result.ok
    assert [(row["kind"], row["what"]) for row in result.receipt["denials"]] == [("check", "leak check")]


@pytest.mark.parametrize("old_kernel", [False, True])
@pytest.mark.parametrize("profile", ["reader", "writer", "git"])
def test_a_program_can_ask_for_its_auxiliary_vector(project, monkeypatch, profile, old_kernel):
    if old_kernel:
        compile_filter = compiler.filter_for
        monkeypatch.setattr(compiler, "filter_for", lambda wanted: compile_filter(wanted._replace(signal_scope=False)))
    script = """
        import ctypes
        vector, zero = (ctypes.c_ulong * 128)(), ctypes.c_ulong(0)
        assert ctypes.CDLL(None).prctl(0x41555856, vector, ctypes.c_ulong(1024), zero, zero) > 0
        print(dict(zip(vector[::2], vector[1::2]))[6])
    """
    result = project.jailed(python(script), f'extends = "{profile}"\ntoolchains = ["python"]')
    assert result.stdout == f"{os.sysconf('SC_PAGESIZE')}\n"
    # conda's Python looks its user up at start, for which libc asks for a socket.
    assert result.receipt["denied_syscalls"].keys() <= {"socket"}


def test_a_folder_on_the_way_to_a_grant_opens_as_an_empty_one_and_is_reported(project):
    (project.base / "file").touch()
    expected = {
        "os.listdir(os.open('..', os.O_DIRECTORY))[:1] or os.stat('')": "ENOENT",
        "os.open('file', 0, dir_fd=os.open('..', os.O_DIRECTORY))": "ENOENT",
        "os.open('../outside', os.O_DIRECTORY)": "EACCES",
        "os.listdir('..')": "EACCES",
    }
    check(project, expected)
    result = project.jailed(python("import os; os.open('..', os.O_DIRECTORY); os.stat('')"), PYTHON)
    assert [(row["what"], row["access"]) for row in result.receipt["denials"]] == [(str(project.base), "list")]


def test_nonsense_in_brokered_calls_does_not_end_the_warden(project):
    """Every descriptor and path is the call's own, and none of the texts is an internet address."""
    names = """openat mkdirat mknodat symlinkat linkat renameat2 unlinkat truncate fchmodat utimensat bind connect
        listen sendto sendmsg sendmmsg writev setsockopt getsockname shmget inotify_add_watch""".split()
    numbers = [pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) for name in names]
    script = f"""
        import ctypes, os, random, socket, tempfile
        libc, draw = ctypes.CDLL(None), random.Random(0)
        os.chdir(tempfile.mkdtemp(dir="/tmp"))
        kinds = ((socket.AF_INET, 1), (socket.AF_INET, 2), (socket.AF_UNIX, 1), (socket.AF_NETLINK, 2))
        sockets = [socket.socket(family, kind | socket.SOCK_NONBLOCK) for family, kind in kinds]
        fds = [*(sock.fileno() for sock in sockets), libc.inotify_init(), os.open(".", 0), -100, -1]
        texts = [b"", b"a", b"a/b", b"\\xff" * 300, b"x" * 5000, b"\\1\\0a", bytes(99), b"/proc/self/fd/" + b"9" * 30]
        values = [0, 1, 2, 3, 26, 41, 64, 1 << 31, -1, 1 << 63]
        for _ in range(6000):
            args = [draw.choice(draw.choice(pools)) for pools in [(fds, texts), *[(fds, texts, values, values)] * 5]]
            libc.syscall(draw.choice({numbers}), *(ctypes.c_long(arg) if type(arg) is int else arg for arg in args))
        raise SystemExit(7)
    """
    result = project.jailed(python(script), PYTHON + "limits = { file_size_mb = 1, memory_mb = 256 }")
    assert (result.outcome, result.exit_code) == ("exited", 7), result.stderr
