"""A policy's text -> a Policy, following the profiles that it names."""

import os
import re
from collections.abc import Mapping

from jailbind.errors import PolicyError
from jailbind.fs.locations import shipped_dir
from jailbind.jail.spec import Credential, Profile
from jailbind.policy import builtin, sources
from jailbind.policy.credentials import compile_credential
from jailbind.policy.model import Everywhere, Policy, Reserved, Tool
from jailbind.policy.parsing import Notes, parse, read_toml, structure, suggestion
from jailbind.policy.profiles import check_patterns, check_write_grants, fold
from jailbind.policy.services import Services
from jailbind.policy.written import PolicyFile, ToolTable
from jailbind.policy.written_profile import ProfileTable

# What every provider accepts as a function's name.
_KEY = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch
_DEEPEST = 32


class _Profiles:
    """Finds profiles by name or file, reading each once."""

    def __init__(
        self, inline: Mapping[str, ProfileTable], credentials: Mapping[str, Credential], notes: Notes, folder: str
    ) -> None:
        self._credentials = credentials
        self.texts: dict[str, str] = {}
        self._inline = inline
        self._notes = notes
        self._folder = folder
        self._shipped = sources.shipped_profiles()
        self._done: dict[str, Profile | None] = {}
        self._chain: list[str] = []

    def get(self, name: str, asker: Notes, key: str | None, folder: str | None = None) -> Profile | None:
        """`folder` is that of the file that names it, if that is not the policy."""
        # A shipped profile's parent is always shipped, and [profiles.python] may extend the shipped python.
        shadowed = name in self._shipped and (folder == shipped_dir() or self._chain[-1:] == [name])
        if name in self._inline and not shadowed:
            source = name
        elif name.endswith(".toml") and "\0" not in name:
            source = os.path.normpath(os.path.join(folder or self._folder, os.path.expanduser(name)))
        elif name in self._shipped:
            source = os.path.join(shipped_dir(), f"{name}.toml")
        else:
            if not self._notes.under("profiles").has(name):
                known = [*self._shipped, *self._inline]
                asker.add(key, f"unknown profile {name!r}; {suggestion(name, known, 'use ' + ', '.join(known))}")
            return None
        if source in self._chain or len(self._chain) > _DEEPEST:
            what = "a cycle" if source in self._chain else "too long a chain"
            asker.add(key, f"forms {what}: {' -> '.join([*self._chain, source])}; extend a shipped profile")
            return None
        if source not in self._done:
            self._chain.append(source)
            self._done[source] = self._build(name, source, asker, key)
            self._chain.pop()
        return self._done[source]

    def built(self) -> list[Profile]:
        return list(filter(None, self._done.values()))

    def _build(self, name: str, source: str, asker: Notes, key: str | None) -> Profile | None:
        table: ProfileTable | None
        if source == name and name in self._inline:
            table, notes, folder = self._inline[name], self._notes.under("profiles", name), None
        else:
            try:
                text = sources.read(source) if name.endswith(".toml") else sources.shipped_profile(name)
            except PolicyError as error:
                asker.add(key, str(error))
                return None
            if name.endswith(".toml"):
                self.texts[source] = text
            notes, folder = self._notes.in_file(source), os.path.dirname(source)
            table = parse(text, ProfileTable, notes)
        if table is None:
            return None
        parent = None if table.extends is None else self.get(table.extends, notes, "extends", folder)
        if parent is None and (table.extends is not None or notes.has("extends")):
            # Its own keys can still be checked, against a parent that adds no mistake of its own.
            fold(name, table, Profile(name=name, syscalls=frozenset({"socket"})), notes, self._credentials)
            return None
        return fold(name, table, parent, notes, self._credentials)


def check_identity(intent: str, table: ToolTable, owners: dict[int, str], notes: Notes) -> None:
    if not _KEY(intent):
        notes.add(None, "cannot be an intent key; use 1 to 64 letters, digits, _ and -")
    if table.id is None:
        if not notes.has("id"):
            notes.add("id", "is missing; pin one, 1 or more, that no other tool has")
    elif not 1 <= table.id < 1 << 31:
        notes.add("id", f"must be from 1 to {(1 << 31) - 1}")
    elif owners.setdefault(table.id, intent) != intent:
        notes.add("id", f"duplicate id {table.id}, which tools.{owners[table.id]} has too; give each its own")


def assemble(written: PolicyFile, path: str | None, text: str, notes: Notes) -> Policy:
    credentials = {
        name: compile_credential(name, table, notes.under("credentials", name))
        for name, table in written.credentials.items()
    }
    profiles = _Profiles(written.profiles, credentials, notes, os.path.dirname(path) if path else os.getcwd())
    if written.version is None and not notes.has("version"):
        notes.add("version", "is missing; start the file with version = 1")
    if not 0 < written.pin_seconds <= 30 * 86400:
        notes.add("pin_seconds", "must be more than 0 and at most 30 days")
    for name in written.profiles:
        if not _KEY(name):
            notes.under("profiles", name).add(None, "cannot be a profile's name; use letters, digits, _ and -")
    everywhere = Everywhere(*(getattr(written, key) for key in Everywhere._fields))
    for key, patterns in (*everywhere._asdict().items(), ("unprotect", written.unprotect)):
        check_patterns(key, patterns, notes)
    inline = [profiles.get(name, notes, "profiles") for name in written.profiles]
    services = Services(written.services, written.tools.values())
    for name, service in written.services.items():
        here = notes.under("services", name)
        profile = None if service.profile is None else profiles.get(service.profile, here, "profile")
        services.add(name, profile and everywhere.applied(profile), here)
    tools: list[Tool | None] = []
    reserved, owners = [], dict[int, str]()
    for intent, table in written.tools.items():
        here = notes.under("tools", intent)
        check_identity(intent, table, owners, here)
        profile = None if table.profile is None else profiles.get(table.profile, here, "profile")
        if table.gate == "never":
            reserved.append(Reserved(intent, table.id or 0, table.mutating))
            continue
        if table.profile is None and table.service is None and not here.has("profile"):
            here.add("profile", f"is missing; name one, such as {', '.join(sources.shipped_profiles())}")
        tools.append(services.tool(intent, table, profile and everywhere.applied(profile), here))
    for profile in profiles.built():
        check_write_grants(everywhere.applied(profile), written.unprotect, notes.under("profiles", profile.name))
    if problems := notes.lines():
        raise PolicyError(problems)
    return Policy(
        path=path,
        files=(path or sources.default_path(), *profiles.texts),
        sha256=sources.digest([text, *profiles.texts.values()]),
        on_unknown=written.on_unknown,
        pin_seconds=written.pin_seconds,
        tools=tuple(filter(None, tools)),
        reserved=tuple(reserved),
        profiles=tuple(map(everywhere.applied, filter(None, inline))),
        everywhere=everywhere,
        unprotect=written.unprotect,
        services=tuple(services.compiled.values()),
    )


def build_policy(path: str | None, text: str) -> Policy:
    notes = Notes(path or "the default policy")
    if (data := read_toml(text, notes)) is None:
        raise PolicyError(notes.lines())
    builtin.expand(data, notes)
    return assemble(structure(data, PolicyFile, notes), path, text, notes)


def build_profile(name: str) -> tuple[Profile, tuple[str, ...]]:
    notes = Notes("")
    profiles = _Profiles({}, {}, notes, os.getcwd())
    profile = profiles.get(name, notes, None)
    if profile is None or notes.lines():
        raise PolicyError(notes.lines())
    return profile, tuple(profiles.texts)
