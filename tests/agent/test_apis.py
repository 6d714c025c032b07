"""`agent` and `plan` over each API, through the real SDKs, and the ways in which a model fails to answer."""

import json

import pytest
from agent.scripted import chat, messages, responses

READ = ("read_repo_file", {"path": "README.md"})
APIS = {"chat": chat, "responses": responses, "anthropic": messages}
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}


def with_message(stop="stop", **message):
    return {"choices": [{"finish_reason": stop, "message": {"role": "assistant", **message}}]}


@pytest.mark.parametrize("api", APIS)
def test_a_whole_loop(repo, model, ask, api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-for-this-server")
    server = model(APIS[api](READ), APIS[api](text="It says hello."))
    status, out, _ = ask("agent", server, "--api", api, "--json", "--extra", '{"temperature": 0}')
    assert (status, json.loads(out)["answer"], server.paths) == (0, "It says hello.", [PATHS[api]] * 2)
    first, second = server.requests
    assert first["temperature"] == 0 and "read_repo_file" in json.dumps(first["tools"])
    *_, call, result = second.get("input") or second["messages"]
    assert "call_1" in json.dumps(call) and "call_1" in json.dumps(result) and "hello" in json.dumps(result)
    assert not {"authorization", "x-api-key"} & server.headers[0].keys()


@pytest.mark.parametrize("api", APIS)
def test_a_plan(repo, model, ask, api, monkeypatch):
    monkeypatch.setenv("JAILBIND_API_KEY", "key")
    server = model(APIS[api](text=json.dumps({"calls": [{"intent": READ[0], "args": READ[1]}]})))
    assert ask("plan", server, "--api", api, "--max-tokens", "99")[0] == 0
    assert json.loads((repo.root / "plan.jsonl").read_text())["intent"] == READ[0]
    assert server.requests[0]["max_output_tokens" if api == "responses" else "max_tokens"] == 99
    assert server.headers[0].get("x-api-key", server.headers[0].get("authorization")) in ("key", "Bearer key")


REFUSED = responses() | {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]}


@pytest.mark.parametrize(
    ("api", "reply", "cause"),
    [
        ("chat", with_message(content=None, refusal="No."), "refused: 'No.'"),
        ("chat", with_message("function_call_filter: MALFORMED_FUNCTION_CALL"), "MALFORMED"),
        ("chat", with_message("insufficient_system_resource", content="The tests pa"), "insufficient"),
        ("chat", with_message("tool_calls", content="Calling."), "'tool_calls'"),
        ("chat", with_message(None, content="The tests pa"), "None"),
        ("chat", (429, {"error": {"code": "insufficient_quota"}}), "insufficient_quota"),
        ("responses", REFUSED, "refused: 'No.'"),
        ("responses", responses(text="The tests pa", cut=True), "max_output_tokens"),
        ("anthropic", messages(text="No.") | {"stop_reason": "refusal"}, "refused"),
        ("anthropic", messages(text="Wait.") | {"stop_reason": "pause_turn"}, "pause_turn"),
    ],
)
def test_only_a_known_good_ending_is_an_answer(model, ask, api, reply, cause):
    status, _, err = ask("agent", model(reply), "--api", api)
    assert status == 2 and cause in err


def test_chunks_are_read_and_empty_reasoning_goes_back(model, ask):
    calls = chat(READ)["choices"][0]["message"]["tool_calls"]
    chunks = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "ANSWER"}]
    server = model(with_message("tool_calls", reasoning_content="", tool_calls=calls), with_message(content=chunks))
    assert json.loads(ask("agent", server, "--json")[1])["answer"] == "ANSWER"
    assert server.requests[1]["messages"][2]["reasoning_content"] == ""


def test_a_busy_server_is_asked_again_within_the_time_budget(model, ask):
    busy = [(status, {"error": "busy"}, {"retry-after-ms": 1}) for status in (429, 500, 503, 529, 429)]
    assert ask("agent", model(*busy, chat(text="Done.")))[0] == 0
    status, _, err = ask("agent", model((429, {"error": "busy"}, {"retry-after": 600})), "--max-seconds", "2")
    assert status == 124 and "answered 429" in err


def test_a_server_that_rejects_max_tokens_gets_the_newer_name(model, ask):
    server = model((400, {"error": {"message": "Use 'max_completion_tokens' instead."}}), chat(text="Done."))
    assert ask("agent", server, "--max-tokens", "9")[0] == 0
    assert [request.get("max_completion_tokens") for request in server.requests] == [None, 9]
    assert "max_tokens" not in server.requests[1]


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("chat", (400, {"error": {"code": "context_length_exceeded"}})),
        ("chat", (500, {"error": {"message": "the request exceeds the available context size"}})),
        ("anthropic", (400, {"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}})),
        ("anthropic", messages(text="So") | {"stop_reason": "model_context_window_exceeded"}),
    ],
)
def test_a_full_context_ends_the_run_with_that_cause(model, ask, api, reply):
    status, out, _ = ask("agent", model(APIS[api](READ), reply), "--api", api, "--json")
    assert (status, json.loads(out)["reason"]) == (124, "context_full")


def test_extra_fields_cannot_add_tools(model, ask, capsys):
    with pytest.raises(SystemExit, match="2"):
        ask("agent", model(), "--extra", '{"tools": [{"type": "shell"}]}')
    assert "without any of tools" in capsys.readouterr().err


def gemini(stop, *names):
    parts = [{"functionCall": {"name": name, "args": READ[1]}} for name in names]
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": stop}]}


def bedrock(stop, *names):
    blocks = [{"toolUse": {"toolUseId": "t1", "name": name, "input": READ[1]}} for name in names]
    return {"output": {"message": {"role": "assistant", "content": [{"text": "Well"}, *blocks]}}, "stopReason": stop}


def test_gemini_and_bedrock_get_their_own_shapes(repo):
    binder = repo.binder(allow={1})
    [[declared]] = [tool["functionDeclarations"] for tool in binder.tool_schemas("gemini")]
    assert declared["parametersJsonSchema"]["required"] == ["path"]
    answer = {"functionResponse": {"name": READ[0], "response": {"output": "hello\n"}}}
    assert binder.handle(gemini("STOP", READ[0])) == [{"role": "user", "parts": [answer]}]
    [specified] = binder.tool_schemas("bedrock")
    assert specified["toolSpec"].keys() == {"name", "description", "inputSchema"}
    answer = {"toolResult": {"toolUseId": "t1", "content": [{"text": "hello\n"}]}}
    assert binder.handle(bedrock("tool_use", READ[0])) == [{"role": "user", "content": [answer]}]


@pytest.mark.parametrize("shape", [gemini, bedrock])
def test_their_cut_off_calls_and_unknown_names_are_refused(repo, shape):
    binder = repo.binder()
    assert "truncated" in json.dumps(binder.handle(shape("a_reason_of_the_future", READ[0])))
    assert "unknown_intent" in json.dumps(binder.handle(shape("STOP", "bash"))) and binder.halted


def test_a_full_context_keeps_the_draft(repo, model, ask):
    write = ("write_repo_file", {"path": "a.txt", "content": "new\n"})
    server = model(chat(write), (400, {"error": {"code": "context_length_exceeded"}}))
    status, _, err = ask("agent", server, "--draft", "long")
    assert status == 124 and "outgrown" in err and "jailbind draft apply long" in err
    assert "private draft" in server.requests[0]["messages"][0]["content"] and not (repo.root / "a.txt").exists()
    assert "+new" in repo.cli("draft", "export", "long").stdout
