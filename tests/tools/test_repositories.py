"""The git tools in each kind of checkout that people have."""

import shutil
import subprocess

import pytest

from jailbind.workspace.git import config, refs, repository

FILES = ("-c", "protocol.file.allow=always")


def agrees(project, call):
    """Change a file, and compare each tool with the user's git."""
    project.write("a.txt", "changed needle\n")
    status, diff, log = call("git_status"), call("git_diff"), call("git_log")
    assert (status.stdout, status.stderr) == (project.git("status", "--short", "--branch", "."), "")
    assert (diff.stdout, diff.stderr) == (project.git("diff", "--relative", "HEAD"), "") and "+changed" in diff.stdout
    assert log.stdout == project.git("log", "--date=short", "--format=%h %ad %an: %s", ".")
    assert call("search_repo", pattern="needle").stdout == "a.txt:1:changed needle\n"
    for mode in ("direct", "copy"):
        script = ["sh", "-c", "git describe --tags --always --dirty && git diff --name-only --relative"]
        result = project.jailed(script, f'extends = "process"\nworkspace = "{mode}"')
        assert (result.stdout, result.stderr) == (project.unjailed(script).stdout, ""), mode


@pytest.fixture
def origin(project, commit):
    """A repository beside the workspace, which is left empty."""
    commit({"a.txt": "one\n", "d/b.txt": "first\n"}, "First")
    project.git("tag", "v1")
    commit({"a.txt": "two\n", "d/b.txt": "second\n"}, "Second")
    moved = project.root.rename(project.base / "origin")
    project.root.mkdir()
    return moved


def test_no_repository_and_no_commit_yet(project, call):
    project.write("a.txt", "word\n")
    assert "not tracked by a git repository" in call("git_status").for_model()
    assert call("search_repo", pattern="w.rd").stdout == "a.txt:1:word\n"
    project.git("init", "-q", "-b", "main")
    project.git("add", ".")
    project.write("b.txt", "more\n")
    assert call("git_status").stdout == "## No commits yet on main\nA  a.txt\n?? b.txt\n"
    assert all(line in call("git_diff").stdout for line in ("+word", "+more"))
    assert call("git_log").ok and "no commits yet" in call("git_log").for_model()


def test_a_monorepos_project_shows_only_its_own_part(project, call, commit):
    commit({"apps/web/a.txt": "old\n", "apps/api/b.txt": "needle\n", ".gitignore": "*.log\n"}, "Both")
    project.git("tag", "v2")
    commit({"apps/api/b.txt": "other needle\n"}, "Sibling")
    project.write("apps/api/new.txt", "needle\n")
    project.write("apps/web/out.log", "needle\n")
    project.root /= "apps/web"
    agrees(project, call)
    assert "api" not in call("git_diff", revision="v2..HEAD").for_model() and "Sibling" not in call("git_log").stdout
    project.write("new.txt", "fresh\n")
    assert "+++ b/new.txt\n" in call("git_diff").stdout
    assert not project.jailed(["cat", "../api/b.txt"]).ok


def test_a_repository_that_is_around_the_workspace_by_accident_stays_closed(project, call, commit):
    commit({"dotfile": "private\n"})
    project.root = project.write("scratch/a.txt", "x").parent
    assert "not tracked" in call("git_log").for_model()
    assert "private" not in project.jailed(["git", "show"]).stdout


def test_a_worktree(project, call, origin):
    project.git("-C", origin, "worktree", "add", "-q", project.root)
    agrees(project, call)


@pytest.mark.parametrize("option", ["--shared", "--reference={origin}", "--separate-git-dir={outside}/data"])
def test_data_elsewhere_is_read_once_it_is_trusted(project, call, origin, option):
    source = f"file://{origin}" if "reference" in option else origin
    project.git("clone", "-q", option.format(origin=origin, outside=project.outside), source, ".")
    before = call("git_log")
    assert not before.ok and "jailbind trust" in before.for_model()
    assert call("search_repo", pattern="two").stdout == "a.txt:1:two\n"
    asked = project.cli("trust", stdin=subprocess.DEVNULL)
    assert asked.returncode and "git data outside the workspace" in asked.stderr and not call("git_log").ok
    assert project.cli("trust", "--yes").returncode == 0
    agrees(project, call)


@pytest.mark.parametrize(
    "setting",
    ["core.splitIndex=true", "index.version=4", "core.untrackedCache=true", "core.fsmonitor=.git/hooks/watch"],
)
def test_index_settings(project, call, origin, setting):
    project.git("clone", "-q", "-c", setting, origin, ".")
    project.write(".git/hooks/watch", "#!/bin/sh\nprintf 'token\\0/\\0'\n").chmod(0o755)
    project.git("status")
    agrees(project, call)


@pytest.mark.parametrize("option", ["--object-format=sha256", "--ref-format=reftable"])
def test_formats(project, call, commit, option):
    if project.unjailed(["git", "init", "-q", "-b", "main", option]).returncode:
        pytest.skip(f"this git has no {option}")
    commit({"a.txt": "one\n"})
    project.git("tag", "-a", "v1", "-m", "release")
    names = [f"refs/heads/many/branch-{number}" for number in range(600)]
    project.unjailed(["git", "update-ref", "--stdin"], input="".join(f"create {name} HEAD\n" for name in names))
    project.git("branch", "-qD", "many/branch-7")
    agrees(project, call)
    assert project.jailed(["git", "show-ref"]).stdout == project.git("show-ref")
    project.write("new.txt", "fresh\n")
    assert "+fresh" in call("git_diff").stdout


def test_a_reftable_is_read(project):
    """Written by git 2.56, since an older git cannot: main, a deleted branch, an annotated tag and a stash."""
    shutil.copytree(f"{__file__.rpartition('/')[0]}/reftable", project.root / ".git/reftable")
    project.write(".git/HEAD", "ref: refs/heads/.invalid\n")
    (project.root / ".git/objects").mkdir()
    found = refs.read(repository.find(str(project.root)), 20, lambda _: None)
    assert found.keys() - {b"ORIG_HEAD"} == {b"HEAD", b"refs/heads/main", b"refs/tags/v1"}
    assert found[b"HEAD"] == b"ref: refs/heads/main" and len(found[b"refs/tags/v1"]) == 40


@pytest.mark.parametrize("token", [False, True], ids=["plain", "with a token in its config"])
def test_a_submodule(project, call, commit, origin, token):
    commit({"top.txt": "top\n"})
    project.git(*FILES, "submodule", "-q", "add", origin, "lib")
    commit({})
    if token:
        project.git("-C", "lib", "config", "http.extraHeader", "Authorization: MARK")
    project.write("lib/a.txt", "needle\n")
    project.write("lib/new.txt", "fresh\n")
    assert call("git_status").stdout == project.git("status", "--short", "--branch") == "## main\n m lib\n"
    for mode in ("direct", "copy"):
        described = project.jailed(["git", "describe", "--always", "--dirty"], f'extends = "git"\nworkspace = "{mode}"')
        assert described.ok, described.stderr
    assert call("git_status", path="lib").stdout.endswith(" M lib/a.txt\n?? lib/new.txt\n")
    assert all(part in call("git_diff").stdout for part in ("+++ b/lib/a.txt", "+needle", "+++ b/lib/new.txt"))
    assert call("git_log", path="lib/d").stdout.count("\n") == 2
    assert call("search_repo", pattern="needle|fresh").stdout == "lib/a.txt:1:needle\nlib/new.txt:1:fresh\n"
    (project.root / "lib/new.txt").unlink()
    project.root /= "lib"
    agrees(project, call)


def test_what_a_partial_shallow_or_sparse_clone_lacks_is_explained(project, call, origin):
    project.git("-C", origin, "config", "uploadpack.allowFilter", "true")
    project.git("clone", "-q", "--filter=blob:none", "--sparse", f"file://{origin}", ".")
    agrees(project, call)
    assert "partial clone" in call("git_diff", revision="HEAD~1").for_model()
    assert "sparse checkout" in call("search_repo", pattern="second").for_model()
    project.git("clone", "-q", "--depth=1", f"file://{origin}", project.outside)
    project.root = project.outside
    assert all("shallow" in one.for_model() for one in (call("git_log"), call("git_diff", revision="HEAD~1")))


def test_settings_are_read_and_written_as_git_does(project):
    text = (
        '\ufeff[Core] autoCRLF\r\n# note\n[filter "A\\"b"]\n\tclean = "a ; b" c\\\n d \\"e\\" # f\n'
        "[branch.Main]\nremote=o\n[user]\nname =\n"
    )
    settings = list(config.parse(text.encode()))
    for content in (text.encode(), config.render(settings)):
        listed = project.git("config", "-z", "--list", "--file", project.write("settings", content)).split("\0")[:-1]
        assert [entry if "\n" in entry else f"{entry}\ntrue" for entry in listed] == [
            f"{'.'.join(filter(None, setting[:3]))}\n{setting.value}" for setting in settings
        ]


def test_a_program_that_reads_the_git_folder_by_itself_gets_it_without_its_secrets(project, commit):
    commit({"a": "1\n"}, "first")
    project.write("a", "2\n")
    project.git("stash", "-q")
    project.git("pack-refs", "--all")
    project.git("remote", "add", "origin", "https://pat:s3cret@example.invalid/repo")
    script = f"{shutil.which('git')} log --all --format=%s && cat .git/config .git/packed-refs"
    result = project.binder().execute("process", ["sh", "-c", script])
    assert result.ok, result.stderr
    assert result.stdout.startswith("first\n[core]")
    assert "https://example.invalid/repo" in result.stdout
    assert "s3cret" not in result.stdout
    assert "stash" not in result.stdout
