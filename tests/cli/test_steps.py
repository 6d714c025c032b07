import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jailbind import JailbindError
from jailbind.cli import steps

A, B = b'{"intent": "a"}', b'{"intent": "b", "args": {"n": 1}}'


def read(data):
    return steps.Plan(io.BytesIO(data), "plan").whole()


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (A + b"\n" + B, (1, 2)),
        (b"\xef\xbb\xbf" + A + b"\r\n\r\n \t\r\n  " + B + b" \r\n\r\n", (1, 4)),
        (b"[" + A + b"," + B + b"]", (1, 1)),
        (b"\xef\xbb\xbf\r\n [\r\n" + A + b" ,\r\n\r\n" + B + b"\r\n]\r\n", (3, 5)),
    ],
)
def test_each_form_gives_the_same_calls(data, lines):
    assert read(data) == [(lines[0], "a", None), (lines[1], "b", {"n": 1})]


def test_a_line_separator_in_a_string_is_no_newline():
    assert read('{"intent": "a\u2028b\x85"}'.encode())[0].intent == "a\u2028b\x85"


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (b'{"intent": "a", "args": {"content": "half', "ends too early"),
        (b'{"intent": "a"', "ends too early"),
        (b"{'intent': 'a'}", "is not valid JSON: .* at column 2"),
        (b'{"intent": "a", "intent": "b"}', "has the key 'intent' twice"),
        (b'{"intent": "a", "args": {"x": 1, "x": 2}}', "has the key 'x' twice"),
        (b'{"intent": "a", "arguments": {}}', "has the unknown key 'arguments'"),
        (b'{"args": {}}', "has no intent"),
        (b'"a"', "is not a JSON object"),
        (b'{"intent": NaN}', "holds NaN"),
        (b'{"intent": %s}' % (b"9" * 5000), "holds a number of more than 400 digits"),
        (b'{"intent": "\xe9"}', "is not UTF-8"),
        (b'{"intent": %s}' % (b"[" * 64 + b"]" * 64), "is nested more than 64 deep"),
        (b'{"intent": %s' % (b"[" * 100_000), "is nested more than 64 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("start", [A + b"\n", b"[" + A + b",\n"], ids=["lines", "array"])
def test_a_mistake_names_its_line_and_cause(start, second, cause):
    with pytest.raises(JailbindError, match=f"^plan, line 2: {cause}"):
        read(start + second)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", "holds no call"),
        (b"[ ]", "holds no call"),
        (A + B, "line 1: has more after the call, at column 16"),
        (b"[" + A + b"\n", "line 1: ends too early"),
        (b"[" + A + b",\n]", "line 2: is not valid JSON: a trailing comma"),
        (b"```json\n" + A + b"\n```", "line 1: is not valid JSON: remove the Markdown fence"),
        (b"// first\n" + A, "line 1: is not valid JSON: remove the comment"),
        (A + b"\r" + B, "line 1: .* not CR"),
        (b"[" + A + b"]\n" + B, "line 2: is not valid JSON: Extra data"),
        (A.decode().encode("utf-16"), "line 1: is not UTF-8"),
    ],
)
def test_a_mistake_in_the_whole(data, message):
    with pytest.raises(JailbindError, match=message):
        read(data)


def test_the_deepest_nesting_passes():
    assert len(read(b'{"intent": %s}' % (b"[" * 63 + b"]" * 63))) == 1


@pytest.mark.parametrize("limit", ["MOST_STEPS", "LARGEST_PLAN"])
def test_only_a_stream_is_without_end(monkeypatch, limit):
    monkeypatch.setattr(steps, limit, {"MOST_STEPS": 2, "LARGEST_PLAN": 40}[limit])
    lines = b"\n".join([A] * 3)
    assert len(read(A + b"\n" + A)) == 2
    for data in (lines, b"[%s]" % b",".join([A] * 3)):
        with pytest.raises(JailbindError, match="the plan passes"):
            read(data)
    assert len(list(steps.Plan(io.BytesIO(lines), "stdin").stream())) == 3


def test_an_endless_line_is_refused():
    with open("/dev/zero", "rb") as zeros, pytest.raises(JailbindError, match="line 1: is longer than 64 MiB"):
        steps.Plan(zeros, "plan").whole()


@given(st.data())
def test_a_damaged_array_is_read_as_json_reads_it_or_refused(data):
    text = b"[\n" + A + b",\n" + B + b"\n]\n"
    at = data.draw(st.integers(1, len(text)))
    text = (
        text[:at]
        + data.draw(st.sampled_from([b"", b",", b"]", b" ", b"\xff"]))
        + text[at + data.draw(st.integers(0, 60)) :]
    )
    try:
        found = read(text)
    except JailbindError:
        return
    assert [step[1:] for step in found] == [(item["intent"], item.get("args")) for item in json.loads(text)]
