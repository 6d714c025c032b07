"""The product as users get it: from a wheel or a git URL, in an environment of its own, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile

import pytest
from support import REPOSITORY

SOURCES = ("jailbind", "profiles")


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """Building writes beside the source, so it is done in a copy."""
    copy = tmp_path / "source"
    for name in SOURCES:
        shutil.copytree(REPOSITORY / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, copy)
    return copy


def pip(*words):
    run(sys.executable, "-m", "pip", *words, "--quiet", "--disable-pip-version-check")


def install(requirement, folder):
    """The installed command. Its environment has only what jailbind declares."""
    venv.create(folder, symlinks=True)
    pip("--python", folder / "bin/python", "install", "--no-compile", requirement)
    return folder / "bin/jailbind"


def do_the_main_job(jailbind, project):
    project.write("adder.py", "def add(a, b):\n    return a + b\n")
    project.write("test_adder.py", "from adder import add\n\ndef test_add():\n    assert add(2, 2) == 4\n")

    def command(*words):
        return run(jailbind, *words, cwd=project.root)

    log = ("--receipts", project.log)
    assert command("call", "read_repo_file", "path=adder.py", "limit=1", *log) == "def add(a, b):\n"
    assert "1 passed" in command("call", "run_unit_tests", *log)
    assert json.loads(command("receipts", "verify", project.log, "--allow", "1,3", "--json"))["ran"] == 2
    assert json.loads(command("doctor", "--json"))["ok"] is True


def check_that_the_workspace_shadows_no_module(jailbind, project):
    marker = project.outside / "imported"
    for name in ("ctypes.py", "jailbind/__init__.py", "json.py", "psutil.py", "argparse.py", "sitecustomize.py"):
        project.write(name, f"open({str(marker)!r}, 'w').close()")
    # A new state folder, so that the policy and the filter are compiled here too.
    fresh = os.environ | {"XDG_STATE_HOME": str(project.base / "fresh")}
    assert "ctypes.py\n" in run(jailbind, "call", "list_repo_dir", cwd=project.root, env=fresh)
    assert not marker.exists()
    run(jailbind.with_name("python"), "-c", "import ctypes", cwd=project.root)
    assert marker.exists(), "the control: Python itself does import from there"


def test_the_wheel(source, project, tmp_path):
    files = [path.relative_to(source) for name in SOURCES for path in (source / name).rglob("*") if path.is_file()]
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path / "dist", source)
    [wheel] = (tmp_path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {f"jailbind/{path}" if path.parts[0] == "profiles" else str(path) for path in files}
    jailbind = install(wheel, tmp_path / "environment")
    shutil.rmtree(source)
    do_the_main_job(jailbind, project)
    check_that_the_workspace_shadows_no_module(jailbind, project)


def test_the_git_url(source, project, tmp_path):
    for words in (("init",), ("add", "."), ("commit", "-m", "Release")):
        project.git("-C", source, *words)
    jailbind = install(f"git+{source.as_uri()}", tmp_path / "environment")
    shutil.rmtree(source)
    do_the_main_job(jailbind, project)
