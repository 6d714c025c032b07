"""The other tests expect what this host can do, so a run that is meant for one kind of host names it."""

import os
from pathlib import Path

from jail.probing import ABI, LISTENER, OUTER_FILTER


def test_the_host_is_the_one_that_was_asked_for():
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    found = {
        "EXPECT_ABI": ABI,
        "EXPECT_LISTENER": LISTENER,
        "EXPECT_OUTER_FILTER": OUTER_FILTER,
        "EXPECT_UID": os.geteuid(),
        "EXPECT_YAMA": int(yama.read_text()) if yama.exists() else 0,
    }
    assert found == {name: int(os.environ.get(name, value)) for name, value in found.items()}


def test_the_receipt_names_the_layers_that_this_host_has(project):
    assert project.jailed(["true"]).ok
    optional = {"broker": LISTENER, "signal-restart": LISTENER, "signal-scope": ABI >= 6}
    layers = {"seccomp", "landlock", "rlimits", "no-capabilities", *(name for name in optional if optional[name])}
    assert set(project.receipts()[0]["layers"]) == layers
