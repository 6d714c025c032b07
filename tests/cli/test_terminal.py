import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jailbind.cli.terminal import TerminalText

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
PIECES = [b"\x1b", b"[", b"]", b"31", b"0", b";", b"m", b"K", b"6n", b"\x07", b"\r", b"\n", b"\xc2", b"\x9b", b"a"]


def shown(chunks):
    text = TerminalText()
    return [*map(text.feed, chunks), text.feed(b"", final=True)]


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("naïve\t日本\r\n".encode(), "naïve\t日本\n"),
        (b"\x1b[01;31m\x1b[Kred\x1b[m\x1b[K", "\x1b[01;31mred\x1b[m"),
        (b"\x1b[38;2;1;2;3mx", "\x1b[38;2;1;2;3mx\x1b[0m"),
        (b"\x1b[8mconcealed", r"\x1b[8mconcealed"),
        (b"\x1b[>4;2m", r"\x1b[>4;2m"),
        (b"a\bb\x05\x1bZ", r"a\x08b\x05\x1bZ"),
        ("\u202eabc".encode(), r"\u202eabc"),
        (b"cut\x1b[3", r"cut\x1b[3"),
    ],
)
def test_what_is_shown(data, text):
    assert "".join(shown([data])) == text


def test_a_colour_cut_in_two_still_colours():
    assert shown([b"\x1b[3", b"1ma", b"b\x1b[0m"]) == ["", "\x1b[31ma\x1b[0m", "\x1b[31mb\x1b[0m", ""]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=30))
def test_no_cutting_lets_a_control_through_or_changes_the_text(chunks):
    parts = shown(chunks)
    plain = "".join(COLOUR.sub("", part) for part in parts)
    assert plain.replace("\n", "").replace("\t", "").isprintable()
    assert plain == COLOUR.sub("", "".join(shown([b"".join(chunks)])))
    for part in parts:
        assert COLOUR.findall(part)[-1:] in ([], ["\x1b[0m"], ["\x1b[m"], ["\x1b[00m"])
