"""Limits. Each program here stops by itself a little past the limit, or sleeps until it is stopped."""

import hashlib
import signal
import threading

import pytest
from jail.probing import PYTHON, check, keeper_of, policy_for, python

HOLD = "import os, sys, time\n{}\ntime.sleep(float(sys.argv[1]))"
CASES = {
    "memory of one process": ("memory", "memory_mb = 48", "data = b'x' * (80 << 20)"),
    "memory of the tree": ("memory", "memory_mb = 64", "os.fork(); os.fork(); data = os.urandom(1) * (24 << 20)"),
    "processes": ("processes", "processes = 4", "os.fork(); os.fork(); os.fork()"),
    "processes in other sessions": ("processes", "processes = 4", "[os.fork() or os.setsid() for _ in range(3)]"),
    "threads": (
        "processes",
        "processes = 4",
        "import _thread as t; t.stack_size(1 << 18); [t.start_new_thread(time.sleep, (120,)) for _ in range(1030)]",
    ),
    "scratch": ("scratch", "scratch_mb = 1", "open(os.environ['TMPDIR'] + '/a', 'wb').write(bytes(3 << 20))"),
    "scratch without a name": (
        "scratch",
        "scratch_mb = 1",
        "os.write(os.open(os.environ['TMPDIR'], os.O_TMPFILE | os.O_RDWR), bytes(3 << 20))",
    ),
}


def limited(limits):
    return f"{PYTHON}limits = {{ {limits} }}"


@pytest.mark.parametrize(("limit", "limits", "statement"), CASES.values(), ids=CASES)
def test_a_tree_that_passes_a_limit_is_ended(project, limit, limits, statement):
    receipt = project.jailed(python(HOLD.format(statement), 120), limited(limits)).receipt
    assert (receipt["outcome"], receipt["limit"], receipt["signal"]) == ("limit", limit, signal.SIGKILL)
    assert project.jailed(python(HOLD.format(statement), 0.1), PYTHON).ok


def test_shared_pages_count_once(project):
    script = python(HOLD.format("data = b'x' * (32 << 20); os.fork(); os.fork()"), 0.3)
    assert project.jailed(script, limited("memory_mb = 96")).outcome == "exited"


def test_scratch_that_is_full_at_the_end_is_reported(project):
    script = ["sh", "-c", 'head -c 3000000 /dev/zero > "$TMPDIR/a"']
    assert project.jailed(script, limited("scratch_mb = 1")).receipt["limit"] == "scratch"


def test_cpu_time(project):
    spin = python("import time\nwhile time.process_time() < 20: pass")
    receipt = project.jailed(spin, limited("cpu_seconds = 1")).receipt
    assert (receipt["outcome"], receipt["limit"], receipt["signal"]) == ("limit", "cpu", signal.SIGXCPU)


def test_the_cpu_signal_alone_is_no_limit(project):
    receipt = project.jailed(python(f"import os; os.kill(0, {int(signal.SIGXCPU)})"), PYTHON).receipt
    assert (receipt["outcome"], receipt["limit"], receipt["signal"]) == ("signaled", None, signal.SIGXCPU)


def test_file_size_and_open_files(project):
    expected = {
        "write(scratch + '/a', 'x' * (1 << 20))": "ok",
        "write(scratch + '/b', 'x' * (2 << 20))": "EFBIG",
        "[os.dup(0) for _ in range(40)]": "EMFILE",
        "raw('prlimit64', 0, resource.RLIMIT_NOFILE, struct.pack('2Q', 64, 64), 0)": "EPERM",
    }
    check(project, expected, profile=limited("file_size_mb = 1, open_files = 32"))


def test_address_space_is_not_capped(project):
    reserve = "import mmap; mmap.mmap(-1, 16 << 30, mmap.MAP_PRIVATE | 0x4000, prot=0); time.sleep(0.1)"
    check(project, {reserve: "ok"}, profile=limited("memory_mb = 128"))


def test_the_users_other_threads_do_not_count(project):
    done = threading.Event()
    for _ in range(100):
        threading.Thread(target=done.wait).start()
    try:
        assert project.jailed(["sh", "-c", "sleep 0.1 | cat"], limited("processes = 64")).ok
    finally:
        done.set()


def test_a_sleeping_tool_times_out(project):
    receipt = project.jailed(["sleep", "120"], timeout=0.2).receipt
    assert (receipt["outcome"], receipt["exit_code"], receipt["signal"]) == ("timeout", None, signal.SIGKILL)


def test_a_flood_of_refused_calls_does_not_put_off_the_timeout(project):
    flood = python("import ctypes, time\nwhile time.process_time() < 60: ctypes.CDLL(None).shmdt(0)")
    assert project.jailed(flood, PYTHON, timeout=0.5).outcome == "timeout"


def test_output_is_kept_in_part_and_hashed_whole(project, pools):
    script = ["sh", "-c", "printf start; head -c 200000000 /dev/zero; printf failure"]
    binder = project.binder(policy_for(script, 'extends = "process"', timeout=600))
    result = binder.dispatch("probe")
    digest = hashlib.sha256(b"start")
    for _ in range(200):
        digest.update(bytes(1_000_000))
    digest.update(b"failure")
    assert result.receipt["stdout"] == {"bytes": 200_000_012, "sha256": digest.hexdigest(), "truncated": True}
    assert (result.stdout[:6], result.stdout[-8:], len(result.stdout) >> 10) == ("start\0", "\0failure", 64)
    (warden,) = keeper_of(pools).children()
    with open(f"/proc/{warden.pid}/status") as status:
        assert int(status.read().partition("VmHWM:")[2].split()[0]) < 32 << 10
