"""A signal never fails a call that waits for the warden, and otherwise does what it does outside a jail."""

import os
import signal
import time

import psutil
import pytest
from jail.probing import PYTHON, is_gone, keeper_of, needs_listener, policy_for, python
from support import wait_until

from jailbind.jail.pool import Pool

pytestmark = needs_listener

# Under emulation, the same storm would leave the tool no time to run.
PERIOD, CALLS = (0.02, 200) if os.environ.get("EMULATED") else (0.001, 20_000)
STORM = f"""
import os, signal, sys, tempfile, threading, time
caught = []
signal.signal(signal.SIGALRM, lambda *_: caught.append(1))
signal.setitimer(signal.ITIMER_REAL, {PERIOD}, {PERIOD})
path = tempfile.mkstemp()[1]
"""


def same_in_both(project, argv):
    jailed = project.jailed(argv, PYTHON)
    plain = project.unjailed(argv, env={"TMPDIR": str(project.outside), "PATH": os.environ["PATH"]})
    assert (jailed.exit_code, jailed.stdout) == (0, plain.stdout), jailed.stderr
    return jailed.stdout


def test_no_brokered_call_fails_under_a_fast_timer(project):
    script = f"""{STORM}
for _ in range({CALLS}):
    os.chmod(path, 0o600)
while len(caught) < 50:
    os.chmod(path, 0o600)
signal.setitimer(signal.ITIMER_REAL, 0)
print(len(caught) > 0, signal.pthread_sigmask(signal.SIG_BLOCK, ()))
"""
    assert same_in_both(project, python(script)) == "True set()\n"


def test_threads_and_children_are_covered_too(project):
    script = f"""{STORM}
def work():
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])
    for _ in range({CALLS // 10}):
        os.chmod(path, 0o600)
    masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM]))
masks = []
if pid := os.fork():
    signal.setitimer(signal.ITIMER_REAL, 0)
    sys.exit(os.waitpid(pid, 0)[1] != 0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
signal.setitimer(signal.ITIMER_REAL, {PERIOD}, {PERIOD})
threads = [threading.Thread(target=work) for _ in range(2)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(masks == [{{signal.SIGUSR1}}] * 2)
"""
    assert same_in_both(project, python(script)) == "True\n"


@pytest.mark.parametrize(
    "blocks",
    [
        "os.read(os.pipe()[0], 1)",
        "os.open(fifo, os.O_RDONLY)",
        # These flags are always put to the warden.
        "os.open(fifo, os.O_RDONLY | os.O_NOFOLLOW)",
        "time.sleep(60)",
    ],
)
def test_a_call_that_blocks_is_still_interrupted(project, blocks):
    script = f"""
        import os, signal, time
        os.mkfifo(fifo := os.environ["TMPDIR"] + "/fifo")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            {blocks}
        except KeyboardInterrupt:
            print("interrupted", signal.pthread_sigmask(signal.SIG_BLOCK, ()))
    """
    assert same_in_both(project, python(script)) == "interrupted set()\n"


def test_a_program_that_a_thread_execs_under_signals_starts_with_none_blocked(project):
    script = f"""
        import os, signal, sys, threading, time
        def replace():
            os.execv(sys.executable, [sys.executable, "-ISc", "import _signal as s; exit = s.pthread_sigmask(0, ()); assert not exit"])
        failed = 0
        for _ in range({CALLS // 2000 + 1}):
            source, sink = os.pipe()
            if not (pid := os.fork()):
                signal.signal(signal.SIGURG, lambda *_: None)
                threading.Thread(target=replace).start()
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
                time.sleep(60)
            while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
                os.kill(pid, signal.SIGURG)
                time.sleep({PERIOD / 20})
            failed += ended[1] != 0
        print(failed)
    """  # noqa: E501
    assert same_in_both(project, python(script)) == "0\n"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="aarch64 does not show a tracer which call was cut short")
@pytest.mark.parametrize("handled", [False, True])
@pytest.mark.parametrize("wait", ["epoll_wait(poller.fileno(), buffer, 1, -1)", "read(near.fileno(), buffer, 1)"])
def test_a_signal_fails_a_wait_only_if_it_is_handled(project, wait, handled):
    script = f"""
        import ctypes, os, select, signal, socket, struct, time
        near, far = socket.socketpair()
        near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 60, 0))
        (poller := select.epoll()).register(near, select.EPOLLIN)
        buffer, libc = ctypes.create_string_buffer(16), ctypes.CDLL(None)
        if {handled}:
            signal.signal(signal.SIGWINCH, lambda *_: None)
        if not os.fork():
            for _ in range(5):  # One look is not enough: the parent can show as asleep before it waits.
                time.sleep(0.01)
                while open(f"/proc/{{os.getppid()}}/stat").read().split()[2] != "S":
                    time.sleep(0.01)
            os.kill(os.getppid(), signal.SIGWINCH)
            time.sleep(0.2)
            os._exit(far.send(b"x"))
        print(libc.{wait})
        os.wait()
    """
    assert same_in_both(project, python(script)) == ("-1\n" if handled else "1\n")


def test_job_control_stops_and_continues_a_child(project):
    script = """
        import os, signal, time
        source, sink = os.pipe()
        os.set_blocking(source, False)
        if not (pid := os.fork()):
            os.kill(os.getpid(), signal.SIGSTOP)
            os.write(sink, b"woke")
            time.sleep(60)
        print(os.WSTOPSIG(os.waitpid(pid, os.WUNTRACED)[1]))
        time.sleep(0.1)
        try:
            print(os.read(source, 4))
        except BlockingIOError:
            print("still stopped")
        os.kill(pid, signal.SIGCONT)
        print(os.WIFCONTINUED(os.waitpid(pid, os.WCONTINUED)[1]))
        os.set_blocking(source, True)
        print(os.read(source, 4))
        os.kill(pid, signal.SIGTERM)
        print(os.WTERMSIG(os.waitpid(pid, 0)[1]))
    """
    assert same_in_both(project, python(script)) == "19\nstill stopped\nTrue\nb'woke'\n15\n"


def test_a_shell_runs_pipelines_whose_stages_end_at_any_moment(project):
    script = (
        f'for n in $(seq {CALLS // 200 + 3}); do : > "$TMPDIR/f"; echo a | cat | chmod 600 "$TMPDIR/f" || exit; done'
    )
    assert same_in_both(project, ["sh", "-c", script + "; echo done"]) == "done\n"


def test_a_stopped_tool_still_times_out(project):
    result = project.jailed(["sh", "-c", "kill -STOP $$; echo woke"], timeout=0.2)
    assert (result.outcome, result.stdout) == ("timeout", "")


@pytest.mark.parametrize("stray", [signal.SIGPIPE, signal.SIGINT, signal.SIGXFSZ, 33])
def test_a_signal_to_a_waiting_process_runs_no_handler_and_costs_no_call(project, pools, stray):
    pool = Pool()
    if not pool.host().waiting_processes:
        pool.close()
        pytest.skip("this host forks each tool")
    binder = project.binder(policy_for(["echo", "ran"], 'extends = "process"'), pool=pool)
    assert binder.dispatch("probe").ok
    (warden,) = keeper_of(pools).children()
    (waiting,) = wait_until(warden.children)
    wait_until(lambda: waiting.status() == psutil.STATUS_SLEEPING)
    os.kill(waiting.pid, stray)
    with open(f"/proc/{waiting.pid}/status") as file:
        status = dict(line.split(":", 1) for line in file)
    assert int(status["SigCgt"], 16) & ~int(status["SigBlk"], 16) == 0
    assert not is_gone(waiting)
    wait_until(lambda: pool._idle[0].rested < time.monotonic())
    assert binder.dispatch("probe").stdout == "ran\n"
    assert is_gone(waiting)


def test_a_tool_starts_with_no_signal_blocked_or_ignored(project):
    result = project.jailed(["grep", "^Sig[BI]", "/proc/self/status"], 'extends = "process"\nproc = true')
    assert [int(mask, 16) for mask in result.stdout.split()[1::2]] == [0, 0]
