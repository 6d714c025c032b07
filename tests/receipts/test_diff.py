import json

import pytest
from receipts.samples import Run


@pytest.fixture
def other(tmp_path):
    return Run(tmp_path / "other.jsonl")


def test_times_pids_counts_order_and_locations_are_ignored(run, other, receipts):
    def work(run, workspace, pid, scratch):
        run.finish(
            run.start(workspace=workspace, executable=f"{workspace}/.venv/bin/python"),
            wall_ms=pid / 7,
            programs=[f"{scratch}/a.out"],
            denied_syscalls={"ptrace": pid},
            denied_paths=[{"path": f"/proc/{pid}/maps", "access": "read", "process": str(pid)}],
        )

    work(run, "/a", 100, "/tmp/jailbind-0a1b2c3d/1-1/go-build11")
    run.refuse()
    other.refuse()
    other.refuse()
    work(other, "/b/c", 200, "/var/tmp/jb-9uv76/2-f/go-build22")
    assert receipts("diff", run.log.path, other.log.path) == (0, "no difference\n", "")


def test_each_kind_of_difference_is_named(run, other, receipts):
    run.call()
    other.call(
        exit_code=1,
        programs=["/usr/bin/cat", "/usr/bin/curl", "/srv/repo/../x"],
        denied_syscalls={"ptrace": 1},
        destinations=[{"address": "a.test:443", "allowed": False, "count": 1, "sent": None, "received": None}],
        changed={"created": [], "modified": ["a b.py"], "deleted": []},
    )
    other.refuse("run_shell", error="unknown_intent")
    status, out, _ = receipts("diff", run.log.path, other.log.path, "--json")
    assert status == 1
    assert {side: [tuple(fact.values()) for fact in facts] for side, facts in json.loads(out).items()} == {
        "only_a": [("read_repo_file", "outcome", "exited 0")],
        "only_b": [
            ("read_repo_file", "denied connection", "a.test:443"),
            ("read_repo_file", "denied syscall", "ptrace"),
            ("read_repo_file", "modified", "a b.py"),
            ("read_repo_file", "outcome", "exited 1"),
            ("read_repo_file", "program", "/srv/repo/../x"),
            ("read_repo_file", "program", "/usr/bin/curl"),
            ("run_shell", "outcome", "unknown_intent"),
        ],
    }


def test_unobserved_differs_from_none(run, other, receipts):
    run.call()
    other.call(denied_syscalls=None)
    status, out, _ = receipts("diff", run.log.path, other.log.path)
    assert (status, out.splitlines()[1]) == (1, "+ B   read_repo_file  not observed  denied_syscalls")


def test_two_runs_of_one_log(run, path, receipts):
    later = Run(path)
    run.call()
    later.call(programs=["/bin/\x1b[2J"])
    status, out, _ = receipts("diff", path, path, "--run-a", run.log.run, "--run-b", later.log.run)
    assert status == 1
    assert r"/bin/\x1b[2J" in out
    assert receipts("diff", path, path, "--run-a", "absent")[0] == 2


def test_a_damaged_or_missing_log_is_an_error(run, path, other, receipts):
    run.call()
    assert receipts("diff", path, other.log.path)[0] == 2
    path.write_bytes(path.read_bytes()[:-9])
    assert receipts("diff", path, path)[0] == 2
