"""What version 0.1.0 stored still opens. Its own commands made the fixture, whose key signs nothing else."""

import json
import os
import shutil
import time

import pytest
from support import REPOSITORY

from jailbind import Binder, assert_receipts
from jailbind.approvals.store import Pins
from jailbind.fs.locations import state_dir
from jailbind.policy import trust

STORED = REPOSITORY / "tests/fixtures/release-0.1.0"


@pytest.fixture
def upgraded(project):
    """The stored state, with the trust record moved to where this test's workspace is."""
    shutil.copytree(STORED / "state", state_dir(), copy_function=shutil.copyfile)
    [record] = (STORED / "state/trust").iterdir()
    assert trust.recorded(json.loads(record.read_text())["path"])
    policy = project.write("jailbind.toml", (STORED / "policy.toml").read_bytes())
    shutil.copy(record, trust._record_path(str(policy)))
    project.write("README.md", "hello\n")
    project.write("test_it.py", "def test_it():\n    assert True\n")
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "First")
    project.write(".env", "hello")
    return project


def test_an_init_policy_is_still_trusted_and_its_tools_work(upgraded):
    with Binder(upgraded.root, approver=lambda pin: True) as binder:
        assert binder.policy.path == str(upgraded.root / "jailbind.toml")
        assert binder.dispatch("read_repo_file", {"path": "README.md"}).stdout == "hello\n"
        assert binder.dispatch("search_repo", {"pattern": "^hello"}).stdout == "README.md:1:hello\n"
        assert binder.dispatch("edit_repo_file", {"path": "README.md", "old": "hello", "new": "bye"}).ok
        assert "-hello\n+bye\n" in binder.dispatch("git_diff").stdout
        assert " M README.md" in binder.dispatch("git_status").stdout
        assert "First" in binder.dispatch("git_log").stdout
        assert "1 passed" in binder.dispatch("run_unit_tests").stdout


def test_a_sealed_log_verifies_takes_more_lines_and_is_sealed_again_with_its_key(upgraded):
    public = STORED / "state/keys/seal.pub"
    assert_receipts(STORED / "receipts.jsonl", {1, 4, 6}, key=public)
    shutil.copy(STORED / "receipts.jsonl", upgraded.log)
    assert upgraded.binder().dispatch("list_repo_dir").receipt["seq"] == 10
    assert upgraded.cli("receipts", "seal", upgraded.log).returncode == 0
    assert_receipts(upgraded.log, {1, 2, 4, 6}, key=public)
    assert "write_repo_file" in upgraded.cli("receipts", "show", upgraded.log).stdout


def test_a_waiting_pin_keeps_its_digest_and_its_change(upgraded):
    [stored] = os.scandir(f"{state_dir()}/pins")
    os.utime(stored.path, (time.time() + 60,) * 2)
    [pin] = Pins().waiting()
    assert stored.name == f"{pin.subject}-{pin.digest}.waiting"
    assert [(change.path, change.content) for change in pin.changes] == [("README.md", b"new")]
