"""The examples in the manual run. The pages on agents, CI and audit have tests of their own."""

import re
import shlex
import sys

import pytest
from support import REPOSITORY

from jailbind.audit import surface
from jailbind.jail.compiler import compile_filter
from jailbind.policy.load import load_policy, load_profile
from jailbind.policy.sources import shipped_profiles

DOCS = REPOSITORY / "docs"


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return found


@pytest.fixture
def sample(project):
    project.write("README.md", "# A sample\n")
    project.write("pyproject.toml", '[project]\nname = "sample"\nversion = "1"\n')
    project.write("test_sample.py", "def test_sum():\n    assert 1 + 1 == 2\n")
    project.git("init", "-q")
    return project


@pytest.mark.parametrize("page", ["dev-host.md", "approvals.md", "drafts.md"])
def test_shell_examples(sample, page):
    done = sample.unjailed(["bash", "-ec", "".join(examples(page, "sh"))], input="")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("example", [*examples("python.md", "python"), *examples("drafts.md", "python")], ids=len)
def test_python_examples(sample, example):
    (script := sample.outside / "example.py").write_text(example)
    done = sample.unjailed([sys.executable, script], input="y\n")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", sorted(page.name for page in DOCS.glob("*.md") if "```toml" in page.read_text()))
def test_policy_examples_load(project, page):
    for example in examples(page, "toml"):
        if re.search(r"^\[(tools|profiles)\.", example, re.MULTILINE):
            policy = load_policy(str(project.root), project.policy(example.replace("version = 1\n", "")))
            assert policy.tools or policy.profiles


def test_the_reference_policy_works(project):
    project.write("src/a.txt", "-Word\n-word\n-word\n")
    binder = project.binder(examples("policy.md", "toml")[0].replace("version = 1\n", ""))
    args = {"word": "-word", "path": "src/a.txt"}
    assert binder.dispatch("count_matches", args).stdout == "2\n"
    assert binder.dispatch("count_matches", {**args, "ignore_case": True}).stdout == "3\n"
    assert binder.dispatch("count_matches", {**args, "most": 1}).stdout == "1\n"


@pytest.mark.parametrize("name", shipped_profiles())
def test_the_syscall_counts_are_current(project, name):
    profile, _ = load_profile(name, load_policy(str(project.root), None))
    on_x86_64 = compile_filter(surface.setting_of(profile, "x86_64")).names.values()
    count = len(surface.of_profile(profile).syscalls.intersection(on_x86_64))
    row = "language" if profile.toolchains else name
    assert f"| `{row}` | {count} |" in (DOCS / "policy.md").read_text()


def test_the_readmes_first_command_works(project):
    first = examples("../README.md", "sh")[0].splitlines()[0]
    words = shlex.split(first.partition("&& .venv/bin/")[2], comments=True)
    done = project.unjailed([sys.executable, "-m", *words, "--workspace", REPOSITORY])
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


def test_the_readmes_examples_work(sample):
    binder = sample.binder(examples("../README.md", "toml")[0])
    assert binder.dispatch("count_lines", {"path": "README.md"}).stdout == "1 README.md\n"
    done = sample.unjailed([sys.executable, "-c", examples("../README.md", "python")[0]])
    assert done.stdout == "# A sample\n\npath_not_allowed\nunknown_intent\n"
    assert "AssertionError" in done.stderr and "unknown intent" in done.stderr


@pytest.mark.parametrize("page", [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
