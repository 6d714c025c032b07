"""No process or scratch folder outlives its call, however the call ends."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from jail.probing import PYTHON, is_gone, keeper_of, policy_for, python
from support import wait_until

from jailbind.jail.handle import Cancel

# Leaves a child, an orphan in a session of its own, and children that wait() overlooks or that are the warden's.
TREE = """
    import ctypes, os, signal, sys, time
    number = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
    clone = lambda flags: ctypes.PyDLL(None).syscall(number, flags, 0, 0, 0, 0)
    open(os.environ["TMPDIR"] + "/left", "w").close()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    source, sink = os.pipe()
    def stay():
        os.write(sink, b"%9d" % os.getpid())
        time.sleep(120)
        os._exit(0)
    os.fork() or stay()
    clone(0) or (os.setsid(), stay())
    clone(0x8000) or (os.setsid(), stay())
    if not (middle := os.fork()):
        os.setsid()
        os.fork() or stay()
        os._exit(0)
    os.waitpid(middle, 0)
    os.write(1, b"%d" % os.getpid() + b"".join(os.read(source, 9) for _ in range(4)))
    while not os.path.exists("finish"):
        time.sleep(0.01)
"""


def left_in(pools):
    return list(pools.rglob("left"))


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [("exit", "exited"), ("cancel", "cancelled"), ("close", "lost"), ("warden", "lost"), ("keeper", "lost")],
)
def test_the_tree_is_gone_when_the_call_returns(project, pools, ending, outcome):
    binder, cancel, said = project.binder(policy_for(python(TREE))), Cancel(), []
    endings = {
        "exit": lambda: project.write("finish"),
        "cancel": cancel.cancel,
        "close": binder._jail.close,
        "warden": lambda: tree[0].parent().kill(),
        "keeper": lambda: keeper_of(pools).kill(),
    }
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(binder.dispatch, "probe", cancel=cancel, on_output=lambda _, data: said.append(data))
        tree = [psutil.Process(int(pid)) for pid in wait_until(lambda: said, 120)[0].split()]
        assert (len(tree), len(left_in(pools))) == (5, 1)
        endings[ending]()
    assert call.result().outcome == outcome
    assert ([process for process in tree if process.is_running()], left_in(pools)) == ([], [])
    project.write("finish")
    assert binder.dispatch("probe").ok
    binder.close()
    assert list(pools.iterdir()) == []
    assert [line["event"] for line in project.receipts()] == ["started", "finished"] * 2


def test_a_timeout_ends_the_tree_and_keeps_its_output(project, pools):
    # Longer each time, since a slow host may not have built the tree by the first.
    for timeout in (0.5, 4, 30):
        if (result := project.jailed(python(TREE), PYTHON, timeout=timeout)).stdout:
            break
    assert result.outcome == "timeout"
    assert [psutil.pid_exists(int(pid)) for pid in result.stdout.split()] == [False] * 5
    assert list(pools.iterdir()) == []


@pytest.mark.parametrize("workspace", ["direct", "copy"])
def test_the_agents_death_ends_everything(project, pools, workspace):
    script = """
import os, sys, jailbind
jailbind.Binder(policy=sys.argv[1]).dispatch("probe", on_output=lambda _, data: os.write(1, data + b"\\n"))
"""
    policy = project.policy(policy_for(python(TREE), f'{PYTHON}workspace = "{workspace}"'))
    command = [sys.executable, "-I", "-c", script, policy]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE) as agent:
        tools = set(map(int, agent.stdout.readline().split()))
        everything = psutil.Process(agent.pid).children(recursive=True)
        agent.kill()
    assert len(tools & {process.pid for process in everything}) == 5
    wait_until(lambda: all(map(is_gone, everything)), 120)
    assert list(pools.iterdir()) == []


@pytest.mark.parametrize("victim", ["keeper", "warden", "spare"])
def test_a_death_between_calls_costs_no_call(project, pools, victim):
    binder = project.binder(policy_for(["true"], 'extends = "process"'))
    assert binder.dispatch("probe").ok
    keeper = keeper_of(pools)
    (warden,) = keeper.children()
    wait_until(lambda: list(pools.glob("*/*")) and warden.status() == psutil.STATUS_SLEEPING)
    victims = {"keeper": [keeper], "warden": [warden], "spare": warden.children()}[victim]
    for process in victims:
        process.kill()
    (link,) = binder._jail.pool._idle
    wait_until(lambda: all(map(is_gone, victims)) and (victim == "spare" or not link.is_alive()))
    assert [binder.dispatch("probe").outcome for _ in range(2)] == ["exited"] * 2
    binder.close()
    assert list(pools.iterdir()) == []


def test_a_pool_whose_folder_was_removed_recovers(project, pools, capfd):
    binder = project.binder(policy_for(["true"], 'extends = "process"'))
    assert binder.dispatch("probe").ok
    (folder,) = pools.iterdir()
    folder.rename(pools / "moved")
    wait_until(lambda: binder.dispatch("probe").ok and len(list(pools.iterdir())) == 2, 120)
    binder.close()
    assert capfd.readouterr().err == ""


def test_scratch_is_removed_however_it_was_nested_or_locked(project, pools):
    (project.outside / "file").touch()
    script = """
        import os, sys
        os.chdir(os.environ["TMPDIR"])
        os.symlink(sys.argv[1], "link")
        os.mkfifo(b"\\xff")
        os.mkdir("locked", 0)
        for _ in range(1100):
            os.mkdir("deeper")
            os.chdir("deeper")
        os.mkdir("locked", 0o300)
        open("locked/left", "w").close()
    """
    assert project.jailed(python(script, project.outside), PYTHON).ok
    assert (list(pools.iterdir()), os.listdir(project.outside)) == ([], ["file"])


def test_each_call_has_a_new_empty_scratch(project):
    script = ["sh", "-c", 'ls -A "$TMPDIR"; echo "$HOME" | sed "s,^$TMPDIR$,same,"; : > "$TMPDIR/left"']
    binder = project.binder(policy_for(script, 'extends = "process"'))
    assert [binder.dispatch("probe").stdout for _ in range(4)] == ["same\n"] * 4
