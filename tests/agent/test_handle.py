import asyncio
import json
import threading

import pytest
from agent.scripted import chat, messages, responses, verdicts
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SHARED_DATA, wait_until

from jailbind import JailbindError, assert_receipts
from jailbind.agent.relay import Relay, RunHalted

READ = ("read_repo_file", {"path": "README.md"})
WRITE = ("write_repo_file", {"path": "README.md", "content": "new\n"})
every_format = pytest.mark.parametrize("form", [chat, responses, messages])


def answers(replies):
    """(id, text) of each reply, whatever the format."""
    if replies and replies[0].get("role") == "user":
        (message,) = replies
        return [(block["tool_use_id"], block["content"]) for block in message["content"]]
    return [(r.get("tool_call_id", r.get("call_id")), r.get("content", r.get("output"))) for r in replies]


def shared_lines(name):
    if not (SHARED_DATA / name).exists():
        pytest.skip(f"the outside data {name} is not beside this checkout")
    return (SHARED_DATA / name).read_text().splitlines()


def test_each_format_gets_its_own_reply(repo):
    binder, gone = repo.binder(), ("write_repo_file", {})
    refusal = "refused: invalid_arguments: path is missing; was the call truncated?"
    assert binder.handle(chat(READ)) == [{"role": "tool", "tool_call_id": "call_1", "content": "hello\n"}]
    assert binder.handle(responses(READ)) == [
        {"type": "function_call_output", "call_id": "call_1", "output": "hello\n"}
    ]
    blocks = [
        {"type": "tool_result", "tool_use_id": "call_1", "content": "hello\n", "is_error": False},
        {"type": "tool_result", "tool_use_id": "call_2", "content": refusal, "is_error": True},
    ]
    assert binder.handle(messages(READ, gone)) == [{"role": "user", "content": blocks}]


@every_format
def test_no_call_no_reply(repo, form):
    assert repo.binder().handle(form(text="Done.")) == []
    assert not repo.log.exists()


@pytest.mark.parametrize(
    "wrong",
    [None, "text", [], {}, {"error": {}}, {"choices": []}, {"choices": [{"delta": {}}]}, chat(READ)["choices"][0]],
)
def test_a_part_of_a_response_is_an_error(repo, wrong):
    with pytest.raises(JailbindError, match="expected a whole"):
        repo.binder().handle(wrong)


@pytest.mark.parametrize("arguments", ["", " ", "null", "{}", '{"path": null}', None, {}])
def test_no_arguments(repo, arguments):
    response = chat(("list_repo_dir", ""), ("read_repo_file", {"path": "README.md", "offset": None, "limit": None}))
    response["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = arguments
    assert answers(repo.binder().handle(response)) == [("call_1", "README.md\n"), ("call_2", "hello\n")]


@every_format
@pytest.mark.parametrize(
    "name", ["functions.read_repo_file", "read_repo_file<|channel|>commentary", "functionshell", "run_shell", ""]
)
def test_a_near_name_is_unknown_and_halts(repo, form, name):
    binder = repo.binder()
    assert answers(binder.handle(form((name, READ[1])))) == [("call_1", "refused: unknown_intent")]
    binder.handle(form(READ))
    assert verdicts(repo.receipts()) == [(name, "unknown_intent"), ("read_repo_file", "run_halted")]


def test_a_dotted_key_does_not_load(repo):
    with pytest.raises(JailbindError, match=r"fs\.read"):
        repo.binder('[tools."fs.read"]\nid = 1\ndescription = "d"\nprofile = "reader"\nargv = ["true"]')


@every_format
def test_a_mixed_batch(repo, form):
    batch = form((*READ, "a"), (*WRITE, "b"), (*READ, "a"), ("multi_tool_use.parallel", {}, "c"), (*READ, "d"))
    replies = answers(repo.binder().handle(batch))
    assert [call_id for call_id, _ in replies] == ["a", "b", "a", "c", "d"]
    ends = ["exited", "approval_required", "exited", "unknown_intent", "run_halted"]
    assert [end for _, end in verdicts(repo.receipts())] == ends
    assert [line["call"] for line in repo.receipts() if line["event"] != "finished"] == [1, 2, 3, 4, 5]
    assert all(end in text or text == "hello\n" for end, (_, text) in zip(ends, replies, strict=True))
    assert (repo.root / "README.md").read_text() == "hello\n"


def test_one_approval_does_not_cover_a_repeated_id(repo):
    decisions, threads = iter([True, False]), []

    def approver(pin):
        threads.append(threading.current_thread())
        return next(decisions)

    other = ("write_repo_file", {"path": "README.md", "content": "other\n"}, "same")
    repo.binder(approver=approver).handle(chat((*WRITE, "same"), other))
    assert [end for _, end in verdicts(repo.receipts())] == ["exited", "approval_required"]
    assert (repo.root / "README.md").read_text() == "new\n"
    assert threads == [threading.current_thread()] * 2


@pytest.mark.parametrize(
    "arguments",
    [
        '{"path": "README.md", "content": "half',
        '{"path": "README.md"}',
        '{"path": "README.md", "content": "a", "content": "b"}',
        '{"path": "README.md", "content": "a"}{}',
        '{"path": "README.md", "content": NaN}',
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_broken_arguments_are_not_repaired(repo, naps, arguments):
    ((_, text),) = answers(repo.binder(naps).handle(chat(("write", arguments))))
    assert text.startswith("refused: invalid_arguments") and "truncated" in text
    assert (repo.root / "README.md").read_text() == "hello\n"


@every_format
def test_the_last_call_of_a_cut_response_does_not_run(repo, naps, form):
    binder, calls = repo.binder(naps), [("read", READ[1]), ("write", {"path": "README.md", "content": ""})]
    first, last = answers(binder.handle(form(*calls, cut=True)))
    assert first[1] == "hello\n" and "truncated" in last[1]
    assert (repo.root / "README.md").read_text() == "hello\n"
    binder.handle(form(*calls))
    assert (repo.root / "README.md").read_text() == ""


def test_an_unknown_name_outranks_its_broken_arguments(repo):
    repo.binder().handle(chat(("run_shell", '{"command": "l'), cut=True))
    assert verdicts(repo.receipts()) == [("run_shell", "unknown_intent")]


def test_free_text_and_namespaced_calls_are_refused(repo):
    custom = {"type": "custom_tool_call", "call_id": "a", "name": "list_repo_dir", "input": "{}"}
    spaced = {"type": "function_call", "call_id": "b", "name": "list_repo_dir", "namespace": "x", "arguments": "{}"}
    replies = repo.binder().handle({"output": [custom, spaced]})
    assert [reply["type"] for reply in replies] == ["custom_tool_call_output", "function_call_output"]
    assert verdicts(repo.receipts()) == [("list_repo_dir", "invalid_arguments"), ("x.list_repo_dir", "unknown_intent")]


def test_a_policy_can_let_the_run_go_on(repo, naps):
    binder = repo.binder(f'on_unknown = "refuse"\n{naps}')
    assert answers(binder.handle(chat(("bash", {}), ("read", READ[1]))))[1] == ("call_2", "hello\n")
    with pytest.raises(AssertionError, match="bash"):
        assert_receipts(repo.log)


def test_reads_overlap_and_a_write_is_a_barrier(repo, naps):
    nap, read = ("nap", {"seconds": 1}), ("read", READ[1])
    write = ("write", {"path": "README.md", "content": "new\n"})
    replies = answers(repo.binder(naps).handle(chat(nap, nap, read, write, read)))
    assert (replies[2][1], replies[4][1]) == ("hello\n", "new\n")
    order = [(line["call"], line["event"]) for line in repo.receipts()]
    assert order[:2] == [(1, "started"), (2, "started")]
    assert order[6:] == [(4, "started"), (4, "finished"), (5, "started"), (5, "finished")]


def test_a_wide_batch_keeps_its_order(repo):
    for number in range(40):
        repo.write(f"{number}.txt", str(number))
    batch = chat(*(("read_repo_file", {"path": f"{number}.txt"}) for number in range(40)))
    assert [text for _, text in answers(asyncio.run(repo.binder().ahandle(batch)))] == [str(n) for n in range(40)]
    started = [(line["call"], line["argv"][-1]) for line in repo.receipts() if line["event"] == "started"]
    assert started == [(number + 1, f"{number}.txt") for number in range(40)]


def test_cancelling_ends_what_runs_and_refuses_the_rest(repo, naps):
    nap = ("nap", {"seconds": 50})
    batch = chat(nap, nap, ("write", {"path": "README.md", "content": ""}), ("bash", {}))

    async def cancel():
        task = asyncio.create_task(repo.binder(naps).ahandle(batch))
        await asyncio.to_thread(wait_until, lambda: repo.log.exists() and len(repo.receipts()) == 2)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    ends = [end for _, end in verdicts(repo.receipts())]
    assert ends == ["cancelled", "cancelled", "invalid_arguments", "unknown_intent"]
    assert (repo.root / "README.md").read_text() == "hello\n"


def test_any_call_gets_one_reply(repo):
    binder = repo.binder(allow=())
    leaves = st.none() | st.booleans() | st.integers() | st.text() | st.just("read_repo_file")
    keys = st.sampled_from(["id", "type", "function", "name", "arguments", "custom"])
    values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8)

    @settings(max_examples=60)
    @given(st.lists(values, max_size=3))
    def check(calls):
        assert len(binder.handle({"choices": [{"message": {"tool_calls": calls}}]})) == len(calls)

    check()
    assert {line["event"] for line in repo.receipts()} == {"refused"}


def test_recorded_responses(repo):
    from anthropic.types import Message
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    classes = {"anthropic_messages": Message, "openai_chat": ChatCompletion, "openai_responses": Response}
    records = [json.loads(line) for line in shared_lines("provider_responses.jsonl")]
    binder = repo.binder()
    for record in records:
        replies = binder.handle(record["body"])
        assert binder.handle(classes[record["format"]].construct(**record["body"])) == replies
        assert len(answers(replies)) == record["tool_call_count"]
        assert all(isinstance(call_id, str) for call_id, _ in answers(replies))
    receipts = repo.receipts()
    assert len(receipts) == 2 * sum(record["tool_call_count"] for record in records)
    assert all(line["error"] == "unknown_intent" and line["intent"] for line in receipts)


def test_no_name_from_the_leaderboard_runs_anything(repo):
    names = shared_lines("tool_names.txt")
    replies = repo.binder().handle(chat(*((name, READ[1]) for name in names)))
    assert {text for _, text in answers(replies)} == {"refused: unknown_intent"}
    assert verdicts(repo.receipts()) == [(name, "unknown_intent") for name in names]


def test_a_relay_hands_each_reply_back_once(repo):
    relay = Relay(repo.binder(), others=["final_result"])
    relay.take([("a", *READ), ("b", "final_result", {}), ("a", "list_repo_dir", "")])
    assert (relay.reply("a"), relay.reply("a")) == ("hello\n", "README.md\n")
    for call_id in "ab":
        with pytest.raises(JailbindError, match="has not been made"):
            relay.reply(call_id)
    asyncio.run(relay.atake([("c", *READ), ("d", *READ)], "length"))
    assert "truncated" in relay.reply("c")
    with pytest.raises(RunHalted):
        relay.take([("e", "bash", "{")])
    assert verdicts(repo.receipts())[-1] == ("bash", "unknown_intent")
