import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest
from support import REPOSITORY

from jailbind.cli import main

DEFAULT = (REPOSITORY / "profiles/default.toml").read_text()


@pytest.fixture
def init(project, capsys):
    def init(*words):
        assert main(["init", "--json", "--workspace", str(project.root), *words]) == 0
        return json.loads(capsys.readouterr().out)

    return init


def written(project):
    return tomllib.loads((project.root / "jailbind.toml").read_text())


@pytest.mark.parametrize(
    ("files", "kind", "command", "folder"),
    [
        ({}, "python", "python -m pytest -q", ".venv"),
        ({"pyproject.toml": "[project]", "package.json": "", "venv/pyvenv.cfg": ""}, "python", "python -m", "venv"),
        ({"package.json": "", "Makefile": "", "requirements.txt": ""}, "node", "npm test", "node_modules"),
        ({"Cargo.toml": "", "pyproject.toml": "[tool.ruff]"}, "rust", "cargo test --workspace", ".cargo-home"),
        ({"go.mod": "", "Makefile": "test:"}, "go", "go test ./...", ".gomodcache"),
        ({"pom.xml": ""}, "jvm", "mvn -B -o test", ".m2/repository"),
        ({"build.gradle": ""}, "jvm", "gradle", None),
        ({"Makefile": "all:\ncheck: all"}, "cc", "make check", None),
        ({"CMakeLists.txt": ""}, "cc", "sh -ec cmake", None),
    ],
)
def test_the_policy_suits_the_project_and_is_trusted(project, init, files, kind, command, folder):
    for name, text in files.items():
        project.write(name, text)
    assert init()["kind"] == kind
    binder, policy, default = project.binder(), written(project), tomllib.loads(DEFAULT)
    tests = binder.check("run_unit_tests", {})
    assert " ".join(tests.spec.argv).startswith(command) and tests.tool.id == 3
    assert (tests.tool.profile.toolchains[0], tests.tool.profile.workspace) == (kind, "copy")
    del default["tools"]["run_unit_tests"]
    assert default["tools"].items() <= policy["tools"].items()
    if folder:
        tool = binder.check("install_dependencies", {}).tool
        assert (tool.id, tool.mutating, tool.gate) == (11, True, "human")
        assert (tool.profile.write, tool.profile.hosts) == ((folder,), ())
    else:
        assert "install_dependencies" not in policy["tools"]


def test_an_existing_policy_is_replaced_only_by_force_and_never_through_a_link(project, init):
    target = project.outside / "notes"
    target.write_text("mine")
    (project.root / "jailbind.toml").symlink_to(target)
    done = project.cli("init")
    assert done.returncode == 2 and "--force" in done.stderr
    assert init("--force", "--kind", "go")["kind"] == "go"
    assert target.read_text() == "mine" and written(project)["profiles"]["tests"]["extends"] == "go"


@pytest.mark.skipif(not shutil.which("npm"), reason="not installed: npm")
def test_a_node_project_is_tested_with_its_selector(project, init):
    project.write("package.json", '{"scripts": {"test": "echo testing"}}')
    init()
    result = project.binder().dispatch("run_unit_tests", {"selector": "a.js"})
    assert result.ok and "\ntesting a.js\n" in result.stdout


def wheel(folder, name):
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", "")
        archive.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{name}-1.dist-info/RECORD", "")


BACKEND = """
import os, zipfile
def build_editable(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/own-1-py3-none-any.whl", "w") as archive:
        archive.writestr("own.pth", os.path.abspath("src"))
        archive.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1\\nRequires-Dist: needed")
        archive.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
        archive.writestr("own-1.dist-info/RECORD", "")
    return "own-1-py3-none-any.whl"
"""


def test_dependencies_are_installed_after_a_pin_and_only_into_the_environment(project, init):
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project.write("pyproject.toml", f'[project]\nname = "own"\nversion = "1"\n{build}')
    project.write("backend.py", BACKEND)
    project.write("requirements.txt", "--no-index\n--find-links wheels\n")
    project.write("src/own.py")
    for name in ("needed", "pytest"):
        wheel(project.write("wheels/index.txt").parent, name)
    init()
    assert project.binder().dispatch("install_dependencies").error == "approval_required"
    result = project.binder(approver=lambda pin: True).dispatch("install_dependencies")
    assert result.ok, result.stderr
    assert {path.split("/")[0] for paths in result.receipt["changed"].values() for path in paths} == {".venv"}
    assert project.unjailed([".venv/bin/python", "-c", "import needed, own"]).returncode == 0


def test_installing_is_refused_where_jailbind_itself_runs_from_the_environment(project):
    venv.create(project.root / ".venv", symlinks=True)
    site = f".venv/lib/python3.{sys.version_info.minor}/site-packages"
    project.write(f"{site}/outer.pth", "\n".join([str(REPOSITORY), *filter(os.path.isabs, sys.path)]))
    python = str(project.root / ".venv/bin/python")
    assert "will be refused" in project.unjailed([python, "-m", "jailbind", "init"]).stderr
    code = "import jailbind; print(jailbind.Binder(approver=lambda _: True).dispatch('install_dependencies').detail)"
    detail = subprocess.check_output([python, "-c", code], cwd=project.root, text=True)
    assert "the write grant .venv is protected" in detail and "pipx" in detail
