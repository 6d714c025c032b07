import json
import os
import resource
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile

import pytest
from support import REPOSITORY, SITE_PACKAGES

from jailbind.cli import main
from jailbind.policy.load import load_text
from jailbind.policy.starter import Starter
from jailbind.toolchains.definitions import shipped
from jailbind.toolchains.recognise import Project, Suite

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


UNITTEST = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n    def test_b(self): pass\n"
NPM_TEST = '{"scripts": {"test": "echo testing"}}'


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"manage.py": "import django", "requirements.txt": "django"}, "python manage.py test"),
        ({"manage.py": "import django", "pytest.ini": "DJANGO_SETTINGS_MODULE = a"}, "python -m pytest"),
        ({"test_a.py": "\ufeff" + UNITTEST.replace("\n", "\r\n")}, "python -m unittest"),
        ({"test_a.py": UNITTEST, "requirements-dev.txt": "pytest"}, "python -m pytest"),
        ({"test_a.py": UNITTEST + "def test_c(): pass"}, "python -m pytest"),
        ({"test_a.py": UNITTEST, "tests/unit/test_b.py": "def test_c(): pass"}, "python -m pytest"),
        ({"Makefile.am": "", "configure.ac": "", "CMakeLists.txt": ""}, "sh -ec [ -x configure ]"),
        ({"deno.json": "{}", "package.json": "{}"}, "deno test"),
        ({"bun.lock": "", "package.json": "{}"}, "bun test"),
        ({"Gemfile": "", ".rspec": "", "package.json": "{}"}, "bundle exec rspec"),
        ({"composer.json": "{}", "phpunit.xml.dist": ""}, "phpunit"),
        ({"App.sln": ""}, "dotnet test"),
        ({"package.json": "{}", ".pnp.cjs": ""}, "yarn test"),
        ({"server/go.mod": "", "examples/package.json": NPM_TEST}, "go test ./..."),
    ],
)
def test_the_embedded_policy_and_init_pick_the_projects_own_test_command(project, init, files, command):
    for name, text in files.items():
        project.write(name, text)
    embedded = project.binder().check("run_unit_tests", {}).spec.argv
    assert not any(tool.profile.write or tool.profile.hosts for tool in project.binder().policy.tools if tool.id == 3)
    init()
    assert " ".join(embedded).startswith(command) and project.binder().check("run_unit_tests", {}).spec.argv == embedded


def test_every_recipe_of_every_toolchain_makes_a_policy_that_loads(project, monkeypatch):
    for definition in shipped().values():
        jobs = {job: getattr(definition, job) for job in ("test", "lint", "format", "install")}
        monkeypatch.setattr(Project, "suites", lambda _, found=definition: [Suite(found)])
        for index in range(max(map(len, jobs.values()))):
            chosen = {job: recipes[min(index, len(recipes) - 1)] for job, recipes in jobs.items() if recipes}
            monkeypatch.setattr(Project, "recipe", lambda _, __, job, chosen=chosen: chosen.get(job))
            assert 3 in {tool.id for tool in load_text(None, Starter(str(project.root)).written_text()).tools}


def test_a_project_of_no_known_kind_is_called_so(project, init):
    project.write("main.zig")
    assert "no kind of project was recognised" in init()["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "ran"),
    [
        ({}, 4),
        ({"keyword": "A.test_b"}, 2),
        ({"selector": "tests/test_a.py"}, 2),
        ({"selectors": ["tests/test_a.py", "tests.test_b.A.test_a"]}, 3),
    ],
)
def test_unittest_finds_the_tests_in_a_folder_that_is_no_package(project, arguments, ran):
    for name in ("a", "b"):
        project.write(f"tests/test_{name}.py", UNITTEST)
    assert f"Ran {ran} tests" in project.binder().dispatch("run_unit_tests", arguments).stderr


def test_pytest_takes_several_selectors_and_a_keyword(project):
    for name in "abc":
        project.write(f"test_{name}.py", "def test_one(): pass\ndef test_two(): pass")
    arguments = {"selector": "test_a.py", "selectors": ["test_b.py"], "keyword": "not two"}
    assert "2 passed, 2 deselected" in project.binder().dispatch("run_unit_tests", arguments).stdout


@pytest.mark.skipif(not shutil.which("npm"), reason="not installed: npm")
def test_each_language_of_a_repository_is_tested_and_one_failure_fails_the_call(project, init):
    project.write("tests/test_a.py", UNITTEST + "    def test_c(self): self.fail()")
    project.write("web/package.json", NPM_TEST)
    project.write("$(odd)/package.json", NPM_TEST)
    assert init()["kinds"] == ["python", "node"] and "odd" not in (project.root / "jailbind.toml").read_text()
    binder = project.binder()
    whole = binder.dispatch("run_unit_tests")
    assert whole.exit_code == 1 and "Ran 3 tests" in whole.stderr and "\ntesting\n" in whole.stdout
    assert binder.dispatch("run_node_tests").ok and binder.dispatch("run_unit_tests", {"keyword": "test_b"}).ok


@pytest.mark.skipif(not shutil.which("ruff"), reason="not installed: ruff")
def test_linting_reports_and_only_formatting_changes_files(project, init):
    project.write("pyproject.toml", "[tool.ruff]\nfix = true\n")
    source = project.write("a.py", "import  os\n")
    assert {"lint_code": 16, "format_code": 17}.items() <= init()["tools"].items()
    binder = project.binder(approver=lambda pin: True)
    linted = binder.dispatch("lint_code")
    assert linted.exit_code == 1 and "F401" in linted.stdout and source.read_text() == "import  os\n"
    assert binder.dispatch("format_code", {"path": "a.py"}).ok and source.read_text() == "import os\n"


def test_a_policy_that_cannot_be_written_whole_leaves_the_old_one_trusted(project, init):
    init()
    before = (project.root / "jailbind.toml").read_text()
    # Without -B, Python would leave bytecode files that the limit has cut short.
    argv = [sys.executable, "-IB", "-m", "jailbind", "init", "--force", "--kind", "go"]
    done = project.unjailed(argv, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)))
    assert done.returncode and os.listdir(project.root) == ["jailbind.toml"]
    assert (project.root / "jailbind.toml").read_text() == before and project.cli("table").returncode == 0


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
        metadata = "Metadata-Version: 2.1\\nName: own\\nVersion: 1\\nRequires-Dist: needed"
        archive.writestr("own-1.dist-info/METADATA", metadata)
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
    project.write(f"{SITE_PACKAGES}/outer.pth", "\n".join([str(REPOSITORY), *filter(os.path.isabs, sys.path)]))
    python = str(project.root / ".venv/bin/python")
    assert "will be refused" in project.unjailed([python, "-m", "jailbind", "init"]).stderr
    code = "import jailbind; print(jailbind.Binder(approver=lambda _: True).dispatch('install_dependencies').detail)"
    detail = subprocess.check_output([python, "-c", code], cwd=project.root, text=True)
    assert "the write grant .venv is protected" in detail and "pipx" in detail
