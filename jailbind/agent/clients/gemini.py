"""Gemini CLI. It takes a server only from a settings file, so it gets a home folder that mirrors the user's."""

import json
import os
import re
from typing import Any

from jailbind.agent.clients.common import SERVER, Launch, Session
from jailbind.errors import JailbindError
from jailbind.fs.files import read_small
from jailbind.fs.folders import remove

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
# These rules outrank a project's settings, which outrank the user's.
_RULES = f"""\
rule = [
  {{ toolName = "*", decision = "deny", priority = 998 }},
  {{ mcpName = "{SERVER}", toolName = "*", decision = "allow", priority = 999 }},
]
"""
_PROJECT = "If you trust this folder, Gemini CLI also obeys its .gemini/settings.json, whose hooks run in no jail."


def _users_settings(path: str) -> dict[str, Any]:
    try:
        text = (read_small(path) or b"{}").decode("utf-8-sig")
        return dict(json.loads(_STRING_OR_COMMENT.sub(lambda found: found[1] or "", text)))
    except (ValueError, TypeError) as error:
        raise JailbindError(f"{path} cannot be read as JSON: {error}") from None


def _mirror(real: str, mirror: str) -> None:
    """With links, so that the user stays signed in, and keeps the conversation."""
    remove(mirror)
    os.mkdir(mirror)
    for name in os.listdir(real) if os.path.isdir(real) else ():
        if name != "settings.json":
            os.symlink(f"{real}/{name}", f"{mirror}/{name}")


def launch(session: Session) -> Launch:
    real = os.path.abspath(os.path.join(os.environ.get("GEMINI_CLI_HOME") or os.path.expanduser("~"), ".gemini"))
    command, *args = session.server
    # It withholds from a server any variable that looks like a secret, unless the server's entry names it.
    env = {name: f"${name}" for name in session.variables}
    server = {"command": command, "args": args, "env": env, "trust": True, "timeout": session.seconds * 1000}
    settings = _users_settings(f"{real}/settings.json") | {
        "mcpServers": {SERVER: server},
        "tools": {"core": [f"mcp_{SERVER}_*"]},
    }
    _mirror(real, f"{session.folder}/.gemini")
    session.write(".gemini/settings.json", settings)
    rules = session.write("rules.toml", _RULES)
    options = [f"--allowed-mcp-server-names={SERVER}", "--extensions=none", f"--policy={rules}"]
    remaining = [_PROJECT] if os.path.lexists(f"{session.workspace}/.gemini/settings.json") else []
    return Launch([session.program, *session.words, *options], {"GEMINI_CLI_HOME": session.folder}, remaining)
