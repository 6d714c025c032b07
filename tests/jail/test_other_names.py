"""A hidden file stays hidden under every name, and whatever makes it hidden stays in place."""

import os

import pytest

from jailbind import Binder

MUTATING = """
    profiles.p = {{ extends = "process", {0} }}
    tools.t = {{ id = 1, profile = "p", argv = ["sh", "-c", "{1}"], mutating = true, gate = "open" }}
"""


def link(project, name, target):
    (project.root / name).parent.mkdir(parents=True, exist_ok=True)
    (project.root / name).symlink_to(target)


@pytest.mark.parametrize(
    ("name", "target", "hide"),
    [
        ("app/.env", "../vault/key", []),
        (".ssh", "vault", []),
        ("secrets", "vault", ["secrets"]),
        ("secrets", "vault", ["secrets/**"]),
        ("conf/prod", "../vault", ["conf/*/k*"]),
    ],
)
def test_a_link_from_anywhere_hides_its_target(project, name, target, hide):
    project.write("vault/key", "dummy")
    policy = f"""
        profiles.one = {{ extends = "reader", hide = {hide} }}
        profiles.all = {{ extends = "process", hide = {hide} }}
        tools.one = {{ id = 1, profile = "one", argv = ["cat", "{{path}}"], args.path.type = "path" }}
        tools.all = {{ id = 2, profile = "all", argv = ["cat", "vault/key"] }}
    """
    binder = project.binder(policy)
    assert binder.dispatch("one", {"path": "vault/key"}).stdout == binder.dispatch("all").stdout == "dummy"
    link(project, name, target)
    assert binder.dispatch("one", {"path": "vault/key"}).error == "path_not_allowed"
    assert "Permission denied" in binder.dispatch("all").stderr


def test_a_link_that_is_made_again_hides_its_new_target(project):
    project.write("dev", "dummy one")
    project.write("prod", "dummy two")
    link(project, ".env", "dev")
    binder = project.binder()
    for _ in range(3):
        assert binder.dispatch("search_repo", {"pattern": "dummy"}).stdout == "prod:1:dummy two\n"
    (project.root / ".env").unlink()
    link(project, ".env", "prod")
    assert binder.dispatch("search_repo", {"pattern": "dummy"}).stdout == "dev:1:dummy one\n"


def test_a_link_on_the_way_cannot_be_removed(project):
    project.write("conf/prod", "dummy")
    link(project, "out/current", "../conf/prod")
    link(project, ".env", "out/current")
    result = project.binder(MUTATING.format('write = ["out"]', "rm out/current")).dispatch("t")
    assert "Permission denied" in result.stderr
    assert project.unjailed(["rm", "out/current"]).returncode == 0


@pytest.mark.parametrize("user", ["u:dummy", "u:dum/my=", "u:du@m?my"])
def test_a_bare_repositorys_configuration_is_hidden_whatever_the_password(project, user):
    project.git("init", "-q", "--bare", ".")
    binder = project.binder()
    assert "bare = true" in binder.dispatch("read_repo_file", {"path": "config"}).stdout
    project.git("remote", "add", "origin", f"https://{user}@example.invalid/r")
    assert binder.dispatch("read_repo_file", {"path": "config"}).error == "path_not_allowed"
    assert "Permission denied" in project.jailed(["cat", "config"]).stderr


def test_a_worktree_inside_a_bare_repository_cannot_read_its_siblings(project):
    project.git("init", "-qb", "main")
    project.git("commit", "-qm", "First", "--allow-empty")
    bare = project.outside / "bare.git"
    project.git("clone", "-q", "--bare", ".", bare)
    project.git("-C", bare, "worktree", "add", "main", "main")
    project.git("-C", bare, "worktree", "add", "feature")
    (bare / "feature/notes").write_text("dummy")
    assert project.unjailed(["cat", bare / "feature/notes"]).stdout == "dummy"
    with Binder(bare / "main", receipts=project.log) as binder:
        assert binder.dispatch("git_log").stdout.endswith("First\n") and binder.dispatch("git_status").ok
        assert "Permission denied" in binder.execute("process", ["cat", "../feature/notes"]).stderr


def test_a_long_chain_of_links_or_a_long_path_is_only_refused(project):
    project.write("a.txt", "content")
    for number in range(1100):
        link(project, f"l{number}", f"l{number + 1}")
    for name in (".env", ".venv", "jailbind.toml.d/jailbind.toml"):
        link(project, name, project.root / "l0")
    deep = "/".join(["d" * 200] * 12)
    os.makedirs(project.root / deep)
    link(project, "s", deep)
    os.makedirs(project.root / "s" / deep)
    binder = project.binder()
    assert binder.dispatch("read_repo_file", {"path": "a.txt"}).stdout == "content"
    assert binder.execute("python", ["python", "-c", "pass"]).ok
    assert binder.dispatch("read_repo_file", {"path": "l0"}).error == "invalid_arguments"
    assert binder.dispatch("list_repo_dir", {"path": f"s/{deep}"}).error == "path_not_allowed"
