"""jailbind on other builds of Python.

`pythons.py main-job` installs a wheel on conda-forge's Python, and does the main job in a new git repository.
`pythons.py suite [BUILD ...] [-- PYTEST ARGUMENTS]` runs the tests on each build, or on those that are named.

A numbered build is the one on PATH, if there is one. The others come from conda-forge, by micromamba.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
HOME = REPOSITORY / ".nox" / "python-builds"
BUILDS = {
    **{version: f"python={version}" for version in ("3.11", "3.12", "3.13", "3.14")},
    "conda": "python=3.13",
    "free-threaded": "python-freethreading=3.14",
}
AGENT = """
from jailbind import Binder

with Binder(receipts="../receipts.jsonl", approver=lambda pin: True) as binder:
    def call(intent, **args):
        result = binder.dispatch(intent, args)
        assert result.outcome in ("exited", None) or result.ok, result
        return result

    assert "a - b" in call("read_repo_file", path="adding.py").stdout
    assert "adding.py" in call("search_repo", pattern="def add").stdout
    assert "1 failed" in call("run_unit_tests").stdout
    assert call("write_repo_file", path="adding.py", content="def add(a, b):\\n    return a + b\\n").ok
    assert "1 passed" in call("run_unit_tests").stdout
    assert "+    return a + b" in call("git_diff").stdout
    assert binder.dispatch("read_repo_file", {"path": ".env"}).error == "path_not_allowed"
"""


def run(*words, **options):
    return subprocess.run([*map(str, words)], check=True, **options)


def interpreter(build):
    """None if it takes micromamba, and that is absent."""
    found = shutil.which(f"python{build}")
    # A version manager's shim is found even where it has nothing to run.
    if found and not subprocess.run([found, "-c", ""], capture_output=True).returncode:
        return Path(found)
    prefix = HOME / BUILDS[build].replace("=", "-")
    if not (prefix / "bin/python").exists():
        if not shutil.which("micromamba"):
            return None
        run("micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", BUILDS[build])
    return prefix / "bin/python"


def environment(python, folder, *packages):
    run(python, "-m", "venv", folder)
    run(folder / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *packages)
    return {**os.environ, "VIRTUAL_ENV": str(folder), "PATH": f"{folder}/bin:{os.environ['PATH']}"}


def main_job():
    if not (python := interpreter("conda")):
        print("NOT CHECKED: jailbind on conda's Python. micromamba is not installed.")
        return
    with tempfile.TemporaryDirectory() as name:
        base = Path(name)
        run(python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", base, REPOSITORY)
        env = environment(python, base / "venv", *base.glob("*.whl"), "pytest")
        env |= {"XDG_STATE_HOME": f"{base}/state", "XDG_CACHE_HOME": f"{base}/cache"}
        (root := base / "project").mkdir()
        (root / "adding.py").write_text("def add(a, b):\n    return a - b\n")
        (root / "test_adding.py").write_text("import adding\ndef test_add():\n    assert adding.add(1, 2) == 3\n")
        there = {"cwd": root, "env": env}
        run("git", "init", "-q", **there)
        run("git", "add", ".", **there)
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Add", **there)
        (root / ".env").write_text("KEY=1\n")
        run(base / "venv/bin/jailbind", "doctor", **there)
        run(base / "venv/bin/python", "-I", "-c", AGENT, **there)
        status = run(base / "venv/bin/jailbind", "call", "git_status", "--json", stdout=subprocess.PIPE, **there)
        assert "adding.py" in json.loads(status.stdout)["stdout"]
    print("The main job works from a wheel on conda's Python.")


def suite(builds, pytest_arguments):
    results = {}
    for build in builds:
        if not (python := interpreter(build)):
            results[build] = "NOT RUN: micromamba is not installed"
            continue
        env = environment(python, HOME / f"venv-{build}", "--editable", f"{REPOSITORY}[test]")
        command = [HOME / f"venv-{build}/bin/python", "-m", "pytest", "-q", *(pytest_arguments or ("-n", "auto"))]
        results[build] = "FAILED" if subprocess.run(command, cwd=REPOSITORY, env=env).returncode else "passed"
    print(*(f"{build}: {result}" for build, result in results.items()), sep="\n")
    sys.exit(set(results.values()) != {"passed"})


if __name__ == "__main__":
    words = [*sys.argv[1:], *([] if "--" in sys.argv else ["--"])]
    named, rest = words[1 : words.index("--")], words[words.index("--") + 1 :]
    if words[0] == "main-job":
        main_job()
    elif words[0] == "suite" and BUILDS.keys() >= set(named):
        suite(named or BUILDS, rest)
    else:
        sys.exit(f"{__doc__}\nThe builds are {', '.join(BUILDS)}.")
