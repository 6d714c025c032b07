"""Checking a profile's `hosts`."""

from importlib.util import find_spec

from jailbind.jail.spec import Profile
from jailbind.policy.parsing import Notes
from jailbind.proxy.rules import NEEDS_H11, parse_entry


def valid_entries(entries: tuple[str, ...], notes: Notes) -> tuple[str, ...]:
    valid = []
    for entry in entries:
        try:
            parse_entry(entry)
            valid.append(entry)
        except ValueError as error:
            notes.add("hosts", f"{entry!r} {error}")
    return tuple(valid)


def check(profile: Profile, notes: Notes) -> None:
    if not profile.hosts:
        return
    valid_entries(profile.hosts, notes)
    if profile.network != "loopback" and not notes.has("network"):
        notes.add("hosts", 'are reached through a proxy on loopback; set network = "loopback"')
    if find_spec("h11") is None:
        notes.add("hosts", NEEDS_H11)
