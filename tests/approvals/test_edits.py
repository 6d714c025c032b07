import os
import random
import textwrap

import pytest

from jailbind import Pin, assert_receipts
from jailbind.approvals.edits import hunks, patch
from jailbind.approvals.preview import preview
from jailbind.approvals.store import Pins

POLICY = "".join(
    f'tools.{name} = {{ id = {number}, builtin = "{name}" }}\n'
    for number, name in enumerate(("write", "edit", "delete", "move", "patch"), 1)
)


@pytest.fixture
def shown():
    return []


@pytest.fixture
def call(project, shown):
    binder = project.binder(POLICY, approver=lambda pin: shown.append([text for text, _ in preview(pin)]) or True)
    return lambda intent, **args: binder.dispatch(intent, args)


def files(project):
    return {
        str(path.relative_to(project.root)): path.read_bytes() for path in project.root.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a b c", "b", "", b"a  c"),
        (b"\xef\xbb\xbfa b", "a", "é", b"\xef\xbb\xbf\xc3\xa9 b"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\ny", b"a\r\nx\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "x\r\n", b"x\r\nb\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"one\r\ntwo\r\nstray\n", "one\ntwo", "1\n2", b"1\r\n2\r\nstray\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nC\nd", b"a\r\nb\nC\r\nd\n"),
        (b"a\nb\n", "a\r\nb", "a\r\nc", b"a\nc\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"n = 5 # cr\xe8me\n", "5", "6", b"n = 6 # cr\xe8me\n"),
        (b"n = 5 # cr\xe8me\n", "5", "é", "other than UTF-8 (byte 0xe8 in line 1)"),
        (b"cr\xe8me\n", "cr\ufffdme", "x", "other than UTF-8"),
        ("表n".encode("shift_jis"), "\\n", "x", "middle of a character"),
        ("a = 1\n".encode("utf-16"), "1", "22", "is UTF-16"),
        ("a = 1\n".encode("utf-16-le"), "1", "22", "NUL bytes"),
        (b"aaa", "aa", "x", "more than once, at line 1"),
        (b"x\r\ny\r\nx\r\n", "x", "z", "at lines 1, 3"),
        (b"a\n\tif x:\n", "    if x:", "z", "line 2 differs from it only in spaces"),
        (b"abc", "x", "y", "does not occur"),
        (b"abc", "", "y", "is empty"),
        (b"abc", "b", "b", "the same"),
        (b"abc", "b", "[... 900 characters omitted ...]", "notice"),
    ],
)
def test_an_edit_changes_only_what_it_names_or_says_why_not(project, call, before, old, new, after):
    target = project.write("a.txt", before)
    result = call("edit", path="a.txt", old=old, new=new)
    if isinstance(after, bytes):
        assert result.ok and target.read_bytes() == after
    else:
        assert after in result.detail and target.read_bytes() == before


def test_replace_all_changes_every_occurrence_and_counts_them(project, call):
    target = project.write("a", b"x\r\nx\nx x")
    assert "replaced 4 occurrences" in call("edit", path="a", old="x", new="y\nz", replace_all=True).for_model()
    assert target.read_bytes() == b"y\r\nz\r\ny\nz\ny\nz y\nz"


@pytest.mark.parametrize("old", [b"cr\xe8me", "a".encode("utf-16"), b"\x89PNG\0"])
def test_a_file_that_is_not_utf8_is_not_written_over(project, call, old):
    target = project.write("a", old)
    assert "UTF-8" in call("write", path="a", content="creme").detail and target.read_bytes() == old


def test_a_write_says_when_it_drops_crlf_or_a_bom(project, call):
    project.write("a", b"\xef\xbb\xbfa\r\n")
    told = call("write", path="a", content="b\n").for_model()
    assert "CRLF" in told and "BOM" in told and call("write", path="a", content="c\n").notes == ()


def test_deleting_a_link_leaves_what_it_leads_to(project, call):
    project.write("d/file", "kept")
    for name, target in (("inside", "d/file"), ("folder", "d"), ("out", project.outside), ("dangling", "nothing")):
        (project.root / name).symlink_to(target)
        assert call("delete", path=name).for_model() == f"[deleted {name}]"
    assert "not empty" in call("delete", path="d").detail and files(project) == {"d/file": b"kept"}
    assert call("delete", path="d/file").ok and call("delete", path="d/").for_model() == "[deleted d/]"
    assert "No such file" in call("delete", path="d").detail
    assert_receipts(project.log)


def test_a_move_renames_a_large_file_or_a_folder_for_one_pin(project, call, shown):
    large = project.write("d/large", os.urandom(10 << 20))
    project.write("d/sub/run").chmod(0o750)
    (project.root / "d/empty").mkdir()
    inode = large.stat().st_ino
    assert call("move", path="d", to="e/f").ok and len(shown) == 1 and len(shown[0]) < 12
    assert "move d/large to e/f/large" in shown[0] and os.listdir(project.root) == ["e"]
    assert (project.root / "e/f/large").stat().st_ino == inode and (project.root / "e/f/empty").is_dir()
    assert (project.root / "e/f/sub/run").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    ("intent", "args", "cause"),
    [
        ("move", {"path": "a", "to": "d/b"}, "already exists"),
        ("move", {"path": "a", "to": "./a"}, "both names"),
        ("move", {"path": "a", "to": "d"}, "whole new path"),
        ("move", {"path": "a", "to": "new/"}, "whole new path"),
        ("move", {"path": "d", "to": "d/in"}, "into itself"),
        ("move", {"path": "missing", "to": "b"}, "No such file"),
        ("move", {"path": "d/.env", "to": "plain"}, "hidden"),
        ("move", {"path": "d", "to": "e"}, "hidden"),
        ("move", {"path": "a", "to": "jailbind.toml"}, "protected"),
        ("move", {"path": "a", "to": "../outside/a"}, "within"),
        ("delete", {"path": "d/.env"}, "hidden"),
        ("delete", {"path": "."}, "own name"),
        ("delete", {"path": "d/.."}, "own name"),
        ("patch", {"patch": "--- /dev/null\n+++ b/../outside/a\n@@\n+x\n"}, "within"),
        ("patch", {"patch": "--- a/d/.env\n+++ b/d/.env\n@@\n-guess\n+x\n"}, "hidden"),
        ("patch", {"patch": "diff --git a/d/.env b/c\ncopy from d/.env\ncopy to c\n"}, "hidden"),
        ("patch", {"patch": "diff --git a/l b/l\nnew file mode 120000\n"}, "link"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_pin(project, call, shown, intent, args, cause):
    for name in ("a", "d/b", "d/.env"):
        project.write(name, name)
    before = files(project)
    assert cause in call(intent, **args).detail
    assert (files(project), shown, os.listdir(project.outside)) == (before, [], [])


@pytest.mark.parametrize("order", ["approve all first", "approve and run each"])
def test_edits_of_one_file_that_wait_together_all_land_for_one_approval_each(project, order):
    target, binder = project.write("a", "1\n2\n3\n"), project.binder()
    calls = [("edit_repo_file", {"path": "a", "old": old, "new": f"{old}!"}) for old in "132"]
    ids = [binder.dispatch(*each).approval for each in calls]
    if order == "approve all first":
        for pin in ids:
            Pins().approve(Pins().find(pin))
        assert all(binder.dispatch(*each).ok for each in calls)
    else:
        assert [project.cli("approve", pin, "--yes", "--run").returncode for pin in ids] == [0, 0, 0]
    assert target.read_text() == "1!\n2!\n3!\n" and not list(Pins().latest(9, 1 << 20))


@pytest.mark.parametrize("second", [{"old": "1", "new": "one"}, {"content": "1\n2\n3!\n"}])
def test_an_approval_does_not_pass_to_an_edit_that_overlaps_or_to_a_whole_write(project, second):
    target, binder = project.write("a", "1\n2\n3\n"), project.binder()
    first = "edit_repo_file", {"path": "a", "old": "1", "new": "1!"}
    calls = [first, ("edit_repo_file" if "old" in second else "write_repo_file", {"path": "a", **second})]
    for each in calls:
        Pins().approve(Pins().find(binder.dispatch(*each).approval))
    assert [binder.dispatch(*each).error for each in calls] == [None, "approval_required"]
    assert target.read_text() == "1!\n2\n3\n"


def test_an_approved_edit_reads_only_the_latest_of_many_waiting_pins(project, monkeypatch):
    project.write("a", "1\n")
    binder, read, parse = project.binder(), [], Pin.from_json
    for number in range(60):
        binder.dispatch("edit_repo_file", {"path": "a", "old": "1", "new": f"{number}!"})
    monkeypatch.setattr(Pin, "from_json", lambda text: read.append(text) or parse(text))
    assert binder.dispatch("edit_repo_file", {"path": "a", "old": "1", "new": "2"}, approver=lambda pin: True).ok
    assert 0 < len(read) < 40


def test_a_policy_can_narrow_where_files_are_deleted(project):
    binder = project.binder('tools.rm = { id = 1, builtin = "delete", gate = "open", args.path.within = ["docs"] }')
    project.write("docs/a"), project.write("b"), (project.root / "link").symlink_to("docs/a")
    assert [binder.dispatch("rm", {"path": path}).ok for path in ("b", "link", "docs/a")] == [False, False, True]


CODE = b"def f():\n    return 1\n\n\ndef g():\n    return 1\n"
G_IS_2 = b"def f():\n    return 1\n\n\ndef g():\n    return 2\n"
HEAD = "--- a/m\n+++ b/m\n"
ENVELOPE = "*** Begin Patch\n*** Update File: m\n{}*** End Patch\n"


@pytest.mark.parametrize(
    ("before", "text", "after"),
    [
        (CODE, HEAD + "@@ -40,9 +40,1 @@\n def g():\n-    return 1\n+    return 2\n", G_IS_2),
        (CODE, "```diff\n--- m\n+++ m\n@@ ... @@\n\ndef g():\n-    return 1\n+    return 2\n\n```\n", G_IS_2),
        (CODE, HEAD + "@@ -6 +6 @@\n-    return 1\n+    return 2", G_IS_2),
        (CODE, (HEAD + "@@\n def g():  \n-    return 1\n+    return 2\n").replace("\n", "\r\n"), G_IS_2),
        (CODE, ENVELOPE.format("@@ def g():\n-    return 1\n+    return 2\n"), G_IS_2),
        (CODE, ENVELOPE.format("-    return 1\n+    return 2\n*** End of File\n"), G_IS_2),
        (b"", HEAD + "@@ -1,0 +1,5 @@\n+a\n", b"a\n"),
        (b"a\nb\nc\n", HEAD + "@@\n-c\n+C\n@@\n-a\n+A\n", b"A\nb\nC\n"),
        (b"a\nb\nc\n", HEAD + "@@\n-a\n+A\n b\n@@\n b\n-c\n+C\n", b"A\nb\nC\n"),
        (b"\xef\xbb\xbfa\r\nb", HEAD + "@@\n-a\n+A\n b\n+c\n", b"\xef\xbb\xbfA\r\nb\r\nc"),
        (b"a\n-- x\n", HEAD + "@@ -1,2 +1,2 @@\n a\n--- x\n+++ y\n", b"a\n++ y\n"),
        (b"a\n", HEAD + "@@ -1 +1 @@\n-a\n+b\n-- \n2.39.5\n", b"b\n"),
        (CODE, HEAD + "@@ -40 +40 @@\n-    return 1\n+    return 2\n", "more than once, at lines 2, 6"),
        (CODE, HEAD + "@@\n-def f():\n+def F():\n@@ -5 +5 @@\n-def h():\n", "hunk 2 of 2 (@@ -5 +5 @@) does not apply"),
        (CODE, HEAD + "@@\n def g():\n+    x = 1\n    y = 2\n", "no line '   y = 2'"),
        (CODE, ENVELOPE.format("@@ def h():\n-    return 1\n"), "'def h():', is not in the file"),
        (CODE, "*** Begin Patch\n*** Update File: m\n-def f():\n", "truncated"),
        (CODE, "*** Begin Patch\n*** Add File: m\n+x\n*** End Patch", "already exists"),
        (CODE, "--- a/m\n+++ /dev/null\n@@\n-def f():\n", "holds more than"),
        (CODE, "change the 1 to a 2", "names no file"),
        (b"\xe8\na\n", HEAD + "@@\n-a\n+é\n", "other than UTF-8"),
    ],
)
def test_a_patch_as_models_write_it_applies_or_names_its_fault(project, call, before, text, after):
    target = project.write("m", before)
    result = call("patch", patch=text)
    if isinstance(after, bytes):
        assert result.ok and target.read_bytes() == after, result.detail
    else:
        assert after in result.detail and target.read_bytes() == before


def test_a_patch_over_several_files_is_one_pin_and_whole(project, call, shown):
    for name in ("a", "old/b", "c"):
        project.write(name, "1\n")
    before, text = (
        files(project),
        textwrap.dedent("""\
        *** Begin Patch
        *** Add File: new/n
        +x

        +y
        *** Delete File: a
        *** Update File: old/b
        *** Move to: b
        @@
        -1
        +2
        *** Update File: c
        -WRONG
        +3
        *** End Patch
    """),
    )
    assert call("patch", patch=text).detail.startswith("c: hunk 1 of 1") and files(project) == before
    assert call("patch", patch=text.replace("WRONG", "1")).ok and len(shown) == 1
    assert files(project) == {"new/n": b"x\n\ny\n", "b": b"2\n", "c": b"3\n"} and not (project.root / "old").exists()


def test_gits_own_patches_apply_byte_for_byte(project, call):
    text = "".join(f"line {number}\n" for number in range(30))
    for name in ("with space", "é", "moved", "gone", "run"):
        project.write(name, f"{name}\n{text * (name == 'moved')}")
    project.git("init", "-q"), project.git("add", "."), project.git("commit", "-qm", "one")
    project.write("with space", "no newline"), project.write("é", b"crlf\r\n"), project.write("empty")
    project.write("to here", f"edited\n{text}"), (project.root / "run").chmod(0o755)
    project.git("rm", "-q", "moved", "gone"), project.git("add", ".")
    wanted = project.git("write-tree")
    project.git("diff", "--cached", "-M", f"--output={project.outside}/patch")
    project.git("reset", "-q", "--hard")
    result = call("patch", patch=(project.outside / "patch").read_bytes().decode())
    project.git("add", ".")
    assert project.git("write-tree") == wanted, result.detail


def test_any_correct_diff_gives_its_new_side(project):
    chance, words = random.Random(0), [b"a\n", b"b\n", b"\n", b"-- x\n", b"++ y\n", b"c\r\n", b"@@\n", b" \n"]
    for _ in range(150):
        old, new = (b"".join(chance.choices(words, k=chance.randrange(25))) + chance.choice([b"", b"z"]) for _ in "12")
        project.write("old", old), project.write("new", new)
        project.unjailed(["sh", "-c", "diff -u old new > patch"])
        if old != new:
            (section,) = patch.parse((project.root / "patch").read_bytes().decode())
            assert hunks.applied("old", old, section.hunks) == new
