"""What it takes to reverse the last apply of a draft, kept in the draft's folder."""

import base64
import contextlib
import dataclasses
import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from jailbind.approvals.edits.workbench import RealTree
from jailbind.approvals.pin import change_from_json, change_to_json
from jailbind.approvals.placing.access import has_acl
from jailbind.approvals.preview import present_state
from jailbind.errors import JailbindError
from jailbind.fs.change import FOLDER, LINK, Change, is_file
from jailbind.fs.files import replace_file
from jailbind.workspace.drafts.blobs import flush_file
from jailbind.workspace.drafts.store import Draft

_VERSION = 1
# The record is written under the second name before an apply, and gets the first once that has succeeded.
_DONE, _BEGUN = "undo.json", "undo-begun.json"


class Undo(NamedTuple):
    # Against the workspace as the apply left it.
    reverse: list[Change]
    # What the draft held, to be put back into it.
    drafted: list[Change]
    bases: dict[str, bytes]
    modes: dict[str, int | None]
    # Deleted links, which are never made again: path and target.
    links: dict[str, str]


def _reverse(change: Change, tree: RealTree, arrival: Change | None) -> Change:
    path, back = change.path, Change(path=change.path, before=change.after)
    if change.before == FOLDER:
        return dataclasses.replace(back, folder=True, mode=tree.mode(path))
    if not is_file(change.before):
        return back
    mode = tree.mode(path) or 0
    if arrival:
        content = None if arrival.after == change.before else tree.read(path)
        kept = None if arrival.mode is None else mode
        return dataclasses.replace(back, source=arrival.path, moved=arrival.after, content=content, mode=kept)
    if is_file(change.after) and not change.source:
        return dataclasses.replace(back, content=tree.read(path), mode=None if change.mode is None else mode)
    # Its ACL goes with it. Without that, its mode would let the whole group in.
    return dataclasses.replace(
        back, content=tree.read(path), mode=mode & 0o700 if has_acl(f"{tree.root}/{path}") else mode
    )


def begin(draft: Draft, changes: Sequence[Change], drafted: Sequence[Change]) -> None:
    """Call this before the changes are placed, and `finish` after."""
    settle(draft)
    tree, arrivals = RealTree(draft.root), {change.source: change for change in changes}
    reverse = [_reverse(change, tree, arrivals.get(change.path)) for change in changes]
    record = {
        "version": _VERSION,
        "reverse": [change_to_json(change) for change in reverse if change.before or not change.removes],
        "drafted": [change_to_json(change) for change in drafted],
        "bases": {c.path: base64.b64encode(draft.base(c.path) or b"").decode() for c in drafted if is_file(c.before)},
        "modes": {change.path: draft.base_mode(change.path) for change in drafted},
        "links": {c.path: c.before[len(LINK) :] for c in changes if c.before and c.before.startswith(LINK)},
    }
    replace_file(f"{draft.folder}/{_BEGUN}", json.dumps(record).encode())
    flush_file(f"{draft.folder}/{_BEGUN}")


def finish(draft: Draft, applied: bool) -> None:
    if applied:
        os.replace(f"{draft.folder}/{_BEGUN}", f"{draft.folder}/{_DONE}")
    else:
        os.unlink(f"{draft.folder}/{_BEGUN}")


def _read(draft: Draft, name: str) -> Undo | None:
    try:
        with open(f"{draft.folder}/{name}", "rb") as file:
            record = json.load(file)
        if record["version"] != _VERSION:
            raise ValueError
        reverse, drafted = ([change_from_json(each) for each in record[key]] for key in ("reverse", "drafted"))
        bases = {path: base64.b64decode(text) for path, text in record["bases"].items()}
        return Undo(reverse, drafted, bases, record["modes"], record["links"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise JailbindError(
            f"the record of draft {draft.name}'s last apply is damaged, or of another version"
        ) from None


def changed_since(draft: Draft, undo: Undo) -> list[str]:
    """The paths that are no longer as the apply left them."""
    return [change.path for change in undo.reverse if present_state(f"{draft.root}/{change.path}") != change.before]


def settle(draft: Draft) -> None:
    """After a kill, only the workspace can tell whether an apply that was begun took place."""
    if begun := _read(draft, _BEGUN):
        finish(draft, applied=not changed_since(draft, begun))


def last(draft: Draft) -> Undo | None:
    settle(draft)
    return _read(draft, _DONE)


def forget(draft: Draft) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{draft.folder}/{_DONE}")
