"""The built-in read: a cat that is started ahead, has no grant in the workspace, and is handed its file."""

import os
import sys
import threading

import pytest
from jail.probing import LISTENER, keeper_of
from support import JAILBIND, REPOSITORY, wait_until

from jailbind.errors import ReceiptUnwritable


def read(binder, path):
    return binder.dispatch("read_repo_file", {"path": path})


def waiting_cats(pools):
    return [process for process in keeper_of(pools).children(recursive=True) if process.cmdline()[:1] == ["cat"]]


@pytest.mark.skipif(not LISTENER, reason="without a listener nothing is started ahead")
def test_a_waiting_cat_knows_no_name_and_gets_no_file_without_its_started_line(project, pools, monkeypatch):
    project.write("a", "first\n"), project.write("b", "second\n")
    binder = project.binder()
    assert read(binder, "a").stdout == "first\n"
    (cat,) = wait_until(lambda: waiting_cats(pools))
    assert (cat.cmdline(), cat.open_files()) == (["cat", "--", "/proc/self/fd/0"], [])
    append = binder.log.append

    def failing(*arguments, **options):
        if "started" in ascii(arguments).lower():
            assert not any(process.open_files() for process in wait_until(lambda: waiting_cats(pools)))
            raise ReceiptUnwritable("the disk is full")
        return append(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(binder.log, "append", failing)
        assert ((refused := read(binder, "b")).error, refused.stdout) == ("receipt_unwritable", "")
    assert read(binder, "b").stdout == "second\n"
    started = project.receipts()[-2]
    assert (started["argv"][-1].removeprefix("./"), "handed-file" in started["layers"]) == ("b", True)


def test_each_read_gets_its_own_file_and_leaks_no_descriptor(project, pools):
    names = [project.write(f"f{number}", f"{number}\n").name for number in range(40)]
    binder = project.binder()
    read(binder, names[0])
    assert [read(binder, name).stdout for name in names] == [f"{number}\n" for number in range(40)]
    held = [file.path for process in keeper_of(pools).children() for file in _open_files(process)]
    assert [path for path in held if path.startswith(f"{project.root}/")] == []


def _open_files(process):
    # A warden is not dumpable, so only root can look.
    return wait_until(lambda: process.status() == "sleeping") and process.open_files() if os.geteuid() == 0 else []


def test_a_file_that_is_saved_by_rename_is_always_read_whole(project):
    versions, stop = ["old\n" * 100, "new\n" * 100], threading.Event()
    project.write("f", versions[0])

    def save():
        while not stop.wait(0.0005):
            versions.reverse()
            project.write("next", versions[0]).rename(project.root / "f")

    binder = project.binder()
    (saver := threading.Thread(target=save)).start()
    try:
        seen = {read(binder, "f").stdout for _ in range(150)}
    finally:
        stop.set()
        saver.join()
    assert seen == set(versions)


@pytest.mark.parametrize("denied", ["ptrace=EPERM", "close_range=ENOSYS"])
def test_a_read_works_where_nothing_can_be_traced_or_made_ahead(project, denied):
    project.write("a", "text\n")
    outer = [sys.executable, REPOSITORY / "tests/jail/outer.py", "errno", denied, "--"]
    assert project.unjailed([*outer, *JAILBIND, "call", "read_repo_file", "path=a"]).stdout == "text\n"
