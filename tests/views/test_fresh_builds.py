"""Build tools trust times, so no output that is kept may look newer than content that it was not built from."""

import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from support import wait_until

from jailbind.fs.change import Change

POLICY = """
    [profiles.copy]
    extends = "process"
    workspace = "copy"
    cache = true
    env = { CACHE = "{cache}" }
    keep = ["*.out", "__pycache__"]
    [profiles.direct]
    extends = "process"
    cache = true
    env = { CACHE = "{cache}" }
"""
PYTHON = shutil.which("python3", path="/usr/bin:/bin")
pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def change(binder, path, text):
    content = None if text is None else text.encode()
    binder.draft.record([Change(path=path, before=binder.draft.state_of(path), content=content)])


def build(binder, first="true"):
    return binder.execute("copy", ["sh", "-c", f"{first}; make -s && cat built.out"]).stdout


@pytest.fixture(autouse=True)
def sources(project):
    project.write("Makefile", "built.out: source\n\tcp source built.out\n")
    os.utime(project.write("source", "old"), (10**9, 10**9))


def test_a_file_saved_while_its_earlier_content_is_built_is_built_again(project):
    binder, cache = project.binder(POLICY), Path(os.environ["XDG_CACHE_HOME"])
    script = 'touch "$CACHE/started"; until [ -e "$CACHE/saved" ]; do sleep 0.01; done; make -s; cat built.out'
    thread = threading.Thread(target=binder.execute, args=("copy", ["sh", "-c", script]))
    thread.start()
    wait_until(lambda: list(cache.rglob("started")))
    project.write("source", "new")
    time.sleep(0.02)
    next(cache.rglob("started")).with_name("saved").touch()
    thread.join()
    assert list(cache.rglob("kept-*/0"))
    assert binder.execute("copy", ["sh", "-c", script]).stdout == "new"


def test_a_file_that_comes_back_with_its_old_time_is_built_again(project):
    binder = project.binder(POLICY, draft="fix")
    change(binder, "source", "new")
    assert build(binder) == "new"
    change(binder, "source", None)
    assert build(binder) == ""
    change(binder, "source", "old")
    assert build(project.binder(POLICY, draft="fix")) == "old"


def test_what_the_person_builds_in_the_workspace_does_not_pass_for_the_drafts(project):
    binder = project.binder(POLICY, draft="fix")
    change(binder, "source", "new")
    assert build(binder) == "new"
    time.sleep(0.02)
    project.unjailed(["make"], check=True)
    assert build(binder) == "new"


def test_the_drafts_files_keep_the_order_in_which_they_were_written(project):
    for names in (("built.out", "source"), ("source", "built.out")):
        binder = project.binder(POLICY, draft=names[0])
        for name in names:
            change(binder, name, name)
            time.sleep(0.02)
        assert build(binder) == names[1]
        shutil.rmtree(os.environ["XDG_CACHE_HOME"])


def test_stale_output_in_the_workspace_stays_stale_when_it_comes_back(project):
    os.utime(project.write("built.out", "stale"), (500, 500))
    drafted, plain = project.binder(POLICY, draft="fix"), project.binder(POLICY)
    change(drafted, "built.out", None)
    assert (build(drafted), build(plain)) == ("old", "old")


def test_python_sees_each_edit_of_one_size_within_a_second(project):
    binder = project.binder(POLICY, draft="fix")
    for number in range(4):
        change(binder, "module.py", f"print({number})")
        assert binder.execute("copy", [PYTHON, "-Sc", "import module"]).stdout == f"{number}\n"
        if number != 2:
            change(binder, "module.py", None)
            assert binder.execute("copy", ["true"]).ok


def test_output_in_the_cache_is_built_again_for_another_tree(project):
    project.write("Makefile", "$(O)/built: source\n\tcp source $@; echo building\n")
    binder = project.binder(POLICY, draft="fix")
    argv = ["sh", "-c", 'make -s O="$CACHE"; cat "$CACHE/built"']
    for text in ("new", "old", "new"):
        change(binder, "source", text)
        assert binder.execute("direct", argv).stdout == f"building\n{text}"
        time.sleep(0.02)
    change(binder, "source", "old")
    assert [binder.execute("direct", argv).stdout for _ in range(2)] == ["building\nold", "old"]
