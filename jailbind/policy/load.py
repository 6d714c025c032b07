"""The way in: a workspace and perhaps a file -> a Policy."""

import os

from jailbind.fs.remembered import remembered
from jailbind.jail.spec import Profile
from jailbind.policy import sources, stored, trust
from jailbind.policy.model import Policy


class _HasFiles(Exception):
    """Carries a policy that cannot be remembered by its own text alone."""


def load_text(path: str | None, text: str) -> Policy:
    """Raises PolicyError with every mistake. `path` is None for the embedded default."""

    def build() -> object:
        # Only here, because importing cattrs would double the time of a cold call.
        from jailbind.policy.building import build_policy

        policy = build_policy(path, text)
        if len(policy.files) > 1:
            raise _HasFiles(policy)
        return stored.flatten(policy)

    try:
        policy: Policy = stored.rebuild(remembered("policy", f"{path}\0{text}", build))
    except _HasFiles as built:
        policy = built.args[0]
    return policy


def load_embedded(workspace: str) -> Policy:
    """The default policy, with the test command that suits this project."""
    from jailbind.policy.starter import Starter

    return load_text(None, Starter(workspace).embedded_text())


def load_policy(workspace: str, named: str | os.PathLike[str] | None = None) -> Policy:
    """The named file, else the workspace's own if it is trusted, else the embedded default if none was ever trusted."""
    if named is not None:
        path = os.path.abspath(named)
        return load_text(path, sources.read(path))
    if (found := sources.found_in(workspace)) is None:
        trust.require_none(workspace)
        return load_embedded(workspace)
    text = sources.read(found)
    # Before it is parsed, so that a stranger's policy cannot even have us open the files that it names.
    trust.require(found, file_sha256=sources.digest([text]))
    policy = load_text(found, text)
    trust.require(found, policy_sha256=policy.sha256)
    return policy


def load_profile(name: str, policy: Policy) -> tuple[Profile, tuple[str, ...]]:
    """A profile of the policy's, a shipped one or a .toml file, with the files that it was read from."""
    for profile in policy.profiles:
        if profile.name == name:
            return profile, ()

    def build() -> object:
        from jailbind.policy.building import build_profile

        return stored.flatten(build_profile(name))

    profile, files = stored.rebuild(build() if name.endswith(".toml") else remembered("profile", name, build))
    return policy.everywhere.applied(profile), files
