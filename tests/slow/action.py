"""actionlint and shellcheck over the workflows and the action, and the action's own installation.

Needs actionlint and shellcheck on PATH, or micromamba to get them. Run: pytest tests/slow/action.py
"""

import shutil
import subprocess

import pytest
import yaml
from agent.runner import ACTION, DEFINITION, pull_request, run_action
from slow.model_programs import programs
from support import REPOSITORY
from test_docs import examples


@pytest.fixture(scope="module")
def linters():
    return programs("linters", {"actionlint": "actionlint", "shellcheck": "shellcheck"})


@pytest.fixture
def lint(project, linters):
    """Lints a workflow in a repository that holds the action."""
    shutil.copytree(REPOSITORY / ".github", project.root / ".github")
    project.git("init", "-q")

    def run(workflow):
        project.write(".github/workflows/example.yml", workflow)
        done = project.unjailed([linters["actionlint"], "-no-color", "-shellcheck", linters["shellcheck"]])
        return done.returncode, done.stdout + done.stderr

    return run


def test_the_workflows_and_the_example(lint):
    example = examples("ci.md", "yaml")[0].replace("OWNER/jailbind/", "./").replace("@COMMIT", "")
    assert lint(example) == (0, "")
    assert 'input "alow" is not defined' in lint(example.replace("allow:", "alow:"))[1]


def test_the_steps_of_the_action(lint):
    """actionlint does not look inside a composite action, so its steps are linted as a workflow's."""
    trigger = {"workflow_call": {"inputs": {name: {"type": "string"} for name in DEFINITION["inputs"]}}}
    outputs = {name: output["value"] for name, output in DEFINITION["outputs"].items()}
    defaults = {name: declared["default"] for name, declared in DEFINITION["inputs"].items() if declared.get("default")}
    job = {"runs-on": "ubuntu-24.04", "env": defaults, "outputs": outputs, "steps": DEFINITION["runs"]["steps"]}
    workflow = yaml.safe_dump({"on": trigger, "jobs": {"loop": job}})
    assert lint(workflow) == (0, "")
    assert '"alow" is not defined' in lint(workflow.replace("inputs.allow", "inputs.alow"))[1]


def test_the_scripts(linters, tmp_path):
    job = yaml.safe_load(examples("ci.md", "yaml")[1])["agent"]
    (gitlab := tmp_path / "gitlab.sh").write_text("\n".join(job["before_script"] + job["script"]))
    command = [linters["shellcheck"], "--shell=bash", gitlab, *ACTION.glob("*.sh")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_action_installs_its_own_jailbind(project):
    source = project.base / "source"
    shutil.copytree(REPOSITORY, source, ignore=shutil.ignore_patterns(".git", ".nox", ".venv", ".*_cache", "build"))
    loop = 'jailbind call read_repo_file path=README.md --policy "$JAILBIND_POLICY" --receipts "$JAILBIND_RECEIPTS"'
    job = run_action(project, pull_request(project), {"run": loop}, action=source / ACTION.relative_to(REPOSITORY))
    assert job.failed == [] and "\nhello\n" in job.printed, job.printed
    assert list(project.outside.glob("jailbind.*/venv/lib/*/site-packages/jailbind/profiles/default.toml"))
