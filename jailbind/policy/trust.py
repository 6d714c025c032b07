"""Which found policies a person has accepted. A checkout can come from a stranger."""

import json
import os
from collections.abc import Mapping
from typing import Any

from jailbind.errors import PolicyError
from jailbind.fs.files import replace_file
from jailbind.fs.locations import private_dir, state_dir
from jailbind.fs.paths import ancestors
from jailbind.policy import sources


def _record_path(path: str) -> str:
    return os.path.join(state_dir(), "trust", sources.digest([ascii(path)]))


def record(path: str, text: str, sha256: str, profiles: Mapping[str, str] | None = None) -> None:
    """Trust the policy at `path`. Its text and its profile files' are kept, to show later what has changed."""
    private_dir(state_dir(), "trust")
    entry = {"v": 1, "path": path, "file_sha256": sources.digest([text]), "policy_sha256": sha256}
    replace_file(_record_path(path), json.dumps(entry | {"texts": {path: text, **(profiles or {})}}).encode())


def recorded(path: str) -> dict[str, Any] | None:
    try:
        with open(_record_path(path), "rb") as file:
            found = json.load(file)
    except (OSError, ValueError):
        return None
    return found if isinstance(found, dict) else None


def revoke(path: str) -> bool:
    """Whether there was trust to end."""
    try:
        os.unlink(_record_path(path))
    except FileNotFoundError:
        return False
    return True


def require(path: str, **digests: str) -> None:
    """Raise PolicyError unless these digests are the recorded ones."""
    if (found := recorded(path)) is None:
        why = "is not trusted yet"
    elif digests.items() <= found.items():
        return
    else:
        why = "or a profile file that it names has changed since it was trusted"
    raise PolicyError([f"{path} {why}: read it, then run `jailbind trust`, or name it with --policy"])


def require_none(workspace: str) -> None:
    """Raise PolicyError if a policy was trusted here or above: the embedded one would show what that one hides."""
    for folder in ancestors(workspace):
        if not os.path.lexists(_record_path(path := f"{folder}/{sources.POLICY_NAME}")):
            continue
        if os.path.lexists(path):
            remedy = f"pass --workspace {folder}, or give this folder a policy of its own with `jailbind init`"
            raise PolicyError([f"{path} is trusted, so the embedded policy is not used beneath it: {remedy}"])
        remedy = f"bring it back, name one with --policy, or run `jailbind trust --revoke --workspace {folder}`"
        raise PolicyError([f"{path} was trusted and is now missing, so the embedded policy is not used: {remedy}"])
