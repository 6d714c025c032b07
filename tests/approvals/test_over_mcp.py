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
    if mode == "legacy":
        assert len(shown) == 4 and read.content[0].text == target.read_text()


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
