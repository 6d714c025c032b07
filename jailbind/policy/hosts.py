"""Checking a profile's `hosts`."""

from jailbind.jail.spec import Profile
from jailbind.policy.parsing import Notes


def check(profile: Profile, notes: Notes) -> None:
    if profile.hosts:
        notes.add("hosts", "is not enforced by this version; remove it")
