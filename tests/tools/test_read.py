"""The built-in read and list."""

import os
import threading

import pytest

from jailbind import assert_receipts
from jailbind.cuts import holds_cut_notice

LINES = [f"value_{number:05} = 'some ordinary text, and an \u00e9'\n" for number in range(3000)]


@pytest.mark.parametrize(
    "content", [b"a\nb\n", b"no ending", b"\xef\xbb\xbfa\r\nb\r\n", b"x" * 30_000, "\u6587\n".encode()]
)
def test_a_small_file_is_shown_exactly(project, call, content):
    project.write("f", content)
    result = call("read_repo_file", path="f")
    assert result.stdout.encode() == content and result.for_model() == result.stdout
    assert project.receipts()[0]["argv"] == ["cat", "--", "f"]


def test_a_long_file_is_paged_to_its_end_in_whole_lines(project, call, pages):
    project.write("f", "".join(LINES))
    found = pages("read_repo_file", path="f")
    assert "".join(found) == "".join(LINES) and len(found) == 4
    first = call("read_repo_file", path="f").for_model()
    assert f"lines 1 to {found[0].count(chr(10))} of 3000" in first and holds_cut_notice(first)


@pytest.mark.parametrize("repeats", [1, 40], ids=["whole", "too large to leave the jail whole"])
def test_a_range_says_where_it_is(project, call, repeats):
    project.write("f", "".join(LINES * repeats).encode() + b"last")
    total = 3000 * repeats + 1
    result = call("read_repo_file", path="f", offset=2, limit=2, line_numbers=True)
    assert result.stdout == f"     2\t{LINES[1]}     3\t{LINES[2]}"
    assert f"lines 2 to 3 of {total}" in result.notes[0] and "offset=4" in result.notes[0]
    assert call("read_repo_file", path="f", offset=total).stdout.rstrip("\n") == "last"
    past = call("read_repo_file", path="f", offset=total + 1)
    assert (past.stdout, past.notes) == ("", (f"offset {total + 1} is past the end: there are {total} lines",))
    assert_receipts(project.log, allowed_ids={1})


def test_an_empty_file_and_an_empty_folder_are_called_so(project, call):
    project.write("f", "")
    (project.root / "d").mkdir()
    assert "empty" in call("read_repo_file", path="f").for_model()
    assert "empty" in call("list_repo_dir", path="d").for_model()


def test_a_long_line_is_clipped_and_can_be_read_on(project, call):
    project.write("f", "a" * 5000 + "b" * 100_000 + "\nshort\n")
    result = call("read_repo_file", path="f")
    assert result.stdout == "a" * 5000 + "[... 100000 characters omitted ...]\nshort\n"
    assert "offset=1 and column=5001" in result.for_model()
    assert call("read_repo_file", path="f", column=5001).stdout.startswith("[... 5000 characters omitted ...]bbb")


def test_another_encoding_is_named_even_where_the_page_does_not_show_it(project, call):
    project.write("f", b"plain\ncr\xe8me\n")
    whole, first = call("read_repo_file", path="f"), call("read_repo_file", path="f", limit=1)
    assert whole.stdout == "plain\ncr\\xe8me\n" and all("not UTF-8" in one.for_model() for one in (whole, first))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text".encode("utf-16"), "is UTF-16"),
        ("text".encode("utf-32"), "is UTF-32"),
        ("text".encode("utf-16-le"), "UTF-16"),
        (b"PK\3\4\0" + bytes(range(256)) * 20_000, "binary"),
        ("\u0442\u0435\u043a\u0441\u0442 ".encode("koi8-r") * 100, "not UTF-8"),
    ],
    ids=["utf-16", "utf-32", "no mark", "zip", "koi8"],
)
def test_what_is_not_text_gets_a_short_cause(project, call, content, cause):
    project.write("f", content)
    result = call("read_repo_file", path="f")
    assert not result.ok and cause in result.for_model() and len(result.for_model()) < 300


def test_a_listing_is_paged_and_its_names_can_be_read(project, call, pages):
    odd = ["line\nfeed", os.fsdecode(b"latin\xe9"), 'q"uo\\te', "\u6587 \u6863", "-dash"]
    for number, name in enumerate(odd):
        project.write(f"odd/{name}", str(number))
    shown = call("list_repo_dir", path="odd").stdout.splitlines()
    assert sorted(call("read_repo_file", path=f"odd/{name}").stdout for name in shown) == list("01234")
    names = [f"{number:04}{'x' * 200}" for number in range(300)]
    for name in names:
        project.write(f"many/{name}")
    assert "".join(pages("list_repo_dir", path="many")).split() == names
    assert call("list_repo_dir").stdout == "many/\nodd/\n"


def test_a_retyped_name_leads_to_the_real_file(project, call):
    project.write("re\u0301sume\u0301/9.41\u202fAM.txt", "body")
    assert call("read_repo_file", path="r\u00e9sum\u00e9/9.41 AM.txt").stdout == "body"
    assert call("read_repo_file", path="resume/9.41 AM.txt").error == "invalid_arguments"


def test_a_file_that_is_being_saved_by_rename_is_read(project, call):
    target, done = project.write("f", "whole\n"), threading.Event()

    def save():
        while not done.wait(0.001):
            project.write("f.new", "whole\n").rename(target)

    (saver := threading.Thread(target=save)).start()
    try:
        assert {call("read_repo_file", path="f").for_model() for _ in range(60)} == {"whole\n"}
    finally:
        done.set()
        saver.join()


def test_a_read_behind_a_pin_is_the_same_tool(project):
    project.write("f", b"cr\xe8me")
    policy = 'tools.look = { id = 1, builtin = "read", gate = "human" }'
    assert project.binder(policy).dispatch("look", {"path": "f"}).error == "approval_required"
    assert project.binder(policy, approver=lambda _: True).dispatch("look", {"path": "f"}).stdout == "cr\\xe8me"
