"""A tool starts in its whole jail or not at all, and inherits nothing."""

import errno
import hashlib
import os
import sys

import psutil
import pytest
from jail.probing import LISTENER, PYTHON, in_jail, needs_listener, policy_for, python, without_jail
from support import JAILBIND, REPOSITORY

from jailbind.errors import ReceiptUnwritable

OUTER = [sys.executable, REPOSITORY / "tests/jail/outer.py"]
# Where the listener is held already, any outer filter will do.
HOLDS_LISTENER = ["listener"] if LISTENER else ["errno", "uselib=EPERM"]
MARKS = policy_for(["sh", "-c", ": > out/ran"], 'extends = "process"\nwrite = ["out"]').replace(
    "id = 20", 'id = 20\nmutating = true\ngate = "open"'
)


def dispatch_under(project, *outer, policy=MARKS):
    """Make the call of MARKS from an agent that runs under an outer filter. Returns whether the tool ran."""
    script = "import sys, jailbind\nwith jailbind.Binder('.', *sys.argv[1:]) as binder: binder.dispatch('probe')"
    done = project.unjailed(
        [*OUTER, *outer, "--", sys.executable, "-I", "-c", script, project.policy(policy), project.log]
    )
    assert done.returncode == 0, done.stderr
    return (project.root / "out/ran").exists()


@pytest.mark.parametrize("step", ["landlock_restrict_self", "landlock_add_rule", "chdir", "capset", "seccomp"])
def test_a_failed_step_of_the_confinement_never_execs(project, step):
    assert not dispatch_under(project, "errno", f"{step}=EIO")
    last = project.receipts()[-1]
    if step in ("landlock_restrict_self", "landlock_add_rule"):
        assert (last["outcome"], last["exit_code"], last["detail"]) == ("setup_failed", None, os.strerror(errno.EIO))
    else:
        assert (last["event"], last["error"]) == ("refused", "jail_unavailable")


def test_the_jail_needs_no_pidfd_getfd_or_ptrace(project):
    assert dispatch_under(project, "errno", "pidfd_getfd=EPERM,process_vm_readv=EPERM,ptrace=EPERM,kcmp=EPERM")
    assert project.receipts()[-1]["denied_syscalls"] == ({} if LISTENER else None)


@pytest.mark.parametrize(("code", "words"), [("ENOSYS", "has no Landlock"), ("EOPNOTSUPP", "lsm=")])
def test_without_landlock_nothing_runs(project, code, words):
    assert not dispatch_under(project, "errno", f"landlock_create_ruleset={code}")
    (receipt,) = project.receipts()
    assert (receipt["error"], words in receipt["detail"]) == ("jail_unavailable", True)


def test_under_an_outer_listener_tools_run_and_receipts_say_what_was_not_observed(project):
    assert dispatch_under(project, *HOLDS_LISTENER)
    started, finished = project.receipts()
    assert "broker" not in started["layers"]
    assert [finished[name] for name in ("exit_code", "denied_syscalls", "programs")] == [0, None, None]


def test_under_an_outer_listener_a_profile_with_hosts_is_refused(project):
    assert not dispatch_under(
        project, *HOLDS_LISTENER, policy=MARKS + '\nnetwork = "loopback"\nhosts = ["a.invalid:1"]'
    )
    (receipt,) = project.receipts()
    assert (receipt["error"], "listener" in receipt["detail"]) == ("jail_unavailable", True)


@pytest.mark.parametrize("step", ["landlock_restrict_self", "chdir", "execve"])
def test_a_forked_launch_that_fails_a_step_never_execs(project, step):
    """A waiting process needs close_range, so without it each tool is forked."""
    rules = "close_range=ENOSYS" + ("" if step == "execve" else f",{step}=EIO")
    project.write("program", "no format").chmod(0o755)
    policy = policy_for(["./program"], 'extends = "process"') if step == "execve" else MARKS
    assert not dispatch_under(project, "errno", rules, policy=policy)
    last = project.receipts()[-1]
    assert last.get("outcome", last.get("error")) in ("setup_failed", "jail_unavailable")


@needs_listener
def test_a_forked_launch_has_the_whole_jail(project):
    script = f": > out/ran; chmod 600 out/ran; cat {project.outside}/file; /usr/sbin/chroot /; ulimit -n; ls /dev/fd/9"
    (project.outside / "file").write_text("secret")
    policy = MARKS.replace(": > out/ran", script) + "\nlimits = { open_files = 20 }"
    assert dispatch_under(project, "errno", "close_range=ENOSYS", policy=policy)
    started, finished = project.receipts()
    assert ("broker" in started["layers"], finished["denied_syscalls"]) == (True, {"chroot": 1})
    assert finished["stdout"]["sha256"] == hashlib.sha256(b"20\n").hexdigest()
    assert (project.root / "out/ran").stat().st_mode & 0o777 == 0o600


def test_a_program_that_cannot_be_executed_is_a_failed_setup(project):
    project.write("program", "no format").chmod(0o755)
    result = project.jailed(["./program"])
    assert (result.outcome, result.exit_code, result.detail) == ("setup_failed", None, os.strerror(errno.ENOEXEC))
    assert project.jailed(["sh", "-c", "exit 125"]).receipt["outcome"] == "exited"


def test_nothing_runs_without_its_started_line(project, monkeypatch):
    """The tool is declared harmless, so its process is already waiting at its exec when the line fails."""
    profile = 'extends = "process"\ncache = true'
    binder = project.binder(policy_for(["sh", "-c", 'echo ran >> "$XDG_CACHE_HOME/ran"'], profile))
    append = binder.log.append

    def failing(event, *rest, **options):
        if event == "started":
            raise ReceiptUnwritable("the disk is full")
        return append(event, *rest, **options)

    assert binder.dispatch("probe").ok
    with monkeypatch.context() as patch:
        patch.setattr(binder.log, "append", failing)
        assert [binder.dispatch("probe").error for _ in range(3)] == ["receipt_unwritable"] * 3
    binder.close()
    (folder,) = [path for path, _, names in os.walk(os.environ["XDG_CACHE_HOME"]) if "ran" in names]
    with open(f"{folder}/ran") as file:
        assert file.read() == "ran\n"


def test_the_environment_is_only_what_the_profile_states(project, monkeypatch):
    monkeypatch.setenv("MARKER", "dummy")
    monkeypatch.setenv("PASSED", "yes")
    output = project.jailed(["env"], 'extends = "reader"\nenv = { SET = "1" }\npass_env = ["PASSED"]').stdout
    env = dict(line.split("=", 1) for line in output.splitlines())
    assert env == {"PATH": env["PATH"], "SET": "1", "PASSED": "yes"}
    assert "MARKER=dummy" in project.unjailed(["env"]).stdout


def test_no_descriptor_is_inherited(project):
    with open(project.outside / "file", "w") as file:
        os.set_inheritable(file.fileno(), True)
        statements = [f"os.fstat({fd})" for fd in range(3, max(file.fileno() + 1, 200))]
        assert set(in_jail(project, statements)[0].values()) == {"EBADF"}
        assert without_jail(project, statements, close_fds=False)[f"os.fstat({file.fileno()})"] == "ok"


def test_a_tool_does_not_read_the_agents_input(project):
    script = """
import sys, jailbind
with jailbind.Binder(policy=sys.argv[1]) as binder:
    result = binder.dispatch("probe")
print(result.exit_code, repr(result.stdout), sys.stdin.read())
"""
    policy = project.policy(policy_for(["cat"], 'extends = "process"'))
    assert project.unjailed([sys.executable, "-I", "-c", script, policy], input="request").stdout == "0 '' request\n"


def test_the_workspace_supplies_no_module(project, monkeypatch):
    for name in ("ctypes", "struct", "psutil", "pyseccomp", "sitecustomize", "jailbind/__init__"):
        project.write(f"{name}.py", f"open({str(project.outside / 'imported')!r}, 'w')")
    monkeypatch.setenv("PYTHONPATH", str(project.root))
    done = project.unjailed([*JAILBIND, "exec", "--profile", "process", "--", "sleep", "0.1"])
    assert (done.returncode, os.listdir(project.outside)) == (0, [])
    project.unjailed([sys.executable, "-c", "import ctypes"])
    assert os.listdir(project.outside) == ["imported"]


def test_calls_leak_no_descriptor(project):
    """A warden with so few descriptors to spare would run out if a call left one behind."""
    script = """
import os, resource, sys, jailbind
resource.setrlimit(resource.RLIMIT_NOFILE, (160, 160))
with jailbind.Binder(policy=sys.argv[1]) as binder:
    assert binder.dispatch("probe").ok
    print(sum(binder.dispatch("probe").ok for _ in range(150)))
"""
    policy = project.policy(policy_for(["true"], 'extends = "reader"\nscratch = true'))
    done = project.unjailed([sys.executable, "-I", "-c", script, policy])
    assert done.stdout == "150\n", done.stderr


def test_brokered_calls_leak_no_descriptor(project):
    script = """
import os, resource, sys, jailbind
resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
with jailbind.Binder(policy=sys.argv[1]) as binder:
    print(binder.dispatch("probe").stdout, end="")
"""
    tool = """
        import os, socket, _posixshmem
        scratch = os.environ["TMPDIR"]
        def talk():
            with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
                client.connect(server.getsockname())
        def refused():
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(".")
        steps = [talk, refused, lambda: os.utime(scratch), lambda: os.utime("."), lambda: os.utime("missing")]
        steps += [lambda: os.close(_posixshmem.shm_open("/a", os.O_RDWR | os.O_CREAT))]
        steps += [lambda: [os.close(fd) for fd in os.openpty()]]
        def attempt(step):
            try:
                step()
            except OSError as error:
                return error.errno
        print(len({tuple(map(attempt, steps)) for _ in range(400)}))
    """
    done = project.unjailed([sys.executable, "-I", "-c", script, project.policy(policy_for(python(tool), PYTHON))])
    assert done.stdout == "1\n", done.stderr


def test_a_closed_binder_holds_no_descriptor_or_process(project):
    def held():
        return sorted(os.listdir("/proc/self/fd")), psutil.Process().children()

    assert project.jailed(["true"]).ok
    before = held()
    with project.binder(policy_for(["true"], PYTHON + 'workspace = "copy"')) as binder:
        assert [binder.dispatch("probe").ok for _ in range(3)] == [True] * 3
    assert held() == before
