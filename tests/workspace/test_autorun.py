"""Files that other programs run by themselves are protected, or need a person."""

import pytest
from jail.probing import PYTHON, check

from jailbind.workspace.secrets import secrecy
from jailbind.workspace.workspace import Workspace

PROTECTED = """
    .husky/pre-commit .hg/hgrc sub/.svn/x .jj/repo/config.toml .mcp.json .claude/settings.json .CLAUDE/x .claude
    pkg/.codex/config.toml .vscode/mcp.json opencode.json .venv/bin/activate venv/bin/python any/pyvenv.cfg
    lib/site-packages/x.pth node_modules/.bin/tsc
""".split()
PERSON = """
    .github/workflows/ci.yml .gitlab-ci.yml .vscode/tasks.json .devcontainer/devcontainer.json .pre-commit-config.yaml
    .gitmodules app/.vscode/settings.json
""".split()
FREE = "notes.txt .github/README.md src/venv/builder.py CLAUDE.md tasks.json workflows/a.yml bin/run".split()


def verdicts(project, names, **options):
    workspace = Workspace(project.root, **options)

    def verdict(path):
        if workspace.refuses_write(path, secrecy((), ())):
            return "protected"
        return "person" if workspace.run_by(path) else "free"

    return {name: verdict(f"{project.root}/{name}") for name in names}


@pytest.mark.parametrize("exists", [False, True])
def test_names_decide_whether_the_files_exist_or_not(project, exists):
    for name in (*PROTECTED, *PERSON, *FREE) if exists else ():
        project.write(name) if name != ".claude" else None
    expected = dict.fromkeys(PROTECTED, "protected") | dict.fromkeys(PERSON, "person") | dict.fromkeys(FREE, "free")
    assert verdicts(project, expected) == expected


@pytest.mark.parametrize(
    ("key", "value", "run"),
    [
        ("core.hooksPath", "ci/hooks", "ci/hooks/post-merge"),
        ("core.hooksPath", ".", "pre-push"),
        ("core.fsmonitor", "tools/watch.sh", "tools/watch.sh"),
        ("filter.x.clean", "python3 -u tools/clean.py data/a", "tools/clean.py"),
        ("diff.x.textconv", "'my tools/show' data/a", "my tools/show"),
        ("alias.t", "!cat data/a | sh -c 'tools/t.sh data/a'", "tools/t.sh"),
        ("merge.x.driver", "$(git rev-parse --show-toplevel)/tools/merge %A", "tools/merge"),
    ],
)
@pytest.mark.parametrize("scope", ["--local", "--global"])
def test_what_gits_configuration_runs_is_protected_and_its_arguments_are_not(
    project, monkeypatch, scope, key, value, run
):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.outside / "config"))
    project.git("init", "-q")
    project.write("data/a")
    workspace = Workspace(project.root)
    assert not workspace.refuses_write(f"{project.root}/{run}", secrecy((), ()))
    project.git("config", scope, key, value)
    assert workspace.refuses_write(f"{project.root}/{run}", secrecy((), ()))
    assert verdicts(project, ["data/a"]) == {"data/a": "free"}


def test_what_a_hook_runs_is_protected_at_any_remove(project):
    project.git("init", "-q")
    project.write("tools/hook", '#!/bin/sh\n# ./tools/old\n. "$(dirname "$0")/lib.sh"\npytest tests/test_a.py\n')
    project.write("tools/lib.sh", "if true; then uv run python check.py; fi\n")
    project.write("check.py")
    (project.root / ".git/hooks/pre-commit").symlink_to("../../tools/hook")
    expected = dict.fromkeys(["tools/hook", "tools/lib.sh", "check.py"], "protected")
    expected |= dict.fromkeys(["tools/old", "tests/test_a.py"], "free")
    assert verdicts(project, expected) == expected


@pytest.mark.parametrize(
    "entering", ["cd web", 'cd "$(git rev-parse --show-toplevel)/web"', 'cd "$(dirname "$0")/../../web"']
)
def test_a_script_that_a_hook_runs_from_another_folder_is_protected(project, entering):
    project.git("init", "-q")
    project.write(".git/hooks/pre-commit", f"{entering} && ./check.sh src.js\n")
    expected = {"web/check.sh": "protected", "web/src.js": "free"}
    for name in expected:
        project.write(name)
    assert verdicts(project, expected) == expected


def test_a_link_passes_its_names_guard_on_to_its_target(project):
    for name in ("shared/claude/settings.json", "meta/workflows/ci.yml", "meta/README.md", "packages/a/index.js"):
        project.write(name)
    (project.root / "node_modules").mkdir()
    for name, target in {".claude": "shared/claude", ".github": "meta", "node_modules/a": "../packages/a"}.items():
        (project.root / name).symlink_to(target)
    expected = {"shared/claude/new": "protected", "meta/workflows/new.yml": "person"}
    expected |= {"meta/README.md": "free", "packages/a/index.js": "free"}
    assert verdicts(project, expected) == expected


def test_an_environment_is_known_under_any_name(project):
    project.write("backend/pyvenv.cfg")
    expected = {"backend/bin/activate": "protected", "backend/manage.py": "free"}
    assert verdicts(project, expected) == expected


def test_a_policy_opens_a_file_by_name_and_it_then_needs_a_person(project):
    expected = {".claude/commands/a.md": "person", ".claude/settings.json": "protected", ".git/config": "protected"}
    assert verdicts(project, expected, unprotect=[".claude/commands/", ".git"]) == expected
    tool = """
        [tools.write]
        id = 1
        profile = "writer"
        mutating = true
        writes = {}
        args = { path = { type = "path", access = "write" }, content = {} }
    """
    call = "write", {"path": ".husky/pre-commit", "content": "true\n"}
    assert project.binder(tool, approver=lambda pin: True).dispatch(*call).error == "path_not_allowed"
    assert project.binder(f"unprotect = ['.husky/pre-commit']\n{tool}", approver=lambda pin: True).dispatch(*call).ok


def test_a_write_grant_goes_around_them_unless_it_names_an_environment(project):
    closed = ["app/.husky/pre-commit", "app/.github/workflows/ci.yml", "app/node_modules/a/index.js"]
    opened = [
        "app/main.py",
        "env/bin/activate",
        "node_modules/a/.github/workflows/ci.yml",
        "node_modules/a/node_modules/b",
    ]
    for name in (*closed, *opened, "env/pyvenv.cfg"):
        project.write(name)
    expected = {f"write({name!r})": "EACCES" for name in closed} | {f"write({name!r})": "ok" for name in opened}
    project.write("app/.vscode/extensions.json")
    expected["write('app/.vscode/tasks.json')"] = "EACCES"
    check(project, expected, profile=PYTHON + 'write = ["app", "env", "node_modules"]')


def test_what_a_tool_creates_under_a_write_grant_is_set_aside_if_it_would_run(project):
    made = ["src/sitecustomize.py", "a/.claude/settings.json", ".github/workflows/ci.yml"]
    kept = ["src/app.py", "vendor/x/.github/workflows/ci.yml", "node_modules/x/.husky/pre-commit"]
    script = 'for f; do mkdir -p "$(dirname "$f")"; echo text > "$f"; done; ln -s src .vscode'
    result = project.jailed(["sh", "-c", script, "sh", *made, *kept], 'extends = "process"\nwrite = ["{workspace}"]')
    renamed = ["src/sitecustomize.py.unapproved", "a/.claude.unapproved/settings.json", ".vscode.unapproved"]
    assert set(result.receipt["changed"]["created"]) == {*kept, *renamed, ".github/workflows.unapproved/ci.yml"}
    assert "It was renamed to sitecustomize.py.unapproved" in result.for_model()


def test_a_write_grant_that_names_a_workflow_folder_keeps_what_is_made_there(project):
    profile = 'extends = "process"\nwrite = [".github/workflows"]'
    result = project.jailed(["touch", ".github/workflows/ci.yml"], profile)
    assert result.receipt["changed"]["created"] == [".github/workflows/ci.yml"]
