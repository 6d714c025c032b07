"""Checking a policy's services and the tools that call or use them, and compiling both. No I/O."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping

from jailbind.jail import places
from jailbind.jail.spec import Profile
from jailbind.policy.model import Remote, Service, Tool
from jailbind.policy.parsing import Notes, suggestion
from jailbind.policy.tools import compile_tool
from jailbind.policy.written import ServiceTable, ToolTable

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch
_ONLY_WITH_SERVICE = "call", "schema_sha256", "fixed_args", "rename_args", "ask_first"
_OF_THE_SERVICE = "profile", "argv", "bare_argv", "function", "writes", "stdin", "sha256", "uses", "cwd"
_UNSET = ToolTable()


def _known(name: str, key: str, tables: Mapping[str, ServiceTable], notes: Notes) -> bool:
    if name not in tables:
        notes.add(key, f"unknown service {name!r}; {suggestion(name, tables, f'declare it as [services.{name}]')}")
    return name in tables


def _check_uses(uses: tuple[str, ...], tables: Mapping[str, ServiceTable], notes: Notes) -> None:
    used = [name for name in dict.fromkeys(uses) if _known(name, "uses", tables, notes)]
    for name in used:
        if tables[name].port is None:
            notes.add("uses", f"the service {name} has no port to connect to")
    if len({tables[name].port for name in used}) < len(used) and not notes.has("uses"):
        notes.add("uses", "names two services with the same port; give each its own")


def _with_loopback(profile: Profile, key: str, notes: Notes) -> Profile:
    if "socket" not in profile.syscalls:
        notes.add(key, f'needs sockets, which profile {profile.name!r} has not; extend "process"')
    # It reaches nothing but what the policy names for it.
    return profile if profile.network == "loopback" else dataclasses.replace(profile, network="loopback")


def _reached(names: Iterable[str], tables: Mapping[str, ServiceTable]) -> list[str]:
    """These services, and all that they use in turn."""
    found = list(dict.fromkeys(names))
    for name in found:
        found += [used for used in (tables[name].uses if name in tables else ()) if used not in found]
    return found


class Services:
    def __init__(self, tables: Mapping[str, ServiceTable], tools: Iterable[ToolTable]) -> None:
        self._tables = tables
        self._writers = {tool.service for tool in tools if tool.mutating and tool.gate != "never"}
        self._written_profiles: dict[str, Profile] = {}
        self.compiled: dict[str, Service] = {}

    def add(self, name: str, profile: Profile | None, notes: Notes) -> None:
        table = self._tables[name]
        if not _NAME(name):
            notes.add(None, "cannot be a service's name; use letters, digits, _ and -")
        if table.profile is None and not notes.has("profile"):
            notes.add("profile", 'is missing; name one, such as "python" or "node"')
        if table.port is None and table.protocol is None and not (notes.has("port") or notes.has("protocol")):
            notes.add(None, 'cannot be reached; give its port, or protocol = "mcp" for a server on stdio')
        if table.port is not None and not 0 < table.port < 1 << 16:
            notes.add("port", f"{table.port} is no port; use 1 to 65535")
        if not 0 < table.start_timeout <= 3600:
            notes.add("start_timeout", "must be more than 0 and at most 3600 seconds")
        _check_uses(table.uses, self._tables, notes)
        if name in _reached(table.uses, self._tables):
            notes.add("uses", "leads back to this service, so none of them could start first")
        if profile:
            self._written_profiles[name] = profile
            if table.port is not None or table.uses:
                profile = _with_loopback(profile, "uses" if table.port is None else "port", notes)
            if name in self._writers and places.WORKSPACE in profile.read and profile.scratch and not profile.write:
                # What it writes is then shown to a person, or goes into a draft.
                profile = dataclasses.replace(profile, workspace="copy")
        command = ToolTable(argv=table.argv, cwd=table.cwd, sha256=table.sha256, mutating=True)
        # The dot keeps its cache apart from every intent's.
        if tool := compile_tool(f"service.{name}", command, profile, notes):
            self.compiled[name] = Service(
                name=name,
                confinement=dataclasses.replace(tool.confinement, timeout=None),
                argv=tuple(word for group in tool.argv for word in group.words),
                protocol=table.protocol,
                port=table.port,
                uses=tuple(dict.fromkeys(table.uses)),
                start_timeout=table.start_timeout,
                keep_running=table.keep_running,
            )

    def tool(self, intent: str, table: ToolTable, profile: Profile | None, notes: Notes) -> Tool | None:
        """Any tool of the policy, with what its services add to it."""
        if table.service is not None:
            tool = self._wrapped(intent, table, table.service, notes)
        else:
            for key in _ONLY_WITH_SERVICE:
                if getattr(table, key) != getattr(_UNSET, key):
                    notes.add(key, "applies only to a tool with a service; name one, or remove it")
            _check_uses(table.uses, self._tables, notes)
            profile = _with_loopback(profile, "uses", notes) if profile and table.uses else profile
            tool = compile_tool(intent, table, profile, notes)
        direct = self._tables[table.service].uses if table.service and table.service in self._tables else table.uses
        through = tuple(self.compiled[name].profile for name in _reached(direct, self._tables) if name in self.compiled)
        return tool and dataclasses.replace(tool, uses=tuple(dict.fromkeys(table.uses)), through=through)

    def _wrapped(self, intent: str, table: ToolTable, name: str, notes: Notes) -> Tool | None:
        for key in _OF_THE_SERVICE:
            if getattr(table, key) != getattr(_UNSET, key):
                notes.add(key, f"cannot go with service; the tool runs as [services.{name}] says")
        if not table.call and not notes.has("call"):
            notes.add("call", "is missing; give the server's own name for the tool")
        if table.schema_sha256 is not None and not re.fullmatch("[0-9a-f]{64}", table.schema_sha256):
            notes.add("schema_sha256", "must be 64 hexadecimal digits, as `jailbind wrap` prints")
        if not _known(name, "service", self._tables, notes) or not (service := self.compiled.get(name)):
            return None
        if service.protocol != "mcp":
            notes.add("service", f'{name} has no tools to call; set its protocol = "mcp", or list it under `uses`')
        sent = [table.rename_args.get(argument, argument) for argument in table.args]
        for argument in table.rename_args.keys() - table.args.keys():
            notes.add("rename_args", f"{argument!r} is not declared in args")
        if len({*sent, *table.fixed_args}) < len(sent) + len(table.fixed_args):
            notes.add("args", "would send one name twice, with fixed_args and rename_args; remove one")
        try:
            fixed = json.dumps(dict(table.fixed_args), allow_nan=False)
        except (TypeError, ValueError):
            fixed = "{}"
            notes.add("fixed_args", "must hold only what JSON can; write a date as a string")
        own = dataclasses.replace(table, argv=None, function=None, writes=None, cwd=service.confinement.cwd)
        if not (tool := compile_tool(intent, own, service.profile, notes)):
            return None
        # Unless the operator has said that the server works on files, its effects are not only files.
        in_a_copy = self._written_profiles[name].workspace == "copy"
        return dataclasses.replace(
            tool,
            confinement=dataclasses.replace(service.confinement, name=intent, timeout=table.timeout),
            remote=Remote(name, table.call or "", table.schema_sha256, fixed, tuple(table.rename_args.items())),
            ask_first=not in_a_copy if table.ask_first is None else table.ask_first,
        )
