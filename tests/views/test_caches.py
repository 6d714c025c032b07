"""Build caches: who shares one, and when it is evicted."""

import os
import time
from pathlib import Path

import pytest

from jailbind.fs.change import Change
from jailbind.workspace.views import caches

POLICY = '[profiles.build]\nextends = "process"\nworkspace = "copy"\ncache = true\nkeep = ["out"]\n'


def note(binder, word):
    """Add a word to the cache and to the kept output, and return the words that are there."""
    script = f'printf "{word} " | tee -a "$XDG_CACHE_HOME/log" >>out; cmp out "$XDG_CACHE_HOME/log"; cat out'
    result = binder.execute("build", ["sh", "-ec", script])
    assert result.ok, (result.detail, result.stderr, result.stdout)
    return result.stdout.split()


@pytest.fixture
def binder(project):
    project.git("init", "-qb", "main")
    project.git("commit", "-qm", "first", "--allow-empty")
    return project.binder(POLICY)


@pytest.mark.parametrize("away", [["-b", "stranger"], ["-b", "master"], ["--detach"]])
def test_a_branch_starts_from_mains_and_never_writes_to_it(project, binder, away):
    note(binder, "main")
    project.git("checkout", "-q", *away)
    assert note(binder, "branch") == ["main", "branch"]
    assert note(binder, "again") == ["main", "branch", "again"]
    project.git("checkout", "-q", "main")
    assert note(binder, "back") == ["main", "back"]


def test_it_is_emptied_when_a_file_that_it_could_hold_becomes_hidden(project, binder):
    file = project.write("settings.py", "dummy")
    note(binder, "one")
    os.utime(project.write(".env", "dummy"), (time.time() + 5,) * 2)
    assert note(binder, "two") == ["one", "two"]
    project.git("checkout", "-qb", "next")
    file.chmod(0o600)
    assert note(binder, "three") == ["three"]
    assert note(binder, "four") == ["three", "four"]


def test_main_never_starts_from_a_branchs(project, binder):
    project.git("checkout", "-qb", "master")
    note(binder, "stranger")
    project.git("checkout", "-q", "main")
    assert note(binder, "main") == ["main"]


def test_a_draft_has_its_own_which_goes_with_it(project, binder):
    note(binder, "main")
    drafted = project.binder(POLICY, draft="fix")
    drafted.draft.record([Change(path="a", before=None, content=b"")])
    assert note(drafted, "draft") == ["main", "draft"]
    assert note(project.binder(POLICY, draft="other"), "other") == ["main", "other"]
    assert note(binder, "back") == ["main", "back"]
    drafted.draft.discard()
    assert note(drafted, "anew") == ["main", "back", "anew"]


def test_a_link_in_mains_cache_brings_no_file_of_the_hosts(project, binder):
    (project.outside / "secret").write_text("hunter2")
    assert binder.execute("build", ["sh", "-c", f'cd "$XDG_CACHE_HOME"; ln -s {project.outside} l; mkfifo p']).ok
    project.git("checkout", "-qb", "next")
    result = binder.execute("build", ["sh", "-c", 'cd "$XDG_CACHE_HOME"; ls; cat l/secret'])
    assert result.stdout == "l\n" and "denied" in result.stderr


def test_output_is_not_kept_for_a_copy_that_was_made_afresh(binder):
    note(binder, "old")
    next(Path(os.environ["XDG_CACHE_HOME"]).glob("jailbind/*/copy@*/ledger")).unlink()
    assert binder.execute("build", ["ls"]).stdout == ""


def entries():
    return sorted(path.name.partition("@")[0] for path in Path(os.environ["XDG_CACHE_HOME"]).glob("jailbind/*/*@*/"))


def test_past_the_limit_what_was_used_longest_ago_is_evicted(project, binder, monkeypatch):
    monkeypatch.setattr(caches, "_SWEEP_SECONDS", 0)
    monkeypatch.setenv("JAILBIND_CACHE_MB", "3")
    fill = ["sh", "-c", 'ls "$XDG_CACHE_HOME"; head -c 1200000 /dev/urandom >"$XDG_CACHE_HOME/big"']
    for name, found in (("a", ""), ("b", ""), ("a", "big\n"), ("c", ""), ("a", "big\n"), ("b", "")):
        project.git("checkout", "-qB", name)
        assert binder.execute("build", fill).stdout == found, name
    assert entries() == ["branch", "branch", "copy"]
    monkeypatch.setenv("JAILBIND_CACHE_MB", "0")
    assert note(binder, "x") == note(binder, "x") == ["x"] and entries() == []


def test_what_is_in_use_is_not_evicted(binder, monkeypatch):
    monkeypatch.setattr(caches, "_SWEEP_SECONDS", 0)
    monkeypatch.setenv("JAILBIND_CACHE_MB", "0")
    seen = []

    def sweep(*_):
        caches.sweep_if_due()
        seen.append(entries())

    assert binder.execute("build", ["echo"], on_output=sweep).ok
    assert seen == [["branch", "copy"]]


def test_a_limit_that_is_no_number_is_named(binder, monkeypatch):
    monkeypatch.setenv("JAILBIND_CACHE_MB", "5GB")
    assert "JAILBIND_CACHE_MB must be a whole number" in binder.execute("build", ["true"]).detail
