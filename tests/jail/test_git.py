"""A token in git's configuration reaches no tool, git keeps working, and a .git file opens nothing else."""

import shutil
import tracemalloc

import pytest
from jail.probing import check, policy_for

from jailbind.fs import programs
from jailbind.fs.files import read_small
from jailbind.fs.paths import real_path
from jailbind.workspace.git import gitdata

TOKEN = "dummy0token"
HEADER = f'[http "https://example.invalid/"]\n\textraheader = AUTHORIZATION: basic {TOKEN}\n'
GIT = 'extends = "git"'


@pytest.fixture
def repository(project):
    project.write("a.txt", "a")
    project.git("init", "-q", "-b", "main")
    project.git("add", ".")
    project.git("commit", "-qm", "first")
    return project


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def assert_token_is_kept_in(project, *files):
    script = ["sh", "-c", 'git config -l; cat "$@"; sed "" "$@"; head "$@"; git log --format=%s', "sh", *files]
    assert project.unjailed(["cat", *files]).stdout.count(TOKEN) >= len(files)
    result = project.jailed(script, GIT)
    assert TOKEN not in result.stdout + result.stderr
    assert (result.exit_code, result.stdout.endswith("first\n")) == (0, True)
    binder = project.binder()
    assert {binder.dispatch("read_repo_file", {"path": str(file)}).error for file in files} == {"path_not_allowed"}
    return result.stdout


@pytest.mark.parametrize(
    "text",
    [
        HEADER,
        f'[remote "origin"]\n\turl = https://x-access-token:{TOKEN}@example.invalid/a.git\n',
        f'[url "https://{TOKEN}@example.invalid/"]\n\tinsteadOf = https://example.invalid/\n',
    ],
    ids=["extraheader", "url", "insteadOf"],
)
def test_a_token_in_the_config(repository, text):
    append(repository.root / ".git/config", "[user]\n\tname = kept\n" + text)
    assert "user.name=kept" in assert_token_is_kept_in(repository, ".git/config")


@pytest.mark.parametrize("place", ["../outside/ci.config", "conf/ci.config", ".git/ci.config"])
def test_a_token_in_an_included_file(repository, place):
    included = repository.write(place, HEADER)
    append(repository.root / ".git/config", f'[includeIf "gitdir:{repository.root}/.git"]\n\tpath = {included}\n')
    assert_token_is_kept_in(repository, included)


def test_a_token_in_a_file_that_an_included_file_includes(repository):
    repository.write("conf/first", "[include]\npath = second ; a comment\n")
    repository.write("conf/second", HEADER + "[include]\npath = first.missing\n")
    append(repository.root / ".git/config", "[include]\npath = ../conf/first\n")
    assert_token_is_kept_in(repository, "conf/second")


@pytest.mark.parametrize("option", ["--file=.git/stored", "--file stored"])
def test_a_token_in_the_file_of_the_store_helper(repository, option):
    stored = repository.write(option[7:], f"https://user:{TOKEN}@example.invalid\n")
    repository.git("config", "credential.helper", f"store {option}")
    assert_token_is_kept_in(repository, stored)


def test_a_token_in_the_main_checkout_of_a_worktree(repository):
    main = repository.root.rename(repository.base / "main")
    repository.root.mkdir()
    repository.git("-C", main, "worktree", "add", "-q", repository.root)
    repository.git("config", "extensions.worktreeConfig", "true")
    files = [main / ".git/config", main / ".git/worktrees/work/config.worktree"]
    for file in files:
        append(file, HEADER)
    assert_token_is_kept_in(repository, *files)
    check(repository, {"read('../main/a.txt')": "EACCES", "write('../main/.git/HEAD')": "EACCES"})


@pytest.mark.parametrize("workspace", ["parent", "submodule"])
def test_a_token_in_a_submodules_config(repository, workspace):
    config = repository.root / ".git/modules/lib/config"
    config.parent.parent.mkdir()
    shutil.copytree(shutil.copytree(repository.root / ".git", repository.base / "lib.git"), config.parent)
    repository.write("lib/.git", "gitdir: ../.git/modules/lib\n")
    append(config, "[core]\n\tworktree = ../../../lib\n" + HEADER)
    if workspace == "submodule":
        repository.root /= "lib"
    assert_token_is_kept_in(repository, config)


def test_a_token_written_in_place_between_two_calls(repository):
    binder = repository.binder(policy_for(["cat", ".git/config"], GIT))
    assert ["[core]" in binder.dispatch("probe").stdout for _ in range(3)] == [True] * 3
    append(repository.root / ".git/config", HEADER)
    assert [TOKEN in binder.dispatch("probe").stdout for _ in range(3)] == [False] * 3


def test_a_config_that_the_profile_hides_is_not_read(repository):
    append(repository.root / ".git/config", HEADER)
    result = repository.jailed(["cat", ".git/config"], GIT + '\nhide = [".git/config"]')
    assert (result.stdout, result.stderr) == ("", "cat: .git/config: Permission denied\n")


def test_a_git_file_does_not_open_another_repository(repository):
    other = (repository.root / ".git").rename(repository.outside / ".git")
    repository.write(".git", f"gitdir: {other}\n")
    check(repository, {"read('../outside/.git/HEAD')": "EACCES"})


def test_git_data_forged_in_the_workspace_does_not_open_its_parent(project):
    (project.base / "objects").mkdir()
    (project.outside / "file").touch()
    for name, content in {".git": "gitdir: x", "x/HEAD": "", "x/gitdir": "../.git", "x/commondir": "../.."}.items():
        project.write(name, content)
    check(project, {"read('../outside/file')": "EACCES"})


@pytest.mark.parametrize(
    "config",
    [
        f"[HTTP]\nExtraHeader = {TOKEN}",
        f"[http] extraheader = {TOKEN}",
        f"[core][http]\ncookie = {TOKEN}",
        f"\ufeff[http.example]\r\nextraheader = a \\\r\n{TOKEN}",
        f'[remote "o"]\nurl = https://u:a@{TOKEN}@example.invalid/',
        f'[remote "o"]\nurl = https://example.invalid/a?private_token={TOKEN}',
        f'[remote "o"]\nurl = "https://u:"{TOKEN}"@example.invalid/"',
        f'[lfs "https://{TOKEN}@example.invalid/"]\naccess = basic',
        f"[core]\n# was {TOKEN}",
        f"[core]\nbare = false # was {TOKEN}",
        f"[core]\nsshCommand = sshpass -p {TOKEN} ssh",
        f"[vendor]\nvalue = {TOKEN}",
    ],
)
def test_no_spelling_of_a_credential_is_left(config):
    assert TOKEN.encode() not in gitdata.without_credentials(config.encode())


def test_a_config_without_credentials_stays_as_it_is():
    config = b'[core]\n\tcommentChar = "#"\n[remote "o"]\n\turl = ssh://git@example.invalid/a\n\n[branch "a#b"]\n'
    assert gitdata.without_credentials(config) is None


@pytest.mark.parametrize(
    "setting",
    [
        ("credential.helper", "store --file=kept"),
        ("core.sshCommand", "ssh -i ./kept -F none"),
        ("core.sshCommand", "ssh -o IdentityFile=kept"),
        ("user.signingKey", "./kept"),
    ],
)
@pytest.mark.parametrize("tree", [".", "linked", "lib"])
def test_a_secret_that_the_config_names_is_hidden_in_each_work_tree(repository, setting, tree):
    repository.git("worktree", "add", "-q", "linked")
    repository.git("clone", "-q", ".", repository.outside / "lib")
    repository.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", repository.outside / "lib")
    repository.write(f"{tree}/kept", TOKEN)
    binder = repository.binder()
    assert binder.dispatch("read_repo_file", {"path": f"{tree}/kept"}).stdout == TOKEN
    repository.git("-C", tree, "config", *setting)
    assert TOKEN in repository.git("grep", "--no-index", TOKEN)
    assert binder.dispatch("read_repo_file", {"path": f"{tree}/kept"}).error == "path_not_allowed"
    result = binder.dispatch("search_repo", {"pattern": TOKEN})
    assert (result.exit_code, result.stdout, result.stderr) == (1, "", "")


WRITING = 'extends = "python"\nwrite = ["{workspace}"]'


def test_the_links_to_what_the_config_names_are_protected(repository):
    for name, setting in {"more": ("include.path", "../a/more"), "jar": ("http.cookieFile", "b/jar")}.items():
        repository.write(f"real/{name}", "")
        link = repository.root / setting[1].removeprefix("../")
        link.parent.mkdir()
        link.symlink_to(f"../real/{name}")
        repository.git("config", *setting)
    check(repository, {"os.unlink('a/more')": "EACCES", "os.unlink('b/jar')": "EACCES"}, profile=WRITING)


@pytest.mark.parametrize("tree", ["main", "bare.git/main"])
def test_a_bare_repository_that_has_a_worktree_is_protected(repository, tree):
    repository.git("clone", "-q", "--bare", ".", "bare.git")
    repository.git("-C", "bare.git", "worktree", "add", "-q", repository.root / tree)
    expected = {"write('bare.git/config')": "EACCES", "write('bare.git/hooks/pre-commit')": "EACCES"}
    check(repository, expected | {f"write('{tree}/a.txt')": "ok"}, profile=WRITING)


@pytest.mark.parametrize(
    "config",
    [
        "[include]\npath = " + "a/" * 10_000,
        "[include]\npath = " + "a/" * 1900 + "b/../" * 10_000,
        "[core]\n" + "".join(f"worktree = w{n}\n[http]\nsslKey = k{n}\n[core]\n" for n in range(600)),
    ],
    ids=["deep", "winding", "many"],
)
def test_a_checked_in_config_costs_little_memory(project, config):
    project.write("x/HEAD", "")
    project.write("x/config", config)
    binder = project.binder()
    tracemalloc.start()
    try:
        binder.check("read_repo_file", {"path": "x/HEAD"})
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_an_include_is_read_once_however_it_is_spelt(project, monkeypatch):
    project.write("more", HEADER)
    opened = []
    monkeypatch.setattr(gitdata, "read_small", lambda path: opened.append(path) or read_small(path))
    found = gitdata.named_files(str(project.root), b"[include]\npath = more\npath = ./more\npath = more\n")
    assert (len(opened), list(found.values())) == (1, [True, True])


def test_too_many_named_secrets_are_refused(project):
    project.write("x/HEAD", "")
    for number in range(100):
        project.write(f"x/worktrees/{number}/gitdir", f"../{number}/.git")
    project.write("x/config", "[http]\n" + "".join(f"sslKey = k{n}\n" for n in range(100)))
    result = project.binder().dispatch("read_repo_file", {"path": "x/HEAD"})
    assert (result.error, "more than 10000 secret files" in result.detail) == ("jail_unavailable", True)


def test_a_padded_path_is_still_resolved(project):
    """A pyvenv.cfg can hold one, and the checks on a toolchain compare resolved paths."""
    (project.root / "link").symlink_to(project.outside)
    padded = f"{project.root}/link" + "/" * 5000
    assert real_path(padded) == str(project.outside)
    assert programs.resolve_outside(padded, str(project.root)) is None
