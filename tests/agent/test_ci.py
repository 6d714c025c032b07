"""The action's shell steps, and the examples in docs/ci.md."""

import hashlib
import os
import re
from pathlib import Path

import pytest
import yaml
from agent.runner import DEFINITION, pull_request, run_action
from agent.scripted import chat
from test_docs import examples

from jailbind import assert_receipts
from jailbind.policy.sources import default_path
from jailbind.receipts import keys

GITHUB, GITLAB = map(yaml.safe_load, examples("ci.md", "yaml"))
EXAMPLE = GITHUB["jobs"]["fix"]["steps"][-1]["with"]
FIX = chat(("edit_repo_file", {"path": "adder.py", "old": "a - b", "new": "a + b"}), ("run_unit_tests", {}))
READ = ("read_repo_file", {"path": "README.md"})
CALL = 'jailbind call read_repo_file path=README.md --receipts "$JAILBIND_RECEIPTS"'
OBEDIENT = {"install": "false", "run": f'{CALL} --policy "$JAILBIND_POLICY"'}


def test_no_input_is_interpolated_into_a_script():
    assert not [step for step in DEFINITION["runs"]["steps"] if "${{" in step.get("run", "")]


def test_the_github_example_takes_its_policy_from_the_base(project, model):
    base, server = pull_request(project, "jails/read.toml"), model(chat(READ), chat(text="##[error]::error::x"))
    inputs = EXAMPLE | {"install": "false"}
    job = run_action(project, base, inputs, {"BASE_URL": server.url, "MODEL": "m"})
    assert job.failed == [], job.printed
    assert server.requests[1]["messages"][-1]["content"] == "hello\n"
    assert sorted(os.listdir(job.upload)) == ["receipts.jsonl", "receipts.jsonl.seal", "seal.pub"]
    digest = job.outputs["policy-sha256"]
    assert_receipts(job.outputs["receipts"], {1}, key=f"{job.upload}/seal.pub", policy_sha256=digest)
    texts = [project.git("show", f"main:{name}") for name in ("jailbind.toml", "jails/read.toml")]
    assert digest == hashlib.sha256("\0".join(texts).encode()).hexdigest()
    assert job.summary.startswith("## jailbind: passed") and "| `read_repo_file` | 1 | `exited 0` |" in job.summary
    assert re.search(r"^::stop-commands::(\w{32})\n.*##\[error\].*^::\1::$", job.printed, re.DOTALL | re.MULTILINE)
    assert project.git("status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("inputs", "failed", "cause"),
    [
        (
            {"run": f"{OBEDIENT['run']}; {CALL.replace('read_repo_file', '$NAME')} --policy jailbind.toml || :"},
            [],
            "unknown",
        ),
        ({"run": f"{CALL} --policy jailbind.toml"}, [], "policy"),
        ({"allow": "2"}, [], "id 1"),
        ({"run": "true"}, ["seal"], "receipts.jsonl"),
        ({"run": f"{OBEDIENT['run']}; sed -i 1d $JAILBIND_RECEIPTS; exit 3"}, ["loop", "seal"], "seal"),
    ],
    ids=["unknown intent", "the pull request's policy", "another id", "no call", "edited log"],
)
def test_the_gate_fails(project, inputs, failed, cause):
    job = run_action(project, pull_request(project), OBEDIENT | inputs, {"NAME": "##[error]<b>"})
    assert job.failed == [*failed, "verify"], job.printed
    assert job.summary.startswith("## jailbind: FAILED") and cause in job.summary and job.upload
    assert "##[" not in job.printed.rpartition("::\n")[2]
    assert all(line.startswith("    ") or "`" in line for line in job.summary.splitlines() if "<b>" in line)


def test_a_pinned_digest_and_a_lasting_key(project):
    base, (private, public) = pull_request(project), keys.generate()
    digest = hashlib.sha256((project.root / "jailbind.toml").read_bytes()).hexdigest()
    job = run_action(project, base, OBEDIENT | {"policy-sha256": digest, "seal-key": Path(private).read_text()})
    assert job.failed == [] and "\nREADME.md\n" in job.printed
    assert_receipts(job.outputs["receipts"], key=public)
    assert not list(project.outside.rglob("*.key"))


def test_the_embedded_policy_and_a_write(project):
    base = pull_request(project)
    write = 'jailbind call write_repo_file path=a content=b --policy "$JAILBIND_POLICY" --receipts "$JAILBIND_RECEIPTS"'
    loop = f'{write} || jailbind approve "$(jailbind approve | tail -1 | cut -c-12)" --yes --run'
    job = run_action(project, base, OBEDIENT | {"policy": "", "allow": "4", "run": loop})
    assert job.failed == ["verify"] and "mutating" in job.summary, job.printed


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"policy-sha256": "0" * 64}, "not the pinned one"),
        ({"policy-ref": "0" * 40}, "fetch-depth: 0"),
        ({"policy-ref": "--help"}, "fetch-depth: 0"),
        ({"policy": "$(touch x).toml"}, "merge it first"),
        ({"policy": "../../../work/jailbind.toml"}, "merge it first"),
        ({"policy": "a\nfolder=b"}, "one line"),
    ],
)
def test_no_loop_runs_without_its_policy(project, inputs, cause):
    job = run_action(project, pull_request(project), OBEDIENT | inputs)
    assert job.failed == ["prepare"] and cause in job.printed
    assert project.git("status", "--porcelain") == ""


@pytest.fixture
def failing(project):
    """A repository with a policy and a failing test. Returns its commit."""
    project.write("adder.py", "def add(a, b):\n    return a - b\n")
    project.write("test_adder.py", "from adder import add\n\ndef test_add():\n    assert add(2, 2) == 4\n")
    project.write("jailbind.toml", Path(default_path()).read_text())
    project.git("init", "-q", "-b", "main")
    project.git("add", ".")
    project.git("commit", "-qm", "Base")
    return project.git("rev-parse", "HEAD").strip()


def check_the_patch(project, upload, server):
    assert "1 passed" in server.requests[1]["messages"][-1]["content"]
    assert project.git("diff") == ""
    verify = ["receipts", "verify", upload / "receipts.jsonl", "--key", upload / "seal.pub", "--patch"]
    assert project.cli(*verify, upload / "change.patch").returncode == 0
    (other := project.outside / "other.patch").write_text((upload / "change.patch").read_text().replace("+ b", "* b"))
    assert project.cli(*verify, other).returncode == 1
    project.git("apply", upload / "change.patch")
    assert "a + b" in (project.root / "adder.py").read_text()


def test_the_github_example_uploads_a_tested_patch(project, model, failing):
    server = model(FIX, chat(text="Done."))
    job = run_action(project, failing, EXAMPLE | {"install": "false"}, {"BASE_URL": server.url, "MODEL": "m"})
    assert job.failed == [], job.printed
    check_the_patch(project, Path(job.upload), server)


def test_the_examples_install_pytest_and_pin_their_actions():
    steps = [*GITHUB["jobs"]["fix"]["steps"][:-1], *DEFINITION["runs"]["steps"]]
    assert all(re.search(r"@[0-9a-f]{40}$", step["uses"]) for step in steps if "uses" in step)
    assert "pytest" in GITHUB["jobs"]["fix"]["steps"][-2]["run"] and "pytest" in GITLAB["agent"]["before_script"][0]


@pytest.mark.parametrize(("second", "status"), [(chat(text="Done."), 0), (chat(("bash", {})), 1)], ids=["ok", "shell"])
def test_the_gitlab_example(project, model, failing, second, status):
    project.git("clone", "-q", "--bare", ".", str(project.outside / "origin"))
    project.git("remote", "add", "origin", (project.outside / "origin").as_uri())
    server = model(FIX, second)
    env = {"BASE_URL": server.url, "MODEL": "m", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main", "CI_JOB_ID": "1"}
    script = "\n".join(GITLAB["agent"]["script"])
    env = {**os.environ, **env, "TMPDIR": project.outside}
    done = project.unjailed(["bash", "-eo", "pipefail", "-c", script], env=env, input="")
    assert done.returncode == status, done.stdout + done.stderr
    if not status:
        check_the_patch(project, project.root / GITLAB["agent"]["artifacts"]["paths"][0], server)
