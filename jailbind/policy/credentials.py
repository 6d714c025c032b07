"""Checking a policy's credentials, and the profiles that name them."""

import re
from collections.abc import Mapping
from importlib.util import find_spec

from jailbind.jail.places import NAME
from jailbind.jail.spec import Credential, Profile
from jailbind.policy import hosts
from jailbind.policy.parsing import Notes, suggestion
from jailbind.policy.written import CredentialTable
from jailbind.proxy.rules import NEEDS_CRYPTOGRAPHY, Rules

_WORD = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch
_PREFIX = re.compile(r"(/(?!\.\.?(/|$))[^/\s?#*\\]*)+").fullmatch


def compile_credential(name: str, table: CredentialTable, notes: Notes) -> Credential:
    if not _WORD(name):
        notes.add(None, "cannot be a credential's name; use letters, digits, _ and -")
    if not re.fullmatch(NAME, table.env) and not notes.has("env"):
        notes.add("env", 'must name the variable that holds the value, as in env = "API_TOKEN"')
    if not table.hosts and not notes.has("hosts"):
        notes.add("hosts", 'is missing; say where the value may go, as in hosts = ["api.example.org:443"]')
    # An empty list would read as "none", and mean "any".
    for key in ("methods", "paths", "headers"):
        if getattr(table, key) == ():
            notes.add(key, "is empty; list some, or remove the key")
    for key in ("methods", "headers"):
        for word in getattr(table, key) or ():
            if not _WORD(word):
                notes.add(key, f"{word!r} is not a name in HTTP; use letters, digits and -")
    for prefix in table.paths or ():
        if not _PREFIX(prefix):
            notes.add("paths", f'{prefix!r} is not the start of a path; write it like "/repos/me", with no pattern')
    return Credential(
        name=name,
        env=table.env,
        hosts=hosts.valid_entries(table.hosts, notes),
        methods=tuple(method.upper() for method in table.methods or ()),
        paths=table.paths or (),
        headers=table.headers or (),
    )


def named(names: tuple[str, ...], known: Mapping[str, Credential], notes: Notes) -> tuple[Credential, ...]:
    for name in names:
        if name not in known:
            hint = suggestion(name, known, f"declare it in the policy as [credentials.{name}]")
            notes.add("credentials", f"unknown credential {name!r}; {hint}")
    return tuple(known[name] for name in names if name in known)


def check(profile: Profile, notes: Notes) -> None:
    if profile.credentials and find_spec("cryptography") is None:
        notes.add("credentials", NEEDS_CRYPTOGRAPHY)
    reachable = Rules(hosts.valid_entries(profile.hosts, Notes("")))
    for credential in profile.credentials:
        if credential.env in profile.pass_env:
            notes.add("pass_env", f"{credential.env} would give the tool the credential {credential.name}; remove it")
        if credential.env in dict(profile.env):
            notes.add("env", f"{credential.env} holds the placeholder of the credential {credential.name}; remove it")
        if any(other is not credential and other.env == credential.env for other in profile.credentials):
            notes.add("credentials", f"two of them use {credential.env}; give one credential all its hosts")
        if credential.hosts and not reachable.overlaps(Rules(credential.hosts)) and not notes.has("hosts"):
            notes.add("hosts", f"has none of the hosts of the credential {credential.name}; add {credential.hosts[0]}")
