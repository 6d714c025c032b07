import asyncio

import mcp_types as types
import pytest
from mcp import Client

from jailbind.agent.mcp_server import build_server

pytestmark = pytest.mark.anyio
both_versions = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


def approving(project, mode, shown, name="a client"):
    async def answer(context, params):
        shown.append(params.message)
        await asyncio.sleep(0.02)
        return types.ElicitResult(action="accept", content={"approve": True})

    client = types.Implementation(name=name, version="2.1.0")
    return Client(build_server(project.binder(), 60), mode=mode, elicitation_callback=answer, client_info=client)


@both_versions
async def test_edits_that_are_sent_together_all_land(project, mode):
    target, shown = project.write("a", "1\n2\n3\n4\n"), []
    async with approving(project, mode, shown) as client:
        edits = [client.call_tool("edit_repo_file", {"path": "a", "old": old, "new": f"{old}!"}) for old in "1234"]
        *results, read = await asyncio.gather(*edits, client.call_tool("read_repo_file", {"path": "a"}))
    assert not any(result.is_error for result in results) and target.read_text() == "1!\n2!\n3!\n4!\n"
    assert len(shown) == 4 and (mode != "legacy" or read.content[0].text == target.read_text())


@pytest.mark.parametrize("between", ["the person edits", "the text moves"])
async def test_an_approval_passes_only_to_the_same_edit_on_top_of_approved_ones(project, between):
    target, shown = project.write("a", "safe: x\nrisky: y\n"), []
    first = {"old": "safe: x\nrisky: y", "new": "safe: z\nrisky: x"} if between == "the text moves" else None

    async def answer(context, params):
        shown.append(params.message)
        if len(shown) == 1 and first:
            await client.call_tool("edit_repo_file", {"path": "a", **first})
        elif len(shown) == 1:
            target.write_text("safe: x\nrisky: mine\n")
        is_again = "!" in params.message and params.message != shown[0]
        return types.ElicitResult(action="accept", content={"approve": not is_again})

    async with Client(build_server(project.binder(), 60), mode="auto", elicitation_callback=answer) as client:
        result = await client.call_tool("edit_repo_file", {"path": "a", "old": "x", "new": "x!"})
    assert result.is_error and "!" not in target.read_text() and len(shown) == (3 if first else 2)


@both_versions
async def test_the_first_line_of_a_question_stands_alone(project, mode):
    shown = []
    async with approving(project, mode, shown) as client:
        await client.call_tool("write_repo_file", {"path": "MODEL", "content": "a\nb\n"})
    first = shown[0].split("\n")[0]
    assert "changes 1 file (+2 -0)" in first and "`jailbind approve " in first and "MODEL" not in first


@both_versions
async def test_a_client_that_clips_is_not_asked(project, mode):
    shown = []
    async with approving(project, mode, shown, "claude-code") as client:
        result = await client.call_tool("write_repo_file", {"path": "a", "content": "x"})
    assert "only a part" in result.content[0].text and "jailbind approve" in result.content[0].text
    assert not shown and not (project.root / "a").exists()
