import itertools
import json
import os
import pty
import random
import signal
import subprocess

import pytest
from support import JAILBIND

from jailbind import Binder, Cancel, DraftConflict, Drafts, assert_receipts
from jailbind.approvals.preview import preview
from jailbind.approvals.store import Pins
from jailbind.fs.merging import Conflict, merged
from jailbind.kernel import renaming

POLICY = """
    profiles.copy = { extends = "process", workspace = "copy" }
    tools.write = { id = 21, builtin = "write" }
    tools.edit = { id = 22, builtin = "edit" }
    tools.delete = { id = 23, builtin = "delete" }
    tools.move = { id = 24, builtin = "move" }
    tools.run_tests = { id = 25, profile = "copy", argv = ["grep", "-q", "fixed", "a"] }
    [tools.generate]
    id = 26
    profile = "copy"
    argv = ["sh", "-c", "printf '\\\\0\\\\377' > blob; chmod +x b; exit 1"]
    mutating = true
"""
TEXT = "".join(f"line {number}\n" for number in range(12))


class Scene:
    def __init__(self, project):
        self.project, self.policy = project, project.policy(POLICY)
        self.binder = Binder(project.root, self.policy, project.log, draft="fix")
        self.drafts = Drafts(self.binder)

    def agent(self, intent, **args):
        result = self.binder.dispatch(intent, args)
        assert result.error is None, result
        return result

    def edit(self, path, old, new):
        self.agent("edit", path=path, old=old, new=new)

    def cli(self, *words, **options):
        return self.project.cli("draft", *words, "--policy", self.policy, "--receipts", self.project.log, **options)

    def tree(self, root=None):
        root = root or self.project.root
        found = (path for path in root.rglob("*") if ".git" not in path.parts)
        return {str(p.relative_to(root)): p.is_file() and (p.read_bytes(), os.access(p, os.X_OK)) for p in found}

    def text(self, path):
        return (self.project.root / path).read_text()


@pytest.fixture
def scene(project):
    for name in ("a", "b", "d/c"):
        project.write(name, TEXT)
    made = Scene(project)
    yield made
    made.binder.close()


def every_kind(scene):
    scene.edit("a", "line 1\n", "fixed\n")
    scene.agent("write", path="new/deep/é n", content="no newline")
    scene.agent("write", path="empty", content="")
    scene.agent("move", path="d", to="e")
    scene.agent("generate")


def test_changes_wait_in_the_draft_and_are_applied_and_undone_whole(scene):
    before = scene.tree()
    every_kind(scene)
    assert scene.tree() == before and Pins().waiting() == []
    assert_receipts(scene.project.log, fail_on_mutation=True)
    assert [entry["name"] for entry in json.loads(scene.cli("list", "--json").stdout)] == ["fix"]
    unasked = scene.cli("apply", "fix", input="y\n")
    assert unasked.returncode == 2 and "+fixed" in unasked.stdout and scene.tree() == before
    assert scene.cli("apply", "fix", "--yes").returncode == 0
    after = scene.tree()
    assert sorted(after) == ["a", "b", "blob", "e", "e/c", "empty", "new", "new/deep", "new/deep/é n"]
    assert (after["b"][1], after["blob"][0], scene.binder.draft.paths()) == (True, b"\0\xff", [])
    assert scene.cli("undo", "fix").returncode == 0 and scene.tree() == before
    assert scene.drafts.review("fix").apply().ok and scene.tree() == after
    assert_receipts(scene.project.log)
    assert scene.cli("discard", "fix").returncode == 0 and scene.cli("list").stdout == "No draft waits.\n"
    assert "no draft fix" in scene.cli("show", "fix").stderr


def test_the_review_says_whether_the_tests_passed_on_exactly_this_content(scene):
    def verdict(*paths):
        return scene.drafts.review("fix", paths).tests_passed

    scene.edit("b", "line 1\n", "one\n")
    assert verdict() is None
    assert not scene.agent("run_tests").ok and verdict() is False
    scene.edit("a", "line 1\n", "fixed\n")
    assert verdict() is None
    assert scene.project.cli("call", "run_tests", "--draft", "fix", "--policy", scene.policy).returncode == 0
    assert (verdict(), verdict("a")) == (True, None)
    shown = scene.cli("show", "fix").stdout
    assert "tests: passed on exactly this content" in shown and "edit changed a" in shown
    scene.project.write("a", f"{TEXT}mine\n")
    assert verdict() is None


def test_files_that_run_by_themselves_come_first_and_are_marked(scene):
    scene.agent("write", path=".a", content="x\n")
    scene.agent("write", path=".github/workflows/ci.yml", content="on: push\n")
    lines = [text for text, _ in scene.drafts.review("fix").lines()]
    assert "ci.yml" in lines[1] and "RUNS BY ITSELF" in lines[1] and lines.index("+on: push") < lines.index("+x")


def test_chosen_files_are_applied_and_the_rest_stay(scene):
    every_kind(scene)
    assert scene.cli("apply", "fix", "a", "e/c", "--yes").returncode == 0
    assert sorted(scene.tree()) == ["a", "b", "e", "e/c"] and "fixed" in scene.text("a")
    assert [file.path for file in scene.drafts.review("fix").files] == ["b", "blob", "empty", "new/deep/é n"]
    assert "changes nothing at typo" in scene.cli("apply", "fix", "typo", "--yes").stderr


def test_the_persons_own_edits_are_merged_also_into_a_moved_file(scene):
    scene.edit("a", "line 1\n", "fixed\n")
    scene.agent("move", path="b", to="z")
    for name in "ab":
        scene.project.write(name, TEXT.replace("line 3", "mine"))
    review = scene.drafts.review("fix")
    assert review.merged == ["a", "z"] and (" mine", None) in review.lines()
    review.apply()
    assert scene.text("a") == TEXT.replace("line 3", "mine").replace("line 1\n", "fixed\n") and "mine" in scene.text(
        "z"
    )
    scene.drafts.undo("fix")
    assert scene.text("a") == scene.text("b") == TEXT.replace("line 3", "mine")


@pytest.mark.parametrize("clash", ["same line", "deleted", "edited a deleted file", "both made", "folder is a link"])
def test_a_conflict_is_named_and_changes_nothing(scene, clash):
    (
        scene.edit("a", "line 1\n", "fixed\n"),
        scene.agent("delete", path="b"),
        scene.agent("write", path="n/x", content=""),
    )
    project = scene.project
    path, act = {
        "same line": ("a", lambda: project.write("a", TEXT.replace("line 1\n", "mine\n"))),
        "deleted": ("a", (project.root / "a").unlink),
        "edited a deleted file": ("b", lambda: project.write("b", "mine")),
        "both made": ("n/x", lambda: project.write("n/x", "mine")),
        "folder is a link": ("n/x", lambda: (project.root / "n").symlink_to(project.outside)),
    }[clash]
    act()
    before, done = scene.tree(), scene.cli("apply", "fix", "--yes", "--json")
    assert done.returncode == 1 and f"jailbind: {path}: " in done.stderr
    assert path in json.loads(done.stdout)["conflicts"]
    assert scene.tree() == before and os.listdir(project.outside) == []


@pytest.mark.parametrize("who", ["agent", "person"])
def test_nothing_is_applied_that_was_not_shown(scene, who):
    scene.edit("a", "line 1\n", "fixed\n"), scene.edit("b", "line 1\n", "fixed\n")
    review = scene.drafts.review("fix")
    scene.edit("a", "fixed", "unseen") if who == "agent" else scene.project.write("b", "mine")
    before = scene.tree()
    with pytest.raises(DraftConflict, match="has changed since"):
        review.apply()
    assert scene.tree() == before and not scene.drafts.can_undo("fix")


@pytest.mark.parametrize("later", ["edit", "draft"])
def test_an_undo_that_would_lose_later_work_is_refused(scene, later):
    scene.agent("write", path="n/x", content="one\n")
    scene.drafts.review("fix").apply()
    if later == "draft":
        scene.edit("n/x", "one", "two")
    else:
        scene.project.write("n/x", "mine")
    before, held = scene.tree(), scene.binder.draft.digest
    assert scene.cli("undo", "fix").returncode == 1
    assert (scene.tree(), scene.binder.draft.digest) == (before, held)


def test_a_path_that_has_become_hidden_is_neither_shown_nor_applied(scene):
    scene.edit("a", "line 1\n", "fixed\n")
    review = Drafts(scene.project.binder(f'hide = ["a"]\n{POLICY}')).review("fix")
    assert "hidden" in review.conflicts["a"] and not any("line" in text for text, _ in review.lines()[1:3])
    for act in (review.apply, review.export):
        with pytest.raises(DraftConflict):
            act()


@pytest.mark.parametrize("top", ["work", "."])
def test_git_applies_the_exported_patch_and_the_log_vouches_for_it(scene, top):
    project, patch = scene.project, scene.project.outside / "fix.patch"
    project.git("init", "-q", str(project.base / top))
    (project.root / "link").symlink_to("a")
    every_kind(scene), scene.agent("delete", path="link"), scene.edit("e/c", "line 2\n", "two\r\n")
    with patch.open("wb") as file:
        words = ["draft", "export", "fix", "--policy", scene.policy, "--receipts", project.log]
        subprocess.run([*JAILBIND, *words], cwd=project.root, stdout=file, check=True)
    verify = ["receipts", "verify", project.log, "--allow", "21,22,23,24,26", "--fail-on-mutation", "--patch", patch]
    assert project.cli(*verify).returncode == 0
    project.git("apply", str(patch))
    review = scene.drafts.review("fix")
    assert (review.changes, review.conflicts) == ([], {}) and "fixed" in scene.text("a")
    patch.write_bytes(patch.read_bytes().replace(b"+fixed", b"+other"))
    assert project.cli(*verify).returncode == 1
    with pytest.raises(AssertionError, match="patch"):
        assert_receipts(project.log, patch=patch)


def test_a_tool_that_reaches_out_needs_a_pin_on_what_the_draft_holds(scene):
    project = scene.project
    policy = f"""{POLICY}
        [profiles.out]
        extends = "copy"
        write = ["{project.outside}"]
        [tools.publish]
        id = 30
        profile = "out"
        argv = ["cp", "a", "{project.outside}/a"]
        mutating = true
        gate = "open"
    """
    binder, published = project.binder(policy, draft="fix"), project.outside / "a"
    assert binder.dispatch("publish").ok
    scene.edit("a", "line 1\n", "first\n")
    pin = Pins().find(binder.dispatch("publish").approval)
    assert ("+first", "green") in preview(pin) and published.read_text() == TEXT
    Pins().approve(pin)
    scene.edit("a", "first", "second")
    again = binder.dispatch("publish").approval
    assert again not in (None, pin.id) and published.read_text() == TEXT
    assert project.cli("approve", again, "--yes", "--run").returncode == 0 and "second" in published.read_text()


def on_a_terminal(command, project, answer, **env):
    master, terminal = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | env
    with subprocess.Popen(
        command, cwd=project.root, env=env, stdin=terminal, stdout=terminal, stderr=terminal
    ) as child:
        os.close(terminal)
        screen = b""
        while b"[y/N]" not in screen:
            screen += os.read(master, 4096)
        os.write(master, answer)
    os.close(master)
    return child.returncode, screen


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"n\n", 126)])
def test_a_terminal_gets_the_pager_marked_words_and_one_question(scene, answer, status):
    scene.edit("a", "line 1\n", "line one\n"), scene.agent("write", path="n", content="\x1b[2J\n")
    command = [*JAILBIND, "draft", "apply", "fix", "--policy", scene.policy]
    code, screen = on_a_terminal(command, scene.project, answer, PAGER="sed s/^/paged:/", LINES="10")
    assert b"paged:\x1b[32m+line \x1b[7mone\x1b[27m" in screen and b"\x1b[2J" not in screen
    assert (code, "line one" in scene.text("a")) == (status, status == 0)


def test_the_pager_is_never_a_program_of_the_workspace(scene):
    project = scene.project
    project.write("bin/cat", f"#!/bin/sh\ntouch {project.outside}/ran\n").chmod(0o755)
    scene.agent("write", path="n", content="line\n" * 20)
    command = [*JAILBIND, "draft", "apply", "fix", "--policy", scene.policy]
    env = {"PAGER": "cat", "LINES": "10", "PATH": f"{project.root}/bin:{os.environ['PATH']}"}
    status, screen = on_a_terminal(command, project, b"y\n", **env)
    assert (status, screen.count(b"+line"), os.listdir(project.outside)) == (0, 20, [])


def test_a_merge_is_clean_only_where_it_keeps_both_sides_as_git_does(project):
    chance, clean = random.Random(3), 0

    def changed(lines):
        lines = list(lines)
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(lines))
            lines[at : at + chance.randint(0, 2)] = [b"%f\n" % chance.random()] * chance.randint(0, 2)
        return b"".join(lines)

    for _ in range(120):
        lines = [b"\n" if chance.random() < 0.2 else b"%d\n" % number for number in range(20)]
        base, ours, theirs = b"".join(lines), changed(lines), changed(lines)
        project.write("base", base), project.write("ours", ours), project.write("theirs", theirs)
        git = project.unjailed(["git", "merge-file", "-p", "ours", "base", "theirs"])
        try:
            result = merged(base, ours, theirs)
        except Conflict:
            continue
        clean += 1
        assert (git.returncode, git.stdout) == (0, result.decode())
    assert clean > 50


def killed_at(number, act):
    """Whether a child that does this was killed before its `number`th rename or removal."""
    if (pid := os.fork()) == 0:
        uses = itertools.count()

        def counted(call):
            def wrapper(*words, **options):
                if next(uses) == number:
                    os.kill(os.getpid(), signal.SIGKILL)
                return call(*words, **options)

            return wrapper

        renaming.rename, os.rename, os.replace, os.unlink = map(
            counted, (renaming.rename, os.rename, os.replace, os.unlink)
        )
        try:
            act()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def as_shown(files, lines):
    """What a person would expect, from reading the diff and nothing else."""
    old, new, path = files, dict(files), None
    body = [text for text, _ in lines[lines.index(("", None)) :]]
    for section in "\n".join(body).split("\n\n"):
        title, *hunks = section.strip("\n").split("\n@@ line ")
        verb, *names = title.split(" (")[0].split()
        source, path = names[0], names[-1]
        text = old.get(source, "").splitlines() if verb != "create" else []
        for hunk in hunks:
            head, *rows = hunk.split("\n")
            at, was = int(head.split()[0]) - 1, [row[1:] for row in rows if row[0] in " -"]
            assert text[at : at + len(was)] == was
            text[at : at + len(was)] = [row[1:] for row in rows if row[0] in " +"]
        if verb in ("move", "delete") and new.get(source) is old.get(source):
            new.pop(source, None)
        if verb != "delete" and not path.endswith("/"):
            new[path] = "".join(f"{line}\n" for line in text)
    return new


@pytest.mark.parametrize("seed", range(int(os.environ.get("DRAFT_SEEDS", "6"))))
def test_with_random_edits_and_kills_an_apply_is_the_diff_shown_and_loses_nothing(scene, seed, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    chance, project, draft = random.Random(seed), scene.project, scene.binder.draft
    names, applied = ["a", "b", "d/c", "d/e", "f/g/h", "i"], 0

    def files():
        Binder(project.root, scene.policy).close()
        return {path: found[0].decode() for path, found in scene.tree().items() if found}

    def with_a_line(text, mark):
        lines = text.splitlines(keepends=True)
        lines.insert(chance.randint(0, len(lines)), f"{mark} {chance.random()}\n")
        return "".join(lines)

    for _ in range(10):
        unseen = set()
        for _ in range(6):
            path, other, what = chance.choice(names), chance.choice(names), chance.random()
            if what < 0.3:
                text = files().get(path, TEXT)
                unseen |= {*project.write(path, with_a_line(text, "person")).read_text().split("\n")} - {
                    *text.split("\n")
                }
                continue
            intent, args = ("delete", {}) if what < 0.4 else ("move", {"to": other}) if what < 0.55 else ("write", {})
            if intent == "write":
                args["content"] = with_a_line((draft.read(path) or TEXT.encode()).decode(), "agent")
            killed_at(chance.randrange(8), lambda: scene.binder.dispatch(intent, {"path": path, **args}))  # noqa: B023
        before, review = files(), scene.drafts.review("fix")
        if review.conflicts or not review.changes:
            if review.conflicts:
                with pytest.raises(DraftConflict):
                    review.apply()
            assert files() == before
            draft.discard()
            continue
        wanted = as_shown(before, lines := review.lines())
        if killed_at(chance.randrange(14), review.apply):
            assert files() in (before, wanted)
            scene.drafts.review("fix").apply()
        assert files() == wanted
        applied += 1
        # A line of the person's goes only with a file that the agent deleted after reading it, and is shown going.
        kept = "".join(wanted.values())
        assert all(line in kept or (f"-{line}", "red") in lines for line in unseen)
        if chance.random() < 0.5:
            killed_at(chance.randrange(14), lambda: scene.drafts.undo("fix"))
            assert files() in (before, wanted)
            if files() == before:
                scene.drafts.review("fix").apply()
                assert files() == wanted
    assert applied


def test_an_edit_that_cannot_have_the_draft_fails_with_a_readable_receipt(scene):
    cancel = Cancel()
    cancel.cancel()
    with scene.project.binder(POLICY, draft="fix").draft.locked():
        result = scene.binder.dispatch("write", {"path": "n", "content": ""}, cancel=cancel)
    assert result.error == "write_failed" and scene.binder.draft.paths() == []
    assert scene.project.cli("receipts", "show", scene.project.log).returncode == 0


def test_an_undo_brings_back_links_and_files_that_became_folders(scene):
    (link := scene.project.root / "link").symlink_to("d")
    for path in ("link", "b"):
        scene.agent("delete", path=path), scene.agent("write", path=f"{path}/inner", content="x")
    before = scene.tree()
    scene.drafts.review("fix").apply()
    assert not link.is_symlink() and scene.text("b/inner") == "x" and os.listdir(link.parent / "d") == ["c"]
    scene.drafts.undo("fix")
    assert scene.tree() == before and os.readlink(link) == "d" and not scene.drafts.review("fix").conflicts
