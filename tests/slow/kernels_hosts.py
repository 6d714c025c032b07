"""The confinement tests as an ordinary user, under Docker's default filter, under an outer listener, and forked.

Run it with pytest, by name. Each test here runs them all once more.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from slow.kernels_stage import CONFINEMENT, PYTEST, REPOSITORY, stage
from support import SHARED_DATA

DOCKER_PROFILE = SHARED_DATA / "seccomp_moby_default.json"
OUTER = [sys.executable, REPOSITORY / "tests/jail/outer.py"]
NOBODY = 65534


def run_tests(command, cwd, env, **options):
    done = subprocess.run(
        [*command, *PYTEST, *CONFINEMENT], cwd=cwd, env=env, capture_output=True, text=True, timeout=1800, **options
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="the default suite already runs as an ordinary user")
def test_as_an_ordinary_user():
    with tempfile.TemporaryDirectory(prefix="u") as name:
        project, python = stage(Path(name))
        home = Path(name, "h")
        home.mkdir()
        os.chown(home, NOBODY, NOBODY)
        env = {"PATH": "/usr/bin:/usr/sbin", "HOME": str(home), "EXPECT_UID": str(NOBODY)}
        env["PYTEST_DEBUG_TEMPROOT"] = str(home)
        run_tests([python], project, env, user=NOBODY, group=NOBODY, extra_groups=[])


@pytest.mark.skipif(not DOCKER_PROFILE.exists(), reason=f"Docker's profile is not at {DOCKER_PROFILE}")
def test_under_dockers_default_filter():
    env = {**os.environ, "EXPECT_OUTER_FILTER": "1", "EXPECT_LISTENER": "1"}
    run_tests([*OUTER, "docker", DOCKER_PROFILE, "--", sys.executable], REPOSITORY, env)


def test_under_an_outer_listener():
    run_tests([*OUTER, "listener", "--", sys.executable], REPOSITORY, {**os.environ, "EXPECT_LISTENER": "0"})


def test_with_forked_launches():
    """As on musl, or under shadow stacks. A waiting process needs close_range."""
    env = {**os.environ, "EXPECT_OUTER_FILTER": "1", "EXPECT_LISTENER": "1"}
    run_tests([*OUTER, "errno", "close_range=ENOSYS", "--", sys.executable], REPOSITORY, env)
