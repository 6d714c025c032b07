"""The default policy's search and git tools."""


import pytest

CALLS = [
    ("search_repo", {"pattern": "MARK"}),
    ("git_diff", {}),
    ("git_diff", {"revision": "HEAD~1"}),
    ("git_diff", {"revision": "HEAD~1..HEAD"}),
    ("git_status", {}),
    ("git_log", {}),
]


@pytest.fixture
def repository(project):
    project.git("init", "-q")
    project.write("a.txt", "one\n")
    project.git("add", ".")
    project.git("commit", "-qm", "First")
    for name in (".env", "sub/.npmrc", "gone/.env.local"):
        project.write(name, "MARK=secret\n")
    project.write(".env.example", "MARK=\n")
    project.write(".gitignore", "ignored/\n")
    project.git("add", ".")
    project.git("commit", "-qm", "Second")
    project.write(".env", "MARK=secret, changed\n")
    project.write("sub/id_ed25519", "MARK secret\n")
    project.write("ignored/out.txt", "MARK\n")
    project.write("a.txt", "one\n-MARK two\n")
    (project.root / "link").symlink_to(".env")
    return project


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize(("intent", "args"), CALLS)
def test_no_hidden_file_is_shown(repository, intent, args, deleted):
    if deleted:
        (repository.root / "gone/.env.local").unlink()
    assert "secret" in repository.git("diff")
    result = repository.binder().dispatch(intent, args)
    assert (result.ok, result.stderr, result.receipt["denied_syscalls"]) == (True, "", {})
    assert result.stdout and "secret" not in result.stdout
    assert not any(name in result.stdout for name in (".npmrc", "id_ed25519", ".env.local"))


def test_searching(repository):
    binder = repository.binder()
    assert binder.dispatch("search_repo", {"pattern": "MARK"}).stdout == ".env.example:1:MARK=\na.txt:2:-MARK two\n"
    found = binder.dispatch("search_repo", {"pattern": "-mark", "ignore_case": True, "path": "a.txt"})
    assert found.stdout == "a.txt:2:-MARK two\n"
    assert binder.dispatch("search_repo", {"pattern": "MARK", "path": "typo"}).error == "invalid_arguments"
    assert binder.dispatch("search_repo", {"pattern": "absent"}).exit_code == 1
    assert binder.dispatch("search_repo", {"pattern": ".", "path": ".env"}).error == "path_not_allowed"


@pytest.mark.parametrize("name", ["new/.netrc", "prod.env", ".ssh/deep/key", "id_rsa_work", "sub/.env.staging"])
def test_a_search_passes_over_a_secret_made_since_the_last(project, name):
    project.write("sub/a.txt", "MARK\n")
    binder = project.binder()
    assert binder.dispatch("search_repo", {"pattern": "MARK"}).stdout == "sub/a.txt:1:MARK\n"
    project.write(name, "MARK secret\n")
    assert "secret" in project.git("grep", "--no-index", "MARK")
    result = binder.dispatch("search_repo", {"pattern": "MARK"})
    assert (result.stdout, result.stderr) == ("sub/a.txt:1:MARK\n", "")


def test_searching_needs_no_repository(project):
    project.write("sub/a.txt", "word\n")
    assert project.binder().dispatch("search_repo", {"pattern": "w.rd"}).stdout == "sub/a.txt:1:word\n"


def test_status_diff_and_log(repository):
    binder = repository.binder()
    assert binder.dispatch("git_status").stdout.splitlines()[1:] == [" M a.txt", "?? link"]
    assert binder.dispatch("git_diff", {"path": "a.txt"}).stdout == repository.git("diff", "a.txt")
    assert [line.split(": ")[1] for line in binder.dispatch("git_log").stdout.splitlines()] == ["Second", "First"]
    assert binder.dispatch("git_log", {"path": "a.txt"}).stdout.endswith("test: First\n")


@pytest.mark.parametrize("revision", ["--output=x", "HEAD:.env", "-p", "a b"])
def test_a_revision_is_only_a_revision(repository, revision):
    assert repository.binder().dispatch("git_diff", {"revision": revision}).error == "invalid_arguments"


def test_a_stash_shows_no_secret(repository):
    for name in (".env-prod", ".env_local", ".envrc.local", "id_rsa_work", "k.ppk", "Prod.ENV"):
        repository.write(name, "MARK secret\n")
    repository.write("new.txt", "MARK plain\n")
    repository.git("stash", "-uq")
    assert repository.git("diff", "HEAD..stash^3").count("+MARK secret") == 7
    shown = repository.binder().dispatch("git_diff", {"revision": "HEAD..stash^3"}).stdout
    assert "MARK plain" in shown and "secret" not in shown


@pytest.mark.parametrize("name", ["com.acme.env/A.java", ".env.d/notes", "id_rsa_test.go", "ID_RSA.pub", ".envrc.md"])
@pytest.mark.parametrize(("intent", "args"), CALLS[:5])
def test_a_name_that_is_only_like_a_secrets_is_shown(repository, name, intent, args):
    repository.write(name, "MARK one\n")
    repository.write("com.acme.env/master.key", "MARK secret\n")
    repository.git("add", ".")
    repository.git("commit", "-qm", "Third")
    repository.write(name, "MARK two\n")
    assert "key:MARK secret" in repository.git("grep", "MARK") and "master.key\n" in repository.git("show")
    result = repository.binder().dispatch(intent, args)
    assert (name in result.stdout, "secret" in result.stdout, result.stderr) == (True, False, "")


def test_ignored_files_are_searched_on_request(repository):
    repository.write(".git/info/exclude", "mine.txt\n")
    repository.write("mine.txt", "MARK\n")
    binder = repository.binder()
    found = [binder.dispatch("search_repo", {"pattern": "^MARK$", "include_ignored": on}) for on in (False, True)]
    assert [result.stdout for result in found] == ["", "ignored/out.txt:1:MARK\nmine.txt:1:MARK\n"]


def test_searching_needs_no_git_data_that_it_can_reach(project):
    project.git("init", "-q", "--separate-git-dir", project.outside / "data")
    project.write("a.txt", "word\n")
    result = project.binder().dispatch("search_repo", {"pattern": "word"})
    assert (result.stdout, result.stderr) == ("a.txt:1:word\n", "")
