"""How a draft is stored.

Its folder holds `draft.json`, which lists every entry, and `blobs/`, which has each file's content under its
SHA-256. Blobs are written first and the list is replaced last, in one rename, so a kill leaves the old draft or
the new one.
"""

import json
import re
from collections.abc import Mapping

from jailbind.fs.change import FOLDER, LINK
from jailbind.workspace.drafts.overlay import Entry

VERSION = 1
_is_digest = re.compile("[0-9a-f]{64}").fullmatch


def encode(workspace: str, entries: Mapping[str, Entry]) -> bytes:
    rows = {path: entry._asdict() for path, entry in sorted(entries.items())}
    return json.dumps({"version": VERSION, "workspace": workspace, "entries": rows}).encode() + b"\n"


def _is_sound(path: str, entry: Entry) -> bool:
    base_is_link = isinstance(entry.base, str) and entry.base.startswith(LINK)
    states = (entry.now,) if base_is_link else (entry.base, entry.now)
    return (
        {"", ".", ".."}.isdisjoint(path.split("/"))
        and all(state in (None, FOLDER) or _is_digest(state or "") for state in states)
        and all(mode is None or mode in range(0o10000) for mode in (entry.mode, entry.base_mode))
    )


def decode(text: bytes) -> dict[str, Entry]:
    """Raises ValueError, with words that can follow the draft's name."""
    try:
        stored = json.loads(text)
        version = stored["version"]
        if version == VERSION:
            entries = {path: Entry(**row) for path, row in stored["entries"].items()}
            if not all(_is_sound(path, entry) for path, entry in entries.items()):
                raise ValueError
            return entries
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ValueError("is damaged, and can only be discarded") from None
    raise ValueError(f"has format version {version!r}, and this jailbind reads version {VERSION}")
