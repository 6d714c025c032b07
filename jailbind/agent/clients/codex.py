"""Codex."""

import json
import os
import subprocess
from typing import Any

from jailbind.agent.clients.common import SERVER, Launch, Session
from jailbind.errors import JailbindError

_FEATURES = """
    apps browser_use browser_use_external computer_use goals hooks image_generation in_app_browser
    in_app_local_automation multi_agent multi_agent_v2 plugins shell_snapshot shell_tool skill_mcp_dependency_install
    sleep_tool tool_suggest unified_exec view_image workspace_dependencies
""".split()
# No setting switches off the tools that a model's entry in the catalog asks for, so the catalog is replaced.
_TOOLLESS: dict[str, object] = {
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "multi_agent_version": None,
    "supports_search_tool": False,
    "tool_mode": None,
}
_REMAINING = "Codex keeps its tools that ask you a question or list an MCP server's resources. They reach no file."


def _ask(session: Session, *words: str) -> Any:
    try:
        command = [session.program, *words]
        done = subprocess.run(command, cwd=session.workspace, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        return json.loads(done.stdout)
    except (ValueError, subprocess.TimeoutExpired):
        raise JailbindError(f"`codex {' '.join(words)}` failed, so its own tools cannot be switched off") from None


def launch(session: Session) -> Launch:
    models = [model | _TOOLLESS for model in _ask(session, "debug", "models")["models"]]
    others = [server["name"] for server in _ask(session, "mcp", "list", "--json") if server["name"] != SERVER]
    server = {
        "command": session.server[0],
        "args": session.server[1:],
        "enabled": True,
        # Codex passes on only a few variables by itself, and would go on without a server that failed to start.
        "env_vars": sorted(os.environ),
        "required": True,
        "startup_timeout_sec": 60,
        "tool_timeout_sec": session.seconds,
        "default_tools_approval_mode": "approve",
    }
    settings = {
        "sandbox_mode": "read-only",
        "web_search": "disabled",
        "developer_instructions": session.instructions,
        "model_catalog_json": session.write("models.json", {"models": models}),
        # A read-only sandbox whose every exception is refused, should a tool of its own come back.
        "approval_policy": "never",
        **{f"features.{name}": False for name in _FEATURES},
        **{f"mcp_servers.{name}.enabled": False for name in others},
        **{f"mcp_servers.{SERVER}.{key}": value for key, value in server.items()},
    }
    options = [
        word for key, value in settings.items() for word in ("-c", f"{key}={json.dumps(value, ensure_ascii=False)}")
    ]
    return Launch([session.program, *options, *session.words], {}, [_REMAINING])
