"""The side doors between processes of one user. Every process, socket and terminal here is the test's own."""

import os
import signal
import subprocess

import pytest
from jail.probing import (
    ABI,
    LISTENER,
    OUTER_FILTER,
    PYTHON,
    assert_denied,
    brokered,
    check,
    in_jail,
    python,
    without_jail,
)

# The doors must stay shut even where a profile grants all that it can.
WIDEST = PYTHON + 'syscalls = ["@signals", "@scheduling", "@memory", "@rare", "@sandbox", "@aio"]\nproc = true\n'
SLEEPER = """
    import ctypes, sys
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # PR_SET_PTRACER_ANY: Yama would stop the controls.
    print(ctypes.addressof(word := ctypes.c_long()), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def bystander():
    """Set-up that names a process outside the jail, and a word of its memory."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python(SLEEPER), start_new_session=True, **pipes) as process:
        yield f"pid, address = {process.pid}, {int(process.stdout.readline())}\n"


def check_optional(project, calls, setup=""):
    """Calls that a kernel may lack, or a container refuse first. Where neither does, they succeed unjailed."""
    control = without_jail(project, calls.values(), setup)
    assert set(control.values()) <= {"ok", "ENOSYS", *(["EPERM"] if OUTER_FILTER else [])}, control
    results, receipt = in_jail(project, calls.values(), setup, WIDEST)
    assert results == dict.fromkeys(calls.values(), "EPERM")
    assert_denied(receipt, {name: 1 for name in calls if control[calls[name]] != "EPERM"})


def test_signals_do_not_leave_the_call(project, bystander):
    calls = {
        "kill": "os.kill(pid, SIGCONT)",
        "tkill": "raw('tkill', pid, SIGCONT)",
        "tgkill": "raw('tgkill', pid, pid, SIGCONT)",
        "rt_sigqueueinfo": "raw('rt_sigqueueinfo', pid, SIGCONT, info)",
        "rt_tgsigqueueinfo": "raw('rt_tgsigqueueinfo', pid, pid, SIGCONT, info)",
    }
    expected = dict.fromkeys([*calls.values(), "os.killpg(pid, SIGCONT)", "raw('kill', pid | 1 << 32, 0)"], "EPERM")
    expected["raw('pidfd_send_signal', raw('pidfd_open', pid, 0), SIGCONT, 0, 0)"] = "EPERM" if ABI >= 6 else "ENOSYS"
    receipt = check(project, expected, bystander + "info = struct.pack('3i116x', SIGCONT, 0, -1)", WIDEST)
    # Where Landlock refuses them, the warden never hears of it.
    assert_denied(receipt, {} if ABI >= 6 else dict.fromkeys(calls, 1) | {"kill": 3})


def test_the_warden_and_its_threads_are_out_of_reach(project):
    setup = "warden = os.getppid(); threads = [int(name) for name in os.listdir(f'/proc/{warden}/task')]"
    expected = {
        "os.kill(warden, 0)": "EPERM",
        "raw('tkill', max(threads), 0)": "EPERM",
        "resource.prlimit(warden, resource.RLIMIT_CORE)": "EPERM",
    }
    check(project, expected, setup, WIDEST)
    closed = dict.fromkeys(["open(f'/proc/{warden}/mem')", "os.readlink(f'/proc/{warden}/fd/0')"], "EACCES")
    assert in_jail(project, closed, setup, WIDEST)[0] == closed


def test_a_tool_can_signal_and_tune_its_own_children(project):
    setup = "if not (child := os.fork()): time.sleep(60); os._exit(0)\nos.setpgid(child, child)"
    signalling = "ok" if ABI >= 6 else brokered()
    expected = {
        "os.setpriority(os.PRIO_PROCESS, 0, 19); os.sched_setaffinity(0, os.sched_getaffinity(0))": "ok",
        "os.setpriority(os.PRIO_PROCESS, child, 19)": brokered(),
        "resource.prlimit(child, resource.RLIMIT_CORE, (0, 0))": brokered(),
        "os.killpg(child, SIGCONT)": signalling,
        "os.kill(child, SIGKILL); assert os.waitpid(child, 0)[1] == SIGKILL": signalling,
    }
    assert_denied(check(project, expected, setup), {})


def test_limits_and_priorities_of_other_processes_stay(project, bystander):
    calls = {
        "prlimit64": "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
        "setpriority": "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "sched_setaffinity": "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
        "sched_setscheduler": "os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))",
        "sched_setparam": "os.sched_setparam(pid, os.sched_param(0))",
        "sched_setattr": "raw('sched_setattr', pid, struct.pack('IIQi28x', 48, os.SCHED_BATCH, 0, 19), 0)",
        "ioprio_set": "raw('ioprio_set', 1, pid, 3 << 13)",
    }
    expected = dict.fromkeys([*calls.values(), "os.setpriority(os.PRIO_PGRP, pid, 19)"], "EPERM")
    assert_denied(check(project, expected, bystander, WIDEST), dict.fromkeys(calls, 1) | {"setpriority": 2})


def test_the_memory_and_descriptors_of_other_processes_are_closed(project, bystander):
    setup = """
word = ctypes.c_long()
here, there = struct.pack("2Q", ctypes.addressof(word), 8), struct.pack("2Q", address, 8)
"""
    calls = {
        "process_vm_readv": "raw('process_vm_readv', pid, here, 1, there, 1, 0)",
        "process_vm_writev": "raw('process_vm_writev', pid, here, 1, there, 1, 0)",
        "pidfd_getfd": "raw('pidfd_getfd', raw('pidfd_open', pid, 0), 0, 0)",
        "move_pages": "raw('move_pages', pid, 0, 0, 0, 0, 0)",
        "migrate_pages": "raw('migrate_pages', pid, 2, struct.pack('Q', 1), struct.pack('Q', 1))",
        "ptrace": "raw('ptrace', 0x4206, pid, 0, 0)",
    }
    check_optional(project, calls, bystander + setup)


@pytest.mark.parametrize("proc", [False, True])
def test_proc_shows_only_command_lines_and_only_if_asked(project, bystander, proc):
    closed = "ESRCH" if LISTENER and not proc else "EACCES"
    expected = {f"open(f'/proc/{{pid}}/{name}')": "EACCES" for name in ("mem", "fd/0")}
    expected |= {f"open(f'/proc/{{pid}}/{name}')": closed for name in ("environ", "maps")}
    expected["os.listdir(f'/proc/{pid}/root/')"] = "EACCES"
    expected["read(f'/proc/{pid}/cmdline')"] = "ok" if proc else closed
    check(project, expected, bystander, WIDEST if proc else PYTHON)


def test_a_descriptor_cannot_be_made_to_signal_or_hold_up_others(project, bystander):
    setup = bystander + "end = socketpair()[0]; file = os.open(write(scratch + '/a'), 0); folder = os.open(scratch, 0)"
    statements = [
        "fcntl.fcntl(end, fcntl.F_SETOWN, pid)",
        "raw('fcntl', end.fileno(), fcntl.F_SETOWN | 1 << 32, pid)",
        "fcntl.fcntl(end, 15, struct.pack('2i', 1, pid))",
        "fcntl.fcntl(end, fcntl.F_SETSIG, SIGCONT)",
        "fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)",
        "fcntl.fcntl(folder, fcntl.F_NOTIFY, 0)",
        "fcntl.ioctl(end, 0x8901, struct.pack('i', pid))",
        "fcntl.ioctl(end, 0x8902, struct.pack('i', pid))",
    ]
    assert_denied(check(project, dict.fromkeys(statements, "EPERM"), setup, WIDEST), {"fcntl": 6, "ioctl": 2})


def test_semaphores_queues_and_keys_are_refused(project):
    calls = {
        "semget": "raw('semctl', raw('semget', 0, 1, 0o600), 0, 0)",
        "msgget": "raw('msgctl', raw('msgget', 0, 0o600), 0, 0)",
        "mq_open": "raw('mq_open', queue, os.O_CREAT | os.O_EXCL, 0o600, 0); raw('mq_unlink', queue)",
        "add_key": "raw('add_key', b'user', b'dummy', b'x', 1, -1)",
        "request_key": "raw('request_key', b'user', b'dummy', 0, 0)",
        "keyctl": "raw('keyctl', 0, -1, 1)",
        "userfaultfd": "raw('userfaultfd', 1)",
    }
    check_optional(project, calls, "queue = os.urandom(8).hex().encode()")


def test_calls_that_need_a_privilege_are_refused_before_the_kernel_sees_them(project):
    """Their arguments are invalid, so that the controls fail harmlessly, and with another errno."""
    calls = {
        "bpf": "raw('bpf', 9999, 1, 1 << 20)",
        "perf_event_open": "raw('perf_event_open', 0, 0, 0, 0, -1)",
        "fanotify_mark": "raw('fanotify_mark', -1, -1, 0, -1, 0)",
        "process_madvise": "raw('process_madvise', -1, 0, 0, 0, 1)",
        "unshare": "raw('unshare', 1)",
        "setns": "raw('setns', -1, 0)",
    }
    control = without_jail(project, calls.values())
    assert set(control.values()) <= {"EINVAL", "E2BIG", "EBADF", "ENOSYS", *(["EPERM"] if OUTER_FILTER else [])}
    results, receipt = in_jail(project, calls.values(), profile=WIDEST)
    assert results == dict.fromkeys(calls.values(), "EPERM")
    assert_denied(receipt, {name: 1 for name in calls if control[calls[name]] != "EPERM"})


def test_a_tool_cannot_blind_the_warden(project):
    setup = "allow = ctypes.c_uint64(0x7FFF0000 << 32 | 6); program = struct.pack('HP', 1, ctypes.addressof(allow))"
    statements = [
        "call('prctl', 4, 0, 0, 0, 0)",
        "call('prctl', 38, 1, 0, 0, 0); call('prctl', 22, 2, program, 0, 0)",
        *(["raw('seccomp', 1, 8, program)"] if LISTENER else []),
    ]
    assert_denied(check(project, dict.fromkeys(statements, "EPERM"), setup, WIDEST), {"prctl": 2, "seccomp": 1})


def test_file_flags_stay_though_a_read_only_descriptor_could_set_them(project):
    path = project.write("file")
    statements = ["fcntl.ioctl(fd, 0x40086602, flags)", "fcntl.ioctl(fd, 0x401C5820, bytes(28))"]
    # ext4 will not have its extents flag cleared.
    setup = f"fd = os.open('file', 0); flags = struct.pack('q', 0x80000 * {_is_ext4(path)})"
    assert_denied(check(project, dict.fromkeys(statements, "EPERM"), setup, untouched=[path]), {"ioctl": 2})
    file_setattr = ["call('syscall', 469, fd, b'', bytes(24), 24, 0x1000)"]
    # An outer filter's errno outranks a notification.
    refused_first = LISTENER and "EPERM" in without_jail(project, file_setattr, setup).values()
    assert list(in_jail(project, file_setattr, setup)[0].values()) == ["EPERM" if refused_first else "ENOSYS"]


def _is_ext4(path):
    with open("/proc/self/mountinfo") as mounts:
        device = f"{os.major(path.stat().st_dev)}:{os.minor(path.stat().st_dev)}"
        return any(line.split()[2] == device and " - ext4 " in line for line in mounts)


def test_an_open_for_neither_reading_nor_writing_is_refused(project):
    """Landlock lets it through, and the descriptor would serve for locks and, below ABI 5, a terminal's ioctls."""
    (project.outside / "file").touch()
    expected = {"fcntl.flock(raw('openat', -100, b'../outside/file', 3), fcntl.LOCK_UN)": "EPERM"}
    assert_denied(check(project, expected), {"openat": 1})


def test_a_tool_has_no_capabilities_and_can_gain_none(project):
    script = "cat /proc/self/status"
    status = dict(line.split(":\t") for line in project.jailed(["sh", "-c", script], WIDEST).stdout.splitlines())
    assert {status[f"Cap{kind}"] for kind in ("Inh", "Prm", "Eff", "Amb")} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"], status["SigBlk"]) == ("1", "2", "0" * 16)
    assert int(status["SigIgn"], 16) & 0x7FFFFFFF == 0
    # Without the jail it keeps whatever the caller holds, which for root is all of them.
    with open("/proc/self/status") as own:
        held = next(line for line in own if line.startswith("CapEff:"))
    assert held in project.unjailed(["sh", "-c", script]).stdout


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86_64 takes another ABI's calls by their number")
def test_a_call_of_another_abi_ends_the_process(project):
    script = python("import ctypes; ctypes.CDLL(None).syscall(0x40000027)")
    assert project.jailed(script, PYTHON).receipt["signal"] == signal.SIGSYS
    assert project.unjailed(script).returncode in (0, *([-signal.SIGSYS] if OUTER_FILTER else []))


def test_limitation_readable_code_can_be_run(project):
    """Nothing stops a tool from mapping what it can read, so `programs` is a record and not a boundary."""
    setup = "import mmap; file = open(write(scratch + '/code'))"
    check(project, {"mmap.mmap(file.fileno(), 1, prot=mmap.PROT_READ | mmap.PROT_EXEC)": "ok"}, setup)
