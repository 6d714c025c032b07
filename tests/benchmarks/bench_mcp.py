"""read_repo_file over MCP on stdio, against servers on the same SDK that spawn `cat` with no jail. Target: 1.5x."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import mcp_types as types
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

CONTENT = "a line of text\n" * 100
MODES = {"2025-11-25": "legacy", "2026-07-28": "auto"}


async def serve_unjailed(way):
    """The blocking way stalls the server during a call, as no real one may, and so is the floor."""

    async def list_tools(ctx, params):
        return types.ListToolsResult(tools=[types.Tool(name="read_repo_file", input_schema={"type": "object"})])

    async def call_tool(ctx, params):
        argv = ["/bin/cat", "--", params.arguments["path"]]
        if way == "blocking":
            output = subprocess.run(argv, env={}, capture_output=True).stdout
        else:
            child = await asyncio.create_subprocess_exec(*argv, env={}, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            output, _ = await child.communicate()
        return types.CallToolResult(content=[types.TextContent(type="text", text=output.decode())])

    server = Server("cat", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def measure(base, version):
    from harness import expecting, interleave, report

    servers = {
        "jailbind": ["-I", "-m", "jailbind", "mcp"],
        "asyncio subprocess, no jail": [os.path.abspath(__file__), "asyncio"],
        "subprocess.run, no jail": [os.path.abspath(__file__), "blocking"],
    }
    env = {**os.environ, "XDG_STATE_HOME": str(base / "state"), "XDG_CACHE_HOME": str(base / "cache")}
    with start_blocking_portal() as portal, contextlib.ExitStack() as stack:

        def contender(words):
            server = StdioServerParameters(command=sys.executable, args=words, cwd=base / "work", env=env)
            client = stack.enter_context(portal.wrap_async_context_manager(Client(server, mode=MODES[version])))
            return lambda: portal.call(client.call_tool, "read_repo_file", {"path": "a.txt"}).content[0].text

        contenders = {name: expecting(CONTENT, contender(words)) for name, words in servers.items()}
        report(f"MCP {version}, 10 ms between calls", interleave(contenders, 200, pause=0.01))
        report(f"MCP {version}, back to back", interleave(contenders, 20, burst=20))


def main():
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "work").mkdir()
        (Path(folder) / "work" / "a.txt").write_text(CONTENT)
        for version in MODES:
            measure(Path(folder), version)


if __name__ == "__main__":
    asyncio.run(serve_unjailed(sys.argv[1])) if sys.argv[1:] else main()
