"""The built-in git tools, and git in other tools' jails."""

import os
import shutil
from pathlib import Path

import pytest

from jailbind import Binder, assert_receipts

RELEASED = Path(__file__).parent.parent / "fixtures/v1/default.toml"
SECRETS = (".env", "sub/.npmrc", "gone/.env.local", "config/master.key")


@pytest.fixture
def with_secrets(project, commit):
    commit({"a.txt": "one\n"}, "First")
    commit(dict.fromkeys(SECRETS, "MARK secret\n") | {".env.example": "MARK=\n", "com.acme.env/A.java": "MARK\n"})
    project.write(".env", "MARK secret, changed\n")
    project.write("sub/id_ed25519", "MARK secret\n")
    project.write("a.txt", "one\nMARK two\n")
    project.write("sub/.npmrc", "MARK secret, changed\n")
    for name in SECRETS[2:]:
        (project.root / name).unlink()
    assert project.git("diff").count("secret") == 6
    return project


def touch(path):
    os.utime(path, (1e9, 1e9))


def test_a_changed_secret_is_named_without_its_content(with_secrets, call):
    for revision, withheld in {
        "HEAD": {*SECRETS, "sub/id_ed25519"},
        "HEAD~1..": set(SECRETS),
        "HEAD~1": {".env", "sub/.npmrc", "sub/id_ed25519"},
    }.items():
        result = call("git_diff", revision=revision)
        assert (result.ok, result.stderr, set(result.withheld)) == (True, "", withheld)
        assert "+MARK" in result.stdout and "MARK secret" not in result.stdout and "b/.env\n" in result.stdout
    assert call("git_status").stdout == with_secrets.git("status", "--short", "--branch")
    assert_receipts(with_secrets.log, allowed_ids={7, 8})


def test_a_renamed_secret_shows_none_of_its_old_lines(project, call, commit):
    kept = "".join(f"line {number}\n" for number in range(20))
    commit({".env": kept + "secret\n"})
    project.git("mv", ".env", "plain")
    commit({"plain": kept})
    assert "-secret" in project.git("diff", "HEAD~1")
    result = call("git_diff", revision="HEAD~1..HEAD")
    assert "+line 0" in result.stdout and "secret" not in result.stdout and result.withheld == (".env",)


def test_a_pipe_gets_the_whole_output_but_no_secret(with_secrets):
    content = b"cr\xe8me %s\n" % (b"x" * 2000) * 100
    with_secrets.write("a.txt", content)
    binder = with_secrets.binder()

    def piped(intent, **args):
        streamed = []
        assert binder.dispatch(intent, args, on_output=lambda _, data: streamed.append(data)).ok
        return b"".join(streamed)

    patch = piped("git_diff")
    assert content.replace(b"cr\xe8", b"+cr\xe8") in patch and b"MARK secret" not in patch
    assert piped("search_repo", pattern="xx").count(b"x" * 2000) == 100
    assert piped("read_repo_file", path="a.txt") == content
    assert piped("read_repo_file", path="a.txt", offset=2, limit=50) == content[: len(content) // 2]


@pytest.mark.parametrize("policy", [None, RELEASED], ids=["built-in", "released"])
def test_a_revision_is_only_a_commit(project, commit, policy):
    commit({"a": "one\n", ".ssh/k": "secret\n", "d/k": "other\n"})
    project.write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nsecret\n")
    project.git("stash", "-uq")
    ids = project.git("rev-parse", "HEAD:d", "HEAD:.ssh", "HEAD:d/k", "HEAD:.ssh/k", "stash^3").split()
    leaking = ["HEAD..stash^3", f"{ids[0]}..{ids[1]}", f"{ids[2]}..{ids[3]}"] + [f"HEAD..{ids[4]}"] * (not policy)
    with Binder(project.root, policy) as binder:
        for revision in leaking:
            assert "secret" in project.git("diff", revision)
            result = binder.dispatch("git_diff", {"revision": revision})
            assert not result.ok and "+secret" not in result.for_model()
        for revision in ("--output=x", "HEAD:.env", "-p", "a b"):
            assert binder.dispatch("git_diff", {"revision": revision}).error == "invalid_arguments"
        head = project.git("rev-parse", "--short", "HEAD").strip()
        assert all(binder.dispatch("git_diff", {"revision": good}).ok for good in (head, "main...", f"{head}..@"))


def test_a_released_policy_works_and_shows_no_secret(with_secrets):
    calls = [
        ("search_repo", {"pattern": "MARK"}, "com.acme.env/A.java:1:MARK"),
        ("git_diff", {}, "+MARK two"),
        ("git_diff", {"revision": "HEAD~1..HEAD"}, "b/.env.example"),
        ("git_status", {}, " M a.txt"),
        ("git_log", {}, "First"),
        ("read_repo_file", {"path": "a.txt", "offset": 2}, "MARK two"),
    ]
    with Binder(with_secrets.root, RELEASED) as binder:
        for intent, args, wanted in calls:
            result = binder.dispatch(intent, args)
            assert (result.ok, result.stderr, wanted in result.stdout, "secret" in result.stdout) == (
                True, "", True, False,
            )  # fmt: skip


@pytest.mark.parametrize("mode", ["direct", "copy"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_test_has_git_but_not_its_secrets(project, commit, mode, packed):
    commit({"a": "one\n"})
    project.git("tag", "-a", "v1.2", "-m", "release")
    project.write("notes", "MARK stash\n")
    project.git("stash", "-uq")
    project.git("update-ref", "-m", "pull https://u:MARK@example.invalid/", "--create-reflog", "refs/heads/b", "HEAD")
    project.git("remote", "add", "origin", "https://u:MARK@example.invalid/r")
    project.write(".git/git-crypt/keys/default", "MARK key\n")
    project.write(".git/hooks/pre-push", "MARK hook\n")
    if packed:
        project.git("pack-refs", "--all")
    real = project.root / ".git"
    script = f"""
        git show stash^3:notes; git reflog b; git config -l; git show "$(cat {real}/refs/stash)^3:notes"
        grep stash {real}/packed-refs | sed s/stash/MARK/
        for git in .git {real}; do cat $git/logs/refs/heads/b $git/git-crypt/keys/default $git/hooks/pre-push; done
        echo; git describe --dirty; git remote get-url origin
        cd "$(mktemp -d)" && git init -q own && git -C own commit -q --allow-empty -m own && git -C own log --format=%s
    """
    assert project.unjailed(["sh", "-c", script]).stdout.count("MARK") == 11
    result = project.jailed(["sh", "-c", script], f'extends = "process"\nworkspace = "{mode}"')
    assert "MARK" not in result.stdout
    assert result.stdout.endswith("\nv1.2\nhttps://example.invalid/r\nown\n"), result.stderr


def test_a_commit_in_the_workspace_itself_fails_and_does_not_vanish(project, commit):
    commit({"a": "one\n"})
    assert not project.jailed(["git", "commit", "--allow-empty", "-m", "lost"], 'extends = "git"').ok
    assert project.jailed(["git", "rev-list", "--count", "HEAD"], 'extends = "git"').stdout == "1\n"


def test_the_users_settings_apply(project, call, commit, home):
    project.write(home / ".gitconfig", f'[includeIf "gitdir:{project.base}/"]\n\tpath = work.inc\n')
    project.write(
        home / "work.inc", "[core]\n\tautocrlf = true ; why\n\texcludesFile = ~/ignored\n[color]\nui = always\n"
    )
    project.write(home / "ignored", ".idea/\n")
    lines = [b"line %d\r\n" % number for number in range(100)]
    commit({"a": b"".join(lines)})
    project.write("a", b"".join([b"first\r\n", *lines[1:]]))
    project.write(".idea/x", "line\n")
    assert call("git_status").stdout == "## main\n M a\n"
    assert call("git_diff").stdout == project.git("diff", "--no-color") and call("git_diff").stdout.count("\n+") == 2


def test_the_users_git_is_the_one_that_runs(project, call, commit, monkeypatch):
    commit({"a": "one\n"})
    own = project.write(project.outside / "bin/git", f'#!/bin/sh\necho mine >&2\nexec {shutil.which("git")} "$@"\n')
    own.chmod(0o755)
    monkeypatch.setenv("PATH", f"{own.parent}:{os.environ['PATH']}")
    assert (call("git_log").stderr, call("git_log").ok) == ("mine\n", True)
    for mode in ("direct", "copy"):
        assert project.jailed(["sh", "-c", "git log"], f'extends = "process"\nworkspace = "{mode}"').stderr == "mine\n"


@pytest.mark.parametrize("kind", ["script", "lfs"])
def test_a_filter_applies(project, call, commit, kind):
    if kind == "lfs" and not shutil.which("git-lfs"):
        pytest.skip("git-lfs is not installed")
    commit({".gitattributes": f"*.dat filter={kind}\n"})
    clean = "d=$(git rev-parse --git-dir)/big && mkdir -p $d && cat >$d/tmp && sha256sum <$d/tmp"
    key, command = ("process", "git-lfs filter-process") if kind == "lfs" else ("clean", clean)
    project.git("config", "--global", f"filter.{kind}.{key}", command)
    project.git("config", "--global", f"filter.{kind}.required", "true")
    commit({"same.dat": "weights\n" * 5000, "other.dat": "old\n"})
    touch(project.root / "same.dat")
    project.write("other.dat", "new\n" * 5000)
    status, diff = call("git_status"), call("git_diff")
    assert (status.for_model(), status.receipt["denied_syscalls"]) == ("## main\n M other.dat\n", {})
    assert diff.for_model() == project.git("diff")


def test_a_filter_that_cannot_run_is_explained(project, call, commit):
    commit({".gitattributes": "a filter=git-crypt\nb filter=gone\n", "a": "1\n", "b": "2\n"})
    project.git("config", "filter.git-crypt.clean", "cat .git/git-crypt/keys/default")
    project.git("config", "filter.git-crypt.required", "true")
    project.git("config", "filter.gone.clean", "no-such-program")
    touch(project.root / "a"), touch(project.root / "b")
    result = call("git_status")
    assert result.ok and all(word in " ".join(result.notes) for word in ("key is withheld", "filter"))


def test_a_diff_shows_untracked_files_and_is_paged(project, call, commit, pages):
    commit({"a": "old\n"})
    project.write("a", "".join(f"line {number} {'.' * 60}\n" for number in range(1500)))
    project.write("d/new.py", "fresh\n").chmod(0o755)
    project.write("huge", "x\n" * 600_000)
    whole = "".join(pages("git_diff"))
    assert "read them instead: huge" in call("git_diff").for_model()
    assert call("git_diff", names_only=True).stdout == "M a\n? d/new.py\n? huge\n"
    assert "no such path" in call("git_diff", path="typo").for_model()
    project.git("add", "d")
    assert whole == project.git("diff", "HEAD")


def test_a_log_is_paged(project, call, commit, pages):
    for number in range(5):
        commit({"a": str(number)} if number % 2 else {}, f"Commit {number}")
    found = pages("git_log", limit=2)
    assert len(found) == 3 and "".join(found) == project.git("log", "--date=short", "--format=%h %ad %an: %s")
    assert call("git_log", path="a").stdout.count("\n") == 2
    assert "past the end" in call("git_log", offset=6).for_model()
    assert "must name a commit" in call("git_log", revision="typo").for_model()


def test_a_merge_in_conflict_is_told(project, call, commit):
    commit({"a": "base\n"})
    project.git("checkout", "-qb", "side")
    commit({"a": "side\n"})
    project.git("checkout", "-q", "main")
    commit({"a": "main\n"})
    project.unjailed(["git", "-c", "user.name=t", "-c", "user.email=t@t", "merge", "side"])
    assert call("git_status").for_model() == "## main\nUU a\n[jailbind: a merge is in progress]"
    assert call("git_diff").stdout == project.git("diff", "HEAD")


def test_a_filter_cannot_spoil_the_next_call_or_reach_outside(project, call, commit):
    commit({"a": "one\n", ".gitattributes": "a filter=bad\n"}, "Real")
    spoil = f"cd $(git rev-parse --absolute-git-dir); rm -r info; ln -s {project.outside} info; : >packed-refs; cat"
    project.git("config", "filter.bad.clean", spoil)
    touch(project.root / "a")
    call("git_status")
    assert call("git_log").stdout.endswith("Real\n") and not os.listdir(project.outside)


def test_a_repository_cannot_have_a_secret_copied_into_its_private_folder(project, commit):
    commit({"a": "one\n"})
    secret = project.write(project.outside / "key", "MARK\n")
    project.git("config", "core.excludesFile", secret)
    (project.root / ".git/info/attributes").symlink_to(secret)
    (project.root / ".git/ORIG_HEAD").symlink_to(secret)
    result = project.jailed(["sh", "-c", 'grep -r -e MARK -e bare "$(git rev-parse --git-dir)"'])
    assert "bare" in result.stdout and "MARK" not in result.stdout


def test_changes_that_git_is_told_to_overlook_are_not_denied(project, call, commit):
    commit({"local.cfg": "old\n"})
    project.git("update-index", "--assume-unchanged", "local.cfg")
    project.write("local.cfg", "new\n")
    assert "overlook changes to local.cfg" in call("git_diff").for_model()


def test_a_secret_that_was_only_touched_has_not_changed(project, call, commit):
    commit({".npmrc": "same\n", ".env": "old\n"})
    touch(project.root / ".npmrc")
    assert (call("git_status").for_model(), call("git_diff").withheld) == ("## main\n", ())
    project.write(".env", "new\n")
    assert (call("git_status").stdout, call("git_diff").withheld) == ("## main\n M .env\n", (".env",))


def test_an_unreadable_untracked_file_does_not_stop_a_diff(project, call, commit):
    commit({"a": "old\n"})
    project.write("a", "new\n")
    locked = project.write("locked", "text\n")
    locked.chmod(0o044)
    result = call("git_diff")
    assert result.ok and "+new" in result.stdout and "locked" in result.notes[0]


def test_a_tools_git_follows_the_repository_and_outlives_a_cleared_cache(project, commit):
    commit({}, "First")
    binder = project.binder("""
        tools.own = { id = 1, profile = "git", argv = ["git", "log", "-1", "--format=%s"] }
        tools.log = { id = 2, builtin = "git_log" }
    """)
    for subject in ("Second", "Third", "Fourth"):
        commit({}, subject)
        for _ in range(3):
            assert all(subject in binder.dispatch(intent).stdout for intent in ("own", "log"))
        shutil.rmtree(os.environ["XDG_CACHE_HOME"])
        assert all(subject in binder.dispatch(intent).stdout for intent in ("own", "log"))
