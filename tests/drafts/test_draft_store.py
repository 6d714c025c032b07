"""The stored set of changes."""

import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from jailbind.errors import JailbindError, Refusal
from jailbind.fs.change import FOLDER, Change, digest
from jailbind.workspace.drafts import store
from jailbind.workspace.drafts.store import Draft

FIXTURE = Path(__file__).parent.parent / "fixtures/draft-v1"


@pytest.fixture
def draft(project):
    project.write("a.txt", "a\n")
    project.write("src/run.sh", "true\n").chmod(0o755)
    return Draft(str(project.root), "fix")


def put(draft, path, text, **more):
    draft.record([Change(path=path, before=draft.state_of(path), content=text.encode(), **more)])


def removal(draft, path):
    return Change(path=path, before=draft.state_of(path))


def test_it_holds_the_net_change_and_what_that_was_made_against(project, draft):
    assert not draft.exists() and Draft.names(draft.root) == []
    put(draft, "a.txt", "b\n")
    project.write("a.txt", "the person's\n")
    put(draft, "a.txt", "c\n")
    again = Draft(draft.root, "fix")
    assert again.changes() == [Change(path="a.txt", before=digest(b"a\n"), content=b"c\n")]
    assert (again.base("a.txt"), again.digest, Draft.names(draft.root)) == (b"a\n", draft.digest, ["fix"])
    assert Draft(draft.root, "other").read("a.txt") == b"the person's\n"
    put(draft, "a.txt", "a\n")
    assert again.paths() == [] and os.listdir(f"{draft.folder}/blobs") == []


def test_a_move_keeps_content_and_mode_and_a_move_back_is_no_change(draft):
    def move(source, path):
        draft.record([removal(draft, source), Change(path=path, before=None, source=source, moved=digest(b"true\n"))])

    move("src/run.sh", "bin/run")
    assert (draft.read("bin/run"), draft.mode("bin/run"), draft.listdir("src")) == (b"true\n", 0o755, [])
    assert draft.change("bin/run").source == "src/run.sh"
    move("bin/run", "src/run.sh")
    assert draft.paths() == []


def test_a_removed_folder_shows_while_the_person_has_files_in_it(project, draft):
    draft.record([removal(draft, "src"), removal(draft, "src/run.sh")])
    assert draft.listdir("") == ["a.txt"]
    project.write("src/theirs.txt")
    assert (draft.state_of("src"), draft.listdir("src")) == (FOLDER, ["theirs.txt"])
    put(draft, "src/new", "x")
    assert draft.paths() == ["src/new", "src/run.sh"]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (Change(path="a.txt", before=digest(b"older\n"), content=b"x"), "changed by another"),
        (Change(path="a.txt/b", before=None, content=b"x"), "Not a directory"),
        (Change(path="large", before=None, content=b"x" * 2000), "the draft would hold more than"),
    ],
)
def test_a_refused_set_changes_nothing(draft, monkeypatch, second, words):
    monkeypatch.setattr(store, "MOST_BYTES", 1000)
    with pytest.raises(Refusal, match=words):
        draft.record([Change(path="first", before=None, content=b"1"), second])
    assert draft.paths() == [] and os.listdir(f"{draft.folder}/blobs") == []


@pytest.mark.parametrize("name", ["", "..", "a/b", "-x", ".hidden", "a\n", "x" * 65, 7])
def test_a_name_is_one_plain_word(project, name):
    with pytest.raises(JailbindError, match="a draft's name"):
        Draft(str(project.root), name)


def in_child(work):
    if not (pid := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return pid


def test_a_kill_at_any_step_leaves_the_old_draft_or_the_new(draft):
    for step in itertools.count():
        draft.discard()
        put(draft, "a.txt", "old")
        put(draft, "b.txt", "old")

        def work(step=step):
            calls = itertools.count()
            for name in ("open", "replace", "unlink", "fsync"):

                def fatal(*args, real=getattr(os, name), **options):  # noqa: B008
                    if next(calls) == step:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return real(*args, **options)

                setattr(os, name, fatal)
            draft.record([Change(path=p, before=digest(b"old"), content=p.encode()) for p in ("a.txt", "b.txt")])

        status = os.waitpid(in_child(work), 0)[1]
        assert [change.content for change in draft.changes()] in ([b"old", b"old"], [b"a.txt", b"b.txt"])
        assert draft.base("a.txt") == b"a\n"
        if not os.WIFSIGNALED(status):
            assert (status, draft.read("b.txt")) == (0, b"b.txt") and step > 5
            break


def test_two_processes_lose_none_of_each_others_changes(draft):
    def work(letter):
        for number in range(15):
            put(draft, f"{letter}{number}", letter)
            with draft.locked():
                put(draft, "a.txt", draft.read("a.txt").decode() + letter)

    children = [in_child(lambda letter=letter: work(letter)) for letter in "xy"]
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]
    assert len(draft.paths()) == 31 and sorted(draft.read("a.txt").decode()[2:]) == ["x"] * 15 + ["y"] * 15


def test_a_stopped_holder_blocks_only_so_long(draft, monkeypatch):
    monkeypatch.setattr(store, "_LOCK_SECONDS", 0.05)
    with Draft(draft.root, "fix").locked():
        with pytest.raises(Refusal, match="has held the draft"):
            put(draft, "a.txt", "x")
        put(Draft(draft.root, "other"), "a.txt", "x")


def test_version_1_opens_whole(draft):
    shutil.copytree(FIXTURE, draft.folder)
    assert draft.changes() == [
        Change(path="a.txt", before=digest(b"a\n"), content=b"b\n"),
        Change(path="empty", before=None, folder=True),
        Change(path="run", before=None, content=b"true\n", mode=0o755, source="src/run.sh", moved=digest(b"true\n")),
        Change(path="src/run.sh", before=digest(b"true\n")),
    ]
    assert (draft.base("a.txt"), draft.digest) == (
        b"a\n",
        "98f7833fef25d9389a8c82536497bd076a3e3f38fb9bf273395614112d77b1f0",
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"version": 2}', "format version 2"),
        ("{", "damaged"),
        (json.dumps({"version": 1, "entries": {"../x": {"base": None, "now": FOLDER}}}), "damaged"),
    ],
)
def test_a_list_that_cannot_be_read_is_named_and_left_alone(draft, text, words):
    put(draft, "a.txt", "x")
    Path(draft.folder, "draft.json").write_text(text)
    with pytest.raises(Refusal, match=words):
        put(Draft(draft.root, "fix"), "b.txt", "x")
    assert len(os.listdir(f"{draft.folder}/blobs")) == 2
    draft.discard()
    assert not draft.exists()
