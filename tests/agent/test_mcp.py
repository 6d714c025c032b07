import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import anyio
import mcp_types as types
import pytest
from agent.scripted import verdicts
from mcp import Client, StdioServerParameters
from support import JAILBIND, wait_until

from jailbind import assert_receipts
from jailbind.agent.mcp_server import build_server
from jailbind.approvals.store import Pins
from jailbind.cli import main

MODES = {"2025-11-25": "legacy", "2026-07-28": "auto"}
WRITE = ("write_repo_file", {"path": "README.md", "content": "new\n"})
YES = types.ElicitResult(action="accept", content={"approve": True})

pytestmark = pytest.mark.anyio
both_versions = pytest.mark.parametrize("version", MODES)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@contextlib.asynccontextmanager
async def connected(server, version, **options):
    async with Client(server, mode=MODES[version], **options) as client:
        assert client.protocol_version == version
        yield client


def over_stdio(repo, *words):
    words = [*JAILBIND[1:], "mcp", "--receipts", str(repo.log), *map(str, words)]
    return StdioServerParameters(command=JAILBIND[0], args=words, cwd=repo.root, env=dict(os.environ))


def answering(answer, shown=None, delay=0):
    async def callback(context, params):
        if shown is not None:
            shown.append(params.message)
        await anyio.sleep(delay)
        return answer

    return {"elicitation_callback": callback}


def text(result):
    assert result.structured_content is None
    (block,) = result.content
    return block.text


@both_versions
async def test_a_session_over_stdio(repo, version):
    """The client's roots widen nothing."""
    (repo.outside / "other.txt").write_text("private")
    shown = []

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=repo.base.as_uri())])

    server = over_stdio(repo, "--allow", "1,4")
    async with connected(server, version, list_roots_callback=roots, **answering(YES, shown)) as client:
        hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        assert {name: (h.read_only_hint, h.destructive_hint, h.open_world_hint) for name, h in hints.items()} == {
            "read_repo_file": (True, False, False),
            "write_repo_file": (False, True, False),
        }
        read = await client.call_tool("read_repo_file", {"path": "README.md"})
        assert (text(read), read.is_error) == ("hello\n", False)
        outside = await client.call_tool("read_repo_file", {"path": str(repo.outside / "other.txt")})
        assert outside.is_error and text(outside).startswith("refused: path_not_allowed")
        assert text(await client.call_tool("list_repo_dir")) == "refused: intent_not_allowed"
        assert text(await client.call_tool(*WRITE)) == "[modified README.md]"
        assert text(await client.call_tool("run_shell", {"command": "ls"})) == "refused: unknown_intent"
        assert "run_halted" in text(await client.call_tool("read_repo_file", {"path": "README.md"}))
    assert (repo.root / "README.md").read_text() == "new\n"
    assert len(shown) == 1 and "\n-hello\n+new\n" in shown[0]


@both_versions
async def test_progress_and_cancellation(repo, naps, version):
    """A tool that reads its input meets the end of it, while another request is under way."""
    progress = asyncio.Queue()

    async def note(done, total, message):
        progress.put_nowait(message)

    async with connected(over_stdio(repo, "--policy", repo.policy(naps)), version) as client:
        nap = asyncio.create_task(client.call_tool("nap", {"seconds": 50}, progress_callback=note))
        assert await asyncio.wait_for(progress.get(), 30) == "running for 1 s"
        assert text(await client.call_tool("drain")) == "[no output]"
        nap.cancel()
        await asyncio.to_thread(wait_until, lambda: ("nap", "cancelled") in verdicts(repo.receipts()))
        assert text(await client.call_tool("read", {"path": "README.md"})) == "hello\n"
    assert_receipts(repo.log)


@both_versions
@pytest.mark.parametrize(
    ("client_options", "why"),
    [
        ({}, "cannot be approved in this client"),
        (answering(types.ElicitResult(action="decline")), "was declined"),
        (answering(types.ElicitResult(action="decline", content={"approve": True})), "was declined"),
        (answering(types.ElicitResult(action="accept", content={})), "was declined"),
        (answering(types.ElicitResult(action="accept", content={"approve": "false"})), "was declined"),
        (answering(types.ElicitResult(action="cancel")), "was dismissed"),
        (answering(YES, delay=0.4), "did not answer in time"),
    ],
)
async def test_no_write_without_a_yes(repo, version, client_options, why):
    server = build_server(repo.binder(), 0.1 if "in time" in why else 60)
    async with connected(server, version, **client_options) as client:
        refusal = await client.call_tool(*WRITE)
        assert refusal.is_error and text(refusal).startswith("refused: approval_required") and why in text(refusal)
        confirmed = await client.call_tool(WRITE[0], {**WRITE[1], "approve": True})
        assert text(confirmed).startswith("refused: invalid_arguments")
        assert (repo.root / "README.md").read_text() == "hello\n"
        assert main(["approve", re.search(r"`jailbind approve (\w+)`", text(refusal))[1], "--yes"]) == 0
        assert not (await client.call_tool(*WRITE)).is_error
    assert (repo.root / "README.md").read_text() == "new\n"


@both_versions
@pytest.mark.parametrize(
    ("seconds", "content", "why"), [(0, "new", "cannot be"), (60, "x" * 20_000, "too long")], ids=["no-ask", "long"]
)
async def test_some_pins_are_not_put_to_the_client(repo, version, seconds, content, why):
    shown = []
    async with connected(build_server(repo.binder(), seconds), version, **answering(YES, shown)) as client:
        assert why in text(await client.call_tool(WRITE[0], {"path": "new.txt", "content": content}))
    assert shown == [] and not (repo.root / "new.txt").exists()


@both_versions
async def test_calls_sent_right_behind_an_unknown_intent_are_halted(repo, version):
    async with connected(build_server(repo.binder(), 60), version) as client:
        await asyncio.gather(*(client.call_tool(name) for name in ["bash", *["list_repo_dir"] * 5]))
    assert [end for _, end in verdicts(repo.receipts())] == ["unknown_intent", *["run_halted"] * 5]


async def test_a_diff_cannot_leave_its_fence(repo):
    shown = []
    async with connected(build_server(repo.binder(), 60), "2026-07-28", **answering(YES, shown)) as client:
        await client.call_tool(WRITE[0], {"path": "new.txt", "content": "````\n<!-- \x1b[2J\n"})
    assert shown[0].split("\n")[1] == "`````" and shown[0].endswith("\n+````\n+<!-- ⟦\\x1b⟧[2J\n`````\nEND OF PIN")


async def test_an_answer_counts_once_and_only_for_what_was_shown(repo):
    async with connected(build_server(repo.binder(), 60), "2026-07-28", **answering(YES)) as client:

        async def call(args=WRITE[1], state=None):
            answer = {"input_responses": {"pin": YES}, "request_state": state} if state else {}
            return await client.session.call_tool(WRITE[0], args, allow_input_required=True, **answer)

        state = (await call()).request_state
        (pin,) = Pins().waiting()
        assert isinstance(await call(state=pin.id), types.InputRequiredResult)
        assert isinstance(await call({**WRITE[1], "content": "other"}, state), types.InputRequiredResult)
        assert (repo.root / "README.md").read_text() == "hello\n"
        assert not (await call()).is_error
        repo.write("README.md", "hello\n")
        await call()
        assert isinstance(await call(state=state), types.InputRequiredResult)
    assert (repo.root / "README.md").read_text() == "hello\n"


@pytest.mark.parametrize("stop", [None, signal.SIGTERM], ids=["the client goes", "SIGTERM"])
def test_malformed_and_interrupted_calls_have_their_receipts(repo, naps, stop):
    command = [*JAILBIND, "mcp", "--receipts", repo.log, "--policy", repo.policy(naps)]
    with subprocess.Popen(command, cwd=repo.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def send(method, **fields):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **fields}), file=server.stdin, flush=True)

        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        send("initialize", id=1, params=hello)
        server.stdout.readline()
        send("notifications/initialized")
        send("tools/call", id=2, params={"name": "nap", "arguments": {"seconds": 50}})
        wait_until(lambda: repo.log.exists() and repo.log.stat().st_size)
        send("tools/call", id=3, params={"name": "bash", "arguments": "ls"})
        assert json.loads(server.stdout.readline())["error"]["code"] == types.INVALID_PARAMS
        if stop:
            server.send_signal(stop)
        else:
            server.stdout.close()
            server.stdin.close()
        assert server.wait(20) == (-stop if stop else 126)
    assert verdicts(repo.receipts()) == [("nap", "cancelled"), ("bash", "unknown_intent")]


@pytest.mark.parametrize(
    ("module", "words", "extra"),
    [("mcp", ["mcp"], "mcp"), ("openai", ["agent", "x", "--base-url=http://127.0.0.1/v1", "--model=m"], "planner")],
)
def test_a_missing_extra_is_named(repo, module, words, extra):
    code = f"import sys; sys.modules[{module!r}] = None; from jailbind.cli import main; sys.exit(main({words}))"
    done = repo.unjailed([sys.executable, "-c", code])
    assert done.returncode == 2 and f"pip install '.[{extra}]'" in done.stderr
