"""Which found policies a person has accepted. A checkout can come from a stranger."""

import json
import os

from jailbind.errors import PolicyError
from jailbind.fs.files import replace_file
from jailbind.fs.locations import private_dir, state_dir
from jailbind.policy import sources


def _record_path(path: str) -> str:
    return os.path.join(state_dir(), "trust", sources.digest([ascii(path)]))


def record(path: str, text: str, sha256: str) -> None:
    """Trust the policy at `path`, whose own text and whole digest are these."""
    private_dir(state_dir(), "trust")
    entry = {"v": 1, "path": path, "file_sha256": sources.digest([text]), "policy_sha256": sha256}
    replace_file(_record_path(path), json.dumps(entry).encode())


def require(path: str, **digests: str) -> None:
    """Raise PolicyError unless these digests are the recorded ones."""
    try:
        with open(_record_path(path), "rb") as file:
            recorded = json.load(file)
    except (OSError, ValueError):
        recorded = None
    if not isinstance(recorded, dict):
        why = "is not trusted yet"
    elif digests.items() <= recorded.items():
        return
    else:
        why = "or a profile file that it names has changed since it was trusted"
    raise PolicyError([f"{path} {why}: read it, then run `jailbind trust`, or name it with --policy"])
