"""Jailed processes that outlast a call: databases that tools connect to, and MCP servers behind pinned ids."""
