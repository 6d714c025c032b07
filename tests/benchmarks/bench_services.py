"""A call to a wrapped MCP server, beside the same call straight from the SDK's client. The target is 1.3x.

`filesystem` needs mcp-server-filesystem on PATH, as `nox -s services` installs it.
"""

import asyncio
import os
import shutil
import sys

from harness import expecting, interleave, report, run_parts
from mcp import ClientSession, StdioServerParameters, stdio_client

from jailbind import Binder

SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("echo", log_level="ERROR")


@server.tool()
async def echo(text: str) -> str:
    return text


server.run()
"""
BURST = 20


def compare(base, title, argv, profile, name, arguments, expected, extra=""):
    root, (key,) = base / "work", arguments
    (base / "policy.toml").write_text(
        f'version = 1\n[services.it]\nargv = {argv}\nprofile = "own"\nprotocol = "mcp"\n'
        f'[profiles.own]\nextends = "{profile}"\n{extra}\n'
        f'[tools.call]\nid = 30\nservice = "it"\ncall = "{name}"\nargs.{key} = {{}}\n'
    )

    async def direct(turns, done):
        with open(os.devnull, "w") as log:
            parameters = StdioServerParameters(command=argv[0], args=argv[1:], cwd=root)
            async with stdio_client(parameters, log) as streams, ClientSession(*streams) as session:
                await session.initialize()
                while await turns.get():
                    done.put_nowait([(await session.call_tool(name, arguments)).content[0].text for _ in range(BURST)])

    # The direct client makes a whole burst within its own loop, so that it pays for no change of thread.
    loop, turns, done = asyncio.new_event_loop(), asyncio.Queue(), asyncio.Queue()
    client = loop.create_task(direct(turns, done))
    with Binder(root, base / "policy.toml", base / "receipts.jsonl") as binder:
        runs = {
            "the SDK's client, no jail": lambda: turns.put_nowait(True) or loop.run_until_complete(done.get()),
            "jailbind": lambda: [binder.dispatch("call", arguments).stdout for _ in range(BURST)],
        }
        times = interleave({who: expecting([expected] * BURST, run) for who, run in runs.items()}, rounds=60)
    turns.put_nowait(False)
    loop.run_until_complete(client)
    each = {who: [ms / BURST for ms in bursts] for who, bursts in times.items()}
    report(f"{title}, as the mean of {BURST} in a row", each, subject="the SDK's client, no jail")


def echo(base):
    (base / "work").mkdir()
    (base / "work/server.py").write_text(SERVER)
    compare(
        base, "an echo server on the Python SDK", [sys.executable, "server.py"], "python", "echo", {"text": "a"}, "a"
    )


def filesystem(base):
    os.environ["PATH"] += ":/var/tmp/jailbind-services/node/node_modules/.bin"
    if not (program := shutil.which("mcp-server-filesystem")):
        print("\nmcp-server-filesystem is not installed")
        return
    (base / "work").mkdir()
    (base / "work/note").write_text("text")
    for title, extra in (("in the workspace", ""), ("in a copy", 'workspace = "copy"')):
        call = "read_text_file", {"path": "note"}, "text"
        compare(base, f"the reference filesystem server, {title}", [program, "."], "node", *call, extra)


if __name__ == "__main__":
    run_parts(echo, filesystem)
