"""Patches as models really send them, through the default table, with and without a draft."""

import os
import re

import pytest

from jailbind import Drafts

FUNCTIONS = "".join(f"def {name}():\n    return 1\n\n" for name in ("a", "b", "c"))
CLASSES = "class Items:\n    n = 1\nclass Item:\n    n = 1\n"
ONE = "@@ -1 +1 @@\n-1\n+2\n"


def envelope(text):
    return f"*** Begin Patch\n{text}*** End Patch\n"


def returning(name, value):
    return f"@@ def {name}():\n-    return 1\n+    return {value}\n"


def tree(root):
    found = {str(path.relative_to(root)): path for path in root.rglob("*")}
    return {name: path.read_bytes().decode("latin-1") for name, path in found.items() if path.is_file()}


CASES = {
    "hunks out of order": (
        {"m": FUNCTIONS},
        envelope("*** Update File: m\n" + returning("b", 2) + returning("a", 3)),
        {"m": FUNCTIONS.replace("1", "3", 1).replace("1", "2", 1)},
    ),
    "two hunks in one function": (
        {"m": "def f():\n x\n y\n x\ndef f_too():\n x\n"},
        envelope("*** Update File: m\n@@ def f\n- y\n+ Y\n@@ def f\n- x\n+ X\n"),
        {"m": "def f():\n x\n Y\n X\ndef f_too():\n x\n"},
    ),
    "a header that is the start of another name": (
        {"m": CLASSES},
        envelope("*** Update File: m\n@@ class Item\n-    n = 1\n+    n = 2\n"),
        {"m": "class Items:\n    n = 1\nclass Item:\n    n = 2\n"},
    ),
    "a wrong number and the function's name": (
        {"m": FUNCTIONS},
        "--- a/m\n+++ b/m\n@@ -70,1 +70,1 @@ def b():\n-    return 1\n+    return 2\n",
        {"m": FUNCTIONS.replace("b():\n    return 1", "b():\n    return 2")},
    ),
    "a number that fits another function than the one named": (
        {"m": FUNCTIONS},
        "--- a/m\n+++ b/m\n@@ -2,1 +2,1 @@ def b():\n-    return 1\n+    return 2\n",
        {"m": FUNCTIONS.replace("b():\n    return 1", "b():\n    return 2")},
    ),
    "only the function's name": (
        {"m": FUNCTIONS},
        "--- a/m\n+++ b/m\n" + returning("c", 2),
        {"m": FUNCTIONS.replace("c():\n    return 1", "c():\n    return 2")},
    ),
    "a function that is not there": ({"m": "1\n"}, "--- a/m\n+++ b/m\n@@ -9 +9 @@ def gone():\n-1\n+2\n", {"m": "2\n"}),
    "prose around it": ({"m": "1\n"}, f"Here:\n\n--- a/m\n+++ b/m\n{ONE}\nThat mends it.\n", {"m": "2\n"}),
    "a list after the fence": ({"m": "1\n"}, f"```diff\n--- a/m\n+++ b/m\n{ONE}```\n- now 2\n", "outside any hunk"),
    "a fence between hunks": (
        {"m": "1\nx\n"},
        f"```\n--- a/m\n+++ b/m\n{ONE}```\n```\n@@\n-x\n+y\n```",
        {"m": "2\ny\n"},
    ),
    "counts that are too low": ({"m": "1\nx\ny\n"}, f"--- a/m\n+++ b/m\n{ONE}x\n-y\n", {"m": "2\nx\n"}),
    "one prefix": ({"m": "1\n"}, f"--- m\n+++ b/m\n{ONE}", {"m": "2\n"}),
    "the same prefix twice": ({"m": "1\n"}, f"--- a/m\n+++ a/m\n{ONE}", {"m": "2\n"}),
    "a real folder named a": ({"a/m": "1\n", "m": "1\n"}, f"--- a/m\n+++ a/m\n{ONE}", {"a/m": "2\n", "m": "1\n"}),
    "git's other prefixes": ({"m": "1\n"}, f"diff --git i/m w/m\n--- i/m\n+++ w/m\n{ONE}", {"m": "2\n"}),
    "two trees": ({"m": "1\n"}, f"diff -ru old/m new/m\n--- old/m\t2020\n+++ new/m\t2020\n{ONE}", {"m": "2\n"}),
    "a backup's name": ({"m": "1\n"}, f"--- m.orig\n+++ m\n{ONE}", {"m": "2\n"}),
    "a time after spaces": (
        {"m": "1\n"},
        f"--- m  2024-01-01 10:00:00.0 +0000\n+++ m  2024-01-02 10:00:00.0 +0000\n{ONE}",
        {"m": "2\n"},
    ),
    "a new file without a hunk's header": ({}, "--- /dev/null\n+++ b/n\n+1\n+2\n", {"n": "1\n2\n"}),
    "git's headers inside the envelope": (
        {"m": "1\n"},
        envelope(f"*** Update File: m\n--- a/m\n+++ b/m\n{ONE}"),
        {"m": "2\n"},
    ),
    "a unified diff inside the envelope": ({"m": "1\n"}, envelope(f"--- a/m\n+++ b/m\n{ONE}"), {"m": "2\n"}),
    "no first line": ({"m": "1\n"}, "*** Update File: m\n-1\n+2\n*** End Patch", {"m": "2\n"}),
    "a here-document": (
        {"m": "1\n"},
        "apply_patch <<'EOF'\n" + envelope("*** Update File: ./m\n@@\n-1\n+2\n") + "EOF\n",
        {"m": "2\n"},
    ),
    "deleted and added again": ({"m": "1\n"}, envelope("*** Delete File: m\n*** Add File: m\n+2\n"), {"m": "2\n"}),
    "a new file that starts with an empty line": ({}, envelope("*** Add File: n\n\n+1\n"), {"n": "\n1\n"}),
    "a name in another case": (
        {"m": "1\n"},
        envelope("*** Update File: m\n*** Move to: M\n"),
        {"M": "1\n"},
    ),
    "a mistyped name": ({"m": "1\n"}, envelope("*** Update File: n\n@@\n+2\n"), "No such file"),
    "a mistyped name and a number": ({"m": "1\n"}, "--- a/n\n+++ b/n\n@@ -1,0 +2 @@\n+2\n", "No such file"),
    "a new file as diff -N writes it": ({}, "--- a/n\n+++ b/n\n@@ -0,0 +1 @@\n+2\n", {"n": "2\n"}),
    "a move onto a file": ({"m": "1\n", "n": "1\n"}, f"--- a/m\n+++ b/n\n{ONE}", "already exists"),
    "a file becomes a folder": (
        {"m": "1\n"},
        envelope("*** Update File: m\n*** Move to: m/main\n*** Add File: m/deep/n\n+2\n"),
        {"m/main": "1\n", "m/deep/n": "2\n"},
    ),
    "a folder becomes a file": (
        {"d/e/m": "1\n"},
        "--- /dev/null\n+++ b/d\n@@\n+2\n--- a/d/e/m\n+++ /dev/null\n@@\n-1\n",
        {"d": "2\n"},
    ),
    "a file in the way": ({"m": "1\n"}, envelope("*** Add File: m/n\n+2\n"), "folder"),
    "a new file in the way": ({}, envelope("*** Add File: m\n+1\n*** Add File: m/n\n+2\n"), "folder"),
    "a folder in the way": ({"d/m": "1\n"}, envelope("*** Add File: d\n+2\n"), "folder"),
    "a hidden name under a file that goes": (
        {"m": "1\n"},
        envelope("*** Delete File: m\n*** Add File: m/.env\n+2\n"),
        "hidden",
    ),
    "a way out under a file that goes": (
        {"m": "1\n"},
        envelope("*** Delete File: m\n*** Add File: m/../../n\n+2\n"),
        "within",
    ),
    "a copy of a file that changes too": (
        {"m": "1\n"},
        f"diff --git a/m b/m\n--- a/m\n+++ b/m\n{ONE}diff --git a/m b/n\ncopy from m\ncopy to n\n",
        {"m": "2\n", "n": "1\n"},
    ),
    "CRLF, a BOM and no last newline": (
        {"m": "\xef\xbb\xbf1\r\nx"},
        envelope("*** Update File: m\n-1\n+2\n x\n+y\n"),
        {"m": "\xef\xbb\xbf2\r\nx\r\ny"},
    ),
    "Latin-1 elsewhere in the file": ({"m": "1\n\xe9\n"}, f"--- a/m\n+++ b/m\n{ONE}", {"m": "2\n\xe9\n"}),
}


# A draft differs from the workspace only in how it holds names.
OF_NAMES = [case for case in CASES if re.search("folder|way|again|case", case)]


@pytest.mark.parametrize(("case", "draft"), [(case, None) for case in CASES] + [(case, "fix") for case in OF_NAMES])
def test_a_patch_does_what_was_meant_or_nothing(project, case, draft):
    before, text, after = CASES[case]
    for name, content in before.items():
        project.write(name, content.encode("latin-1"))
    binder = project.binder(approver=lambda pin: True, draft=draft)
    result = binder.dispatch("patch_repo", {"patch": text})
    if draft and result.ok:
        Drafts(binder).review(draft).apply()
    if isinstance(after, str):
        assert result.outcome is None and after in result.detail and tree(project.root) == before
    else:
        assert result.ok and tree(project.root) == after, result.detail


def test_gits_patch_deletes_a_link_and_copies_an_executable(project):
    project.write("run", "1\n").chmod(0o755), (project.root / "link").symlink_to("run")
    text = (
        "diff --git a/link b/link\ndeleted file mode 120000\n--- a/link\n+++ /dev/null\n@@ -1 +0,0 @@\n-run\n"
        "\\ No newline at end of file\ndiff --git a/run b/too\ncopy from run\ncopy to too\n"
    )
    result = project.binder(approver=lambda pin: True).dispatch("patch_repo", {"patch": text})
    assert sorted(os.listdir(project.root)) == ["run", "too"], result.detail
    assert os.access(project.root / "too", os.X_OK)
