"""What a profile opens beyond an ordinary jail: the things to weigh before trusting a policy."""

import dataclasses
import os
from collections.abc import Iterator

from jailbind.fs.paths import beneath, follow
from jailbind.jail.spec import Credential, Profile
from jailbind.planning import roots
from jailbind.policy import sources
from jailbind.policy.load import load_profile
from jailbind.policy.model import Policy


def _credential(credential: Credential) -> str:
    paths = f" under {' '.join(credential.paths)}" if credential.paths else ""
    methods = " ".join(credential.methods) or "any request"
    return f"{credential.name} (${credential.env}, for {methods}{paths} on {' '.join(credential.hosts)})"


class Reach:
    def __init__(self, policy: Policy, root: str) -> None:
        self._root = root
        # A policy can give a shipped name to a profile of its own, so names say nothing.
        unshadowed = dataclasses.replace(policy, profiles=())
        shipped = [load_profile(name, unshadowed)[0] for name in sources.shipped_profiles()]
        self._system = {path for profile in shipped for path in profile.system}
        self._env = {pair for profile in shipped for pair in profile.env}
        self._syscalls = {name for profile in shipped for name in profile.syscalls}

    def _resolved(self, written: str) -> str:
        return follow(roots.named(written, self._root)).end

    def _passes_link(self, written: str) -> bool:
        return any(beneath(link, self._root) for link in follow(roots.named(written, self._root)).links)

    def _kinds(self, profile: Profile) -> Iterator[tuple[str, list[str]]]:
        read = [self._resolved(path) for path in (*profile.read, *sorted(set(profile.system) - self._system))]
        write = [self._resolved(path) for path in profile.write]
        named = (*profile.read, *profile.write, *sorted(set(profile.system) - self._system))
        yield "cannot run, since a link in the workspace would move a grant", list(filter(self._passes_link, named))
        yield "reads outside the workspace", [path for path in read if not beneath(path, self._root)]
        yield "writes outside the workspace", [path for path in write if not beneath(path, self._root)]
        yield "writes in the workspace", [os.path.relpath(p, self._root) for p in write if beneath(p, self._root)]
        yield "gets your environment variables", list(profile.pass_env)
        yield "reaches hosts", list(profile.hosts)
        yield "CONNECTS STRAIGHT TO THIS MACHINE'S PORTS", list(map(str, profile.ports))
        yield "uses your credentials", list(map(_credential, profile.credentials))
        yield "reveals hidden files", list(profile.reveal)
        yield "sees other programs' command lines", ["/proc"] if profile.proc else []
        yield (
            "sets",
            [f"{name}={text}" for name, text in profile.env if (name, text) not in self._env],
        )
        yield "grants syscalls that no shipped profile does", sorted(profile.syscalls - self._syscalls)

    def of(self, profile: Profile) -> list[str]:
        return [f"{kind}: {', '.join(items)}" for kind, items in self._kinds(profile) if items]
