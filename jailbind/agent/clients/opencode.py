"""opencode."""

import json

from jailbind.agent.clients.common import SERVER, Launch, Session


def launch(session: Session) -> Launch:
    permission = {"*": "deny", f"{SERVER}_*": "allow"}
    server = {"type": "local", "command": session.server, "enabled": True, "timeout": session.seconds * 1000}
    config = {
        "mcp": {SERVER: server},
        "instructions": [session.write("instructions.md", session.instructions)],
        "permission": permission,
        # An agent's rules come after all others, and the last that matches wins. Merged rules keep the user's order.
        "agent": {SERVER: {"mode": "primary", "permission": permission}},
        "default_agent": SERVER,
    }
    # A checkout's own configuration and plugins would run outside any jail.
    env = {"OPENCODE_CONFIG_CONTENT": json.dumps(config), "OPENCODE_DISABLE_PROJECT_CONFIG": "1"}
    return Launch([session.program, *session.words], env)
