"""Starting an MCP client with jailbind's tools alone. The user's own configuration files are never edited."""

from jailbind.agent.clients import claude, codex, gemini, opencode

CLIENTS = {"claude": claude.launch, "codex": codex.launch, "gemini": gemini.launch, "opencode": opencode.launch}
