"""Adding one grant to a policy's file, for one tool alone, with the file's comments and layout kept."""

import codecs
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tomlkit

from jailbind.audit import output
from jailbind.audit.subject import Subject
from jailbind.errors import JailbindError
from jailbind.policy import sources, trust
from jailbind.policy.load import load_text
from jailbind.policy.model import Policy


def editable_path(subject: Subject) -> str:
    """Raises JailbindError if there is nowhere to put a grant."""
    policy = subject.binder.policy
    if policy.path is None:
        raise JailbindError("--fix changes a policy's file, and the embedded policy has none; run `jailbind init`")
    if subject.tool is None and subject.profile.name not in (profile.name for profile in policy.profiles):
        raise JailbindError(f"--fix takes an intent, or a command under one of the [profiles] in {policy.path}")
    return policy.path


def _merge(table: Any, change: Mapping[str, Any]) -> None:
    for key, item in change.items():
        if isinstance(item, Mapping):
            _merge(table.setdefault(key, tomlkit.inline_table()), item)
        elif isinstance(item, list):
            entries = table.setdefault(key, tomlkit.array())
            entries.extend([entry for entry in item if entry not in entries])
        else:
            table[key] = item


def _own_profile(document: Any, subject: Subject) -> str:
    """The name of a profile in the document that nothing else runs under. It is made if need be."""
    name, tool, profiles = subject.profile.name, subject.tool, document.get("profiles", {})
    if tool is None:
        return name
    users = [other.profile.name for other in subject.binder.policy.tools if other.intent != tool.intent]
    users += [table.get("extends") for table in profiles.values()]
    users += [table.get("profile") for table in document.get("services", {}).values()]
    if name in profiles and name not in users:
        return name
    own, table = tool.intent, document["tools"][tool.intent]
    while own in profiles or own in sources.shipped_profiles():
        own += "_own"
    parent, table["profile"] = str(table.get("profile", name)), own
    document.setdefault("profiles", tomlkit.table(is_super_table=True))[own] = {"extends": parent}
    return own


@dataclass(frozen=True)
class Grant:
    """A changed policy that loads, and that has not been written yet."""

    path: str
    profile: str
    text: str
    policy: Policy
    before: Policy
    text_before: str

    def reversed(self) -> "Grant":
        return Grant(self.path, self.profile, self.text_before, self.before, self.policy, self.text)


def _read_unchanged(path: str, policy: Policy) -> str:
    """Or saving would trust a change that no person has seen."""
    text = sources.read(path)
    if load_text(path, text).sha256 != policy.sha256:
        raise JailbindError(f"{path} has changed since it was loaded; nothing more was added")
    return text


def draft(subject: Subject, change: Mapping[str, Any]) -> Grant:
    """Raises PolicyError if the policy would no longer load."""
    path, before = editable_path(subject), subject.binder.policy
    document: Any = tomlkit.parse(old := _read_unchanged(path, before))
    profile = _own_profile(document, subject)
    # Parsed again, since tomlkit can lose a change to a table that it has only just joined to others.
    document = tomlkit.parse(tomlkit.dumps(document))
    _merge(document["profiles"][profile], change)
    text = tomlkit.dumps(document)
    return Grant(path, profile, text, load_text(path, text), before, old)


def save(grant: Grant) -> None:
    """A policy that was trusted stays trusted: the person has just seen its only change."""
    _read_unchanged(grant.path, grant.before)
    with open(real := os.path.realpath(grant.path), "rb") as file:
        old = file.read()
    content = grant.text.replace("\n", "\r\n" if b"\r\n" in old else "\n").encode()
    output.write(real, codecs.BOM_UTF8 * old.startswith(codecs.BOM_UTF8) + content, replace=True)
    if (trust.recorded(grant.path) or {}).get("policy_sha256") == grant.before.sha256:
        profiles = {file: sources.read(file) for file in grant.policy.files[1:]}
        trust.record(grant.path, grant.text, grant.policy.sha256, profiles)
