"""The calls on paths that a trace can judge."""

from jailbind.warden.broker import paths

CALLS = frozenset(paths.CALLS)
