"""What is made ready before a call, and launches that last."""

import os
import shutil
import time

import psutil
import pytest
from jail.probing import LISTENER, is_gone, keeper_of, policy_for
from support import wait_until

from jailbind.jail.handle import Handle
from jailbind.jail.spec import JailSpec
from jailbind.protocol import Ask, Chunk, Go, Job, Link, Observation, OutOfTurn, Output, Report


@pytest.fixture
def launcher(project, pools):
    """Gives a pool, and a plan for `sh` under the process profile."""
    binder = project.binder(policy_for(["sh"], 'extends = "process"'))
    with binder._jail.prepare(JailSpec(binder.tools[0].confinement, ["sh"])) as prepared:
        return binder._jail.pool, prepared.plan


def shell(script, **fields):
    return Job([b"sh", b"-c", script.encode()], **fields)


def call(pool, plan, job, tool="tool"):
    with Handle(pool, tool) as handle:
        handle.send_ahead(plan, job)
        handle.go()
        return handle.wait()


def beneath_wardens(pools):
    return {process.pid: process for warden in keeper_of(pools).children() for process in warden.children()}


def test_a_message_arrives_as_it_was_sent_and_only_in_its_phase():
    near, far = Link.pair()
    other = Link(far)
    report = Report(Observation("exited", 0, stdout=Output(b"a", b"", 1, "digest")), last=False)
    for message in (report, Go(), Chunk(1, b"x")):
        near.send(message)
    arrived = other.receive()
    assert (arrived, type(arrived.seen.stdout)) == (report, Output)
    with pytest.raises(OutOfTurn, match="Go"):
        other.handle_next({Ask: print})
    near.close()
    assert [other.handle_next({Chunk: len}) for _ in range(2)] == [True, False]
    other.close()


def test_places_are_filled_in_and_their_names_in_text_are_not(launcher):
    words = [b"sh", b"-c", b'echo "$0 $1 $TMPDIR"', (b"<", "scratch", b"/", "other", b">"), b"{scratch}"]
    first, second, scratch = call(*launcher, Job(words, places={"other": b"x"})).stdout.text().split()
    assert (first, second) == (f"<{scratch}/x>", "{scratch}")


def test_each_tool_keeps_a_waiting_process_while_others_run(launcher, pools):
    pool, plan = launcher
    if not pool.host().waiting_processes:
        pytest.skip("this host forks each tool")
    jobs = {f"plain {number}": shell("echo $$") for number in range(10)}
    jobs["with input"] = shell("cat; echo $$", stdin=b" ")
    for tool, job in jobs.items():
        time.sleep(0.002)
        call(pool, plan, job, tool)
    waiting = wait_until(lambda: len(found := beneath_wardens(pools)) == len(jobs) and found)
    for tool, job in jobs.items():
        time.sleep(0.002)
        # An equal plan is as good as the same one.
        assert int(call(pool, plan._replace(), job, tool).stdout.text()) in waiting


def test_an_idle_binder_never_wakes(launcher, pools):
    pool, plan = launcher
    call(pool, plan, shell("sleep 0.05"))
    call(pool, plan._replace(start_ahead=True), shell("read line"), "ahead")

    def switches():
        keeper = keeper_of(pools)
        return [process.num_ctx_switches() for process in (keeper, *keeper.children(recursive=True))]

    def is_still():
        before = switches()
        time.sleep(0.6)
        return switches() == before

    wait_until(is_still)


def test_a_program_that_starts_ahead_gets_its_input_only_at_go(launcher, pools):
    pool, plan = launcher
    plan, script = plan._replace(start_ahead=True, timeout=30), "echo $$; wc -c"
    call(pool, plan, shell(script, stdin=b"first"))
    used = set()
    for size in (0, 10, 300_000):
        (early,) = wait_until(lambda: [one for one in beneath_wardens(pools).values() if one.name() == "sh"])
        with Handle(pool, "tool") as handle:
            handle.send_ahead(plan, shell(script, stdin=bytes(size)))
            time.sleep(0.05)
            assert not handle.has_ended()
            handle.go()
            assert handle.wait().stdout.text().split() == [str(early.pid), str(size)]
        used.add(early.pid)
    assert len(used) == 3


def test_a_program_that_started_ahead_is_not_used_for_another_job(launcher, pools):
    pool, plan = launcher
    plan = plan._replace(start_ahead=True)
    call(pool, plan, shell("cat; echo one"))
    (early,) = wait_until(lambda: [one for one in beneath_wardens(pools).values() if one.name() == "sh"])
    assert call(pool, plan, shell("cat; echo two", stdin=b"-")).stdout.text() == "-two\n"
    wait_until(lambda: is_gone(early))


def test_a_program_that_ends_while_it_waits_costs_no_call(launcher, pools):
    pool, plan = launcher
    plan, job = plan._replace(start_ahead=True), shell("read line; echo $line", stdin=b"in\n")
    call(pool, plan, job)
    (early,) = wait_until(lambda: [one for one in beneath_wardens(pools).values() if one.name() == "sh"])
    early.kill()
    wait_until(lambda: not pool._idle[-1].is_alive())
    assert call(pool, plan, job).stdout.text() == "in\n"


def test_a_service_talks_through_its_descriptors_until_it_is_ended(launcher):
    pool, plan = launcher
    (its_input, requests), (replies, its_output) = os.pipe(), os.pipe()
    with Handle(pool, "service") as handle, open(requests, "wb", 0) as ask, open(replies, "rb") as hear:
        job = shell("while read line; do chroot / 2>/dev/null; echo $$; done")
        handle.send_ahead(plan._replace(timeout=None, env=[b"PATH=/usr/sbin:/usr/bin"]), job, its_input, its_output)
        os.close(its_input), os.close(its_output)
        handle.go()
        for count in (1, 2):
            ask.write(b"\n")
            service = psutil.Process(int(hear.readline()))
            seen = handle.observe()
            assert (seen.outcome, seen.denied_syscalls) == ("running", {"chroot": count} if LISTENER else None)
        assert not handle.has_ended()
        last = handle.abort()
        assert (last.outcome, last.stdout, is_gone(service), hear.read()) == ("cancelled", None, True, b"")
        assert handle.has_ended() and handle.abort() == handle.observe() == last


@pytest.mark.parametrize("folder", [".", "sub"])
def test_a_function_sees_the_workspace_as_it_is_when_it_is_called(project, folder):
    tool = f'[tools.now]\nid = 20\ndescription = "A probe."\nprofile = "python"\nfunction = "now:now"\ncwd = "{folder}"'
    binder = project.binder(tool)
    for number in range(3):
        shutil.rmtree(project.root / "sub", ignore_errors=True)
        project.write(f"{folder}/now.py", f"def now():\n    return {10**number}\n")
        assert binder.dispatch("now").stdout == f"{10**number}\n"
        time.sleep(0.1)
