"""What the warden records under tracing, and that recording changes nothing."""

import errno
import json
import socket
from types import SimpleNamespace

import pytest

from jailbind.audit.tracing import full_trace
from jailbind.warden.trace.tracer import Tracer

PYTHON = 'extends = "python"\ncache = false\nenv = { PYTHONPYCACHEPREFIX = "" }'
ATTEMPTS = """
import fcntl, json, os, resource, socket, sys, termios
out, port = sys.argv[1], int(sys.argv[2])
scratch = os.environ["TMPDIR"]
attempts = {
    "read": lambda: open("plain").close(),
    "write scratch": lambda: open(scratch + "/new", "w").close(),
    "chmod scratch": lambda: os.chmod(scratch + "/new", 0o600),
    "read outside": lambda: open(out + "/file").close(),
    "read hidden": lambda: open(".env").close(),
    "read by link": lambda: open("link").close(),
    "list outside": lambda: os.listdir(out),
    "write": lambda: open("plain", "a").close(),
    "truncate": lambda: os.truncate("kept", 0),
    "create": lambda: open("new", "x").close(),
    "mkdir": lambda: os.mkdir(out + "/folder"),
    "remove": lambda: os.unlink("plain"),
    "rename": lambda: os.rename("kept", scratch + "/taken"),
    "symlink": lambda: os.symlink("x", "pointer"),
    "execute": lambda: os.execv(out + "/program", ["program"]),
    "missing": lambda: open(out + "/missing").close(),
    "exists": lambda: os.mkdir(out),
    "chmod outside": lambda: os.chmod(out + "/file", 0o777),
    "ungranted": lambda: os.sched_rr_get_interval(0),
    "ioctl": lambda: fcntl.ioctl(0, termios.TIOCSTI, b"x"),
    "fcntl": lambda: fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid()),
    "datagrams": lambda: socket.socketpair(type=socket.SOCK_DGRAM),
    "connect": lambda: socket.socket().connect(("127.0.0.1", port)),
}
def errno_of(attempt):
    try:
        attempt()
    except OSError as error:
        return error.errno
    return 0
print(json.dumps({name: errno_of(attempt) for name, attempt in attempts.items()}))
"""


@pytest.fixture
def attempts(project):
    for name in ("plain", "kept", ".env"):
        project.write(name, "content")
    for name in ("file", "linked", "program"):
        (project.outside / name).write_text("#!/bin/sh\n")
    (project.outside / "program").chmod(0o755)
    (project.root / "link").symlink_to(project.outside / "linked")
    project.write("attempts.py", ATTEMPTS)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield ["python", "-IS", "attempts.py", str(project.outside), str(listener.getsockname()[1])]


def test_observing_never_loosens_enforcement(project, traced, attempts):
    """Invariant 8: each attempt ends as it does untraced, conditions on arguments included."""
    plain, observed = project.jailed(attempts, PYTHON), traced(attempts, PYTHON)
    errors = json.loads(observed.stdout)
    assert errors == json.loads(plain.stdout)
    assert [name for name, code in errors.items() if not code] == ["read", "write scratch", "chmod scratch"]
    assert {errors[name] for name in ("chmod outside", "ungranted", "ioctl", "fcntl", "datagrams")} == {errno.EPERM}
    assert errors["connect"] == errno.ECONNREFUSED
    assert observed.receipt["denied_syscalls"] == plain.receipt["denied_syscalls"]


def test_the_denied_paths_are_those_that_the_kernel_denied(project, traced, attempts):
    result = traced(attempts, PYTHON)
    base = str(project.base)
    denied = [(row["access"], row["path"].removeprefix(base)) for row in result.receipt["denied_paths"]]
    assert denied == [
        ("read", "/outside/file"),
        ("read", "/work/.env"),
        ("read", "/outside/linked"),
        ("list", "/outside"),
        ("write", "/work/plain"),
        ("write", "/work/kept"),
        ("create", "/work/new"),
        ("create", "/outside/folder"),
        ("remove", "/work/plain"),
        ("remove", "/work/kept"),
        ("create", "/work/pointer"),
        ("execute", "/outside/program"),
    ]
    assert list(json.loads(result.stdout).values()).count(errno.EACCES) == len(denied)
    assert f"{base}/work/plain" in result.receipt["trace"]["paths"]["read"]


def test_counts_cover_threads_and_children(traced):
    code = """if True:
        import os, threading
        def ask():
            for _ in range(100):
                os.getpriority(os.PRIO_PROCESS, 0)
        thread = threading.Thread(target=ask)
        thread.start(), thread.join()
        if os.fork() == 0:
            ask(), os._exit(0)
        os.wait()
    """
    trace = traced(["python", "-ISc", code], PYTHON).receipt["trace"]
    assert (trace["syscalls"]["getpriority"], trace["threads"], trace["children"]) == (200, True, True)


def test_a_process_is_named_after_its_exec(traced):
    trace = traced("PATH=/nowhere:$PATH; env uname >/dev/null").receipt["trace"]
    assert [process for process, made in trace["processes"].items() if "uname" in made] == ["uname"]
    started = [(row["path"].rpartition("/")[2], row["process"]) for row in trace["programs"]]
    assert started == [("sh", None), ("env", "sh"), ("uname", "env")]


def test_a_path_argument_counts_as_granted(project):
    project.write("a.txt", "the content")
    binder = project.binder()
    result = binder.dispatch("read_repo_file", {"path": "a.txt"}, trace=full_trace(binder.tools[0].profile))
    assert (result.stdout, result.receipt["denied_paths"]) == ("the content", [])
    assert "the content" not in project.log.read_text()


def test_what_the_warden_serves_is_not_called_denied(project, traced):
    code = "import multiprocessing as m; m.Lock(); open('/dev/stdout', 'w').write('ok')"
    result = traced(["python", "-ISc", code], PYTHON)
    assert (result.stdout, result.receipt["denied_paths"]) == ("ok", [])


def test_children_that_exit_do_not_interrupt_a_traced_shell(traced):
    """Unaided, dash takes an interrupted stat for a missing folder."""
    script = """
        for round in 1 2 3 4 5 6 7 8 9 10; do
            for child in 1 2 3 4 5 6 7 8; do echo a | cat | cat >/dev/null & done
            i=0; while [ $i -lt 1500 ]; do [ -d /usr ] || echo interrupted; i=$((i+1)); done
            wait
        done; echo done
    """
    result = traced(["dash", "-c", script])
    assert (result.stdout, result.stderr) == ("done\n", "")


def test_other_programs_are_still_interrupted_by_sigchld(traced):
    code = """if True:
        import os, signal, sys, time
        signal.signal(signal.SIGCHLD, lambda *_: sys.exit(7))
        source, sink = os.pipe()
        if os.fork() == 0:
            time.sleep(0.05), os._exit(0)
        os.read(source, 1)
    """
    assert traced(["python", "-ISc", code], PYTHON).exit_code == 7


def test_the_record_is_bounded(project, traced):
    code = """if True:
        import sys
        for number in range(3000):
            try:
                open(f"{sys.argv[1]}/{number:0200}", "w")
            except PermissionError:
                pass
    """
    result = traced(["python", "-ISc", code, str(project.outside)], PYTHON)
    assert result.ok
    assert 100 < len(result.receipt["denied_paths"]) < 1500
    assert result.receipt["trace"]["incomplete"] == ["paths"]


def test_bad_pointers_and_names_are_survived(project, traced):
    code = """if True:
        import ctypes, os
        libc = ctypes.CDLL(None, use_errno=True)
        for address in (1, 2**64 - 1):
            print(libc.open(ctypes.c_void_p(address), 0), ctypes.get_errno())
        print(libc.open(b"x" * 5000, 0), ctypes.get_errno())
        print(libc.mkdir(b"\\xff\\x1b", 0), ctypes.get_errno())
    """
    result = traced(["python", "-ISc", code], PYTHON)
    codes = (errno.EFAULT, errno.EFAULT, errno.ENAMETOOLONG, errno.EACCES)
    assert result.stdout.splitlines() == [f"-1 {code}" for code in codes]
    assert [row["path"] for row in project.receipts()[-1]["denied_paths"]] == [f"{project.root}/\udcff\x1b"]


def test_a_fault_in_the_tracer_is_recorded_and_not_raised():
    plan = SimpleNamespace(trace=frozenset({"paths"}), env=[], program=b"/bin/sh", copy=None)
    tracer = Tracer(SimpleNamespace(plan=plan, env=[], pid=0, scratch=b""), ruleset=None)
    broken = SimpleNamespace(id=1, tid=0, args=None, confirm=lambda: None)
    tracer.saw(broken, "execve")
    tracer.denied(broken, "ioctl")
    assert tracer.close()["trace"]["incomplete"] == ["denied", "programs"]
