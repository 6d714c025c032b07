"""Claude Code."""

import json

from jailbind.agent.clients.common import SERVER, Launch, Session


def launch(session: Session) -> Launch:
    command, *args = session.server
    servers = json.dumps({"mcpServers": {SERVER: {"command": command, "args": args}}})
    # With `=`, since these options take any number of words, and would take the user's prompt too.
    options = ["--tools=", "--strict-mcp-config", f"--mcp-config={servers}", f"--allowedTools=mcp__{SERVER}"]
    # A checkout's own settings can hold hooks, which would run outside any jail.
    options += ["--setting-sources=user", "--no-chrome"]
    env = {"MCP_TOOL_TIMEOUT": f"{session.seconds}000", "ENABLE_TOOL_SEARCH": "false"}
    return Launch([session.program, *options, *session.words], env)
