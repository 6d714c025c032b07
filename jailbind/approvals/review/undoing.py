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
from jailbind.approvals.placing.access import Access
from jailbind.approvals.preview import present_state
from jailbind.errors import JailbindError
from jailbind.fs.change import FOLDER, LINK, Change, is_file
from jailbind.fs.files import replace_file
from jailbind.workspace.drafts.blobs import flush_file
from jailbind.workspace.drafts.overlay import parents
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
    modes_set: dict[str, int]


def old_content(draft: Draft, change: Change) -> bytes | None:
    """The draft's copy where that is the same, since a file that is only deleted may be too large to be edited."""
    entry = draft.overlay().entries.get(change.path)
    return draft.base(change.path) if entry and entry.base == change.before else RealTree(draft.root).read(change.path)


def _reverse(draft: Draft, change: Change, arrival: Change | None) -> Change:
    path, back = change.path, Change(path=change.path, before=change.after)
    if change.before != FOLDER and not is_file(change.before):
        return dataclasses.replace(back, link=change.before[len(LINK) :]) if change.before else back
    mode = RealTree(draft.root).mode(path)
    if arrival:
        content = None if arrival.after == change.before else old_content(draft, change)
        kept = None if arrival.mode is None else mode
        return dataclasses.replace(back, source=arrival.path, moved=arrival.after, content=content, mode=kept)
    if is_file(change.before) and is_file(change.after) and not change.source:
        return dataclasses.replace(back, content=old_content(draft, change), mode=None if change.mode is None else mode)
    # Nothing will be left from which it could take its owner and its ACL.
    back = dataclasses.replace(back, mode=mode, access=Access.at(f"{draft.root}/{path}").to_text())
    if change.before == FOLDER:
        return dataclasses.replace(back, folder=True)
    return dataclasses.replace(back, content=old_content(draft, change))


def begin(draft: Draft, changes: Sequence[Change], drafted: Sequence[Change]) -> None:
    """Call this before the changes are placed, and `finish` or `abandon` after."""
    settle(draft)
    arrivals = {change.source: change for change in changes}
    reverse = [_reverse(draft, change, arrivals.get(change.path)) for change in changes]
    record = {
        "version": _VERSION,
        "reverse": [change_to_json(change) for change in reverse if change.before or not change.removes],
        "drafted": [change_to_json(change) for change in drafted],
        "bases": {c.path: base64.b64encode(draft.base(c.path) or b"").decode() for c in drafted if is_file(c.before)},
        "modes": {change.path: draft.base_mode(change.path) for change in drafted},
        "modes_set": {change.path: change.mode for change in changes if change.mode is not None},
    }
    replace_file(f"{draft.folder}/{_BEGUN}", json.dumps(record).encode())
    flush_file(f"{draft.folder}/{_BEGUN}")


def finish(draft: Draft, drafted: Sequence[Change]) -> None:
    """The changes are placed: these paths follow the workspace again, and the apply can be undone."""
    let_go(draft, drafted)
    os.replace(f"{draft.folder}/{_BEGUN}", f"{draft.folder}/{_DONE}")


def abandon(draft: Draft) -> None:
    os.unlink(f"{draft.folder}/{_BEGUN}")


def _holds(draft: Draft, change: Change) -> bool:
    entry = draft.overlay().entries.get(change.path)
    return entry is not None and (entry.now, entry.mode) == (change.after, change.mode)


def let_go(draft: Draft, drafted: Sequence[Change]) -> None:
    done = [change for change in drafted if _holds(draft, change)]
    # A folder that stays only because some of its files were left out is still to be deleted.
    staying = {folder for path in {*draft.paths()} - {change.path for change in done} for folder in parents(path)}
    draft.forget(change.path for change in done if not (change.removes and change.path in staying))


def _read(draft: Draft, name: str) -> Undo | None:
    try:
        with open(f"{draft.folder}/{name}", "rb") as file:
            record = json.load(file)
        if record["version"] != _VERSION:
            raise ValueError
        reverse, drafted = ([change_from_json(each) for each in record[key]] for key in ("reverse", "drafted"))
        bases = {path: base64.b64decode(text) for path, text in record["bases"].items()}
        return Undo(reverse, drafted, bases, record["modes"], record["modes_set"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise JailbindError(
            f"the record of draft {draft.name}'s last apply is damaged, or of another version"
        ) from None


def _changed_in_workspace(draft: Draft, undo: Undo) -> list[str]:
    tree = RealTree(draft.root)
    return [
        *(change.path for change in undo.reverse if present_state(f"{draft.root}/{change.path}") != change.before),
        *(path for path, mode in undo.modes_set.items() if (tree.mode(path) or 0) & 0o777 != mode & 0o777),
    ]


def later_work(draft: Draft, undo: Undo) -> dict[str, str]:
    """What an undo would lose, by path."""
    held = draft.overlay().entries
    drafted = (change.path for change in undo.drafted if change.path in held and not _holds(draft, change))
    later = dict.fromkeys(_changed_in_workspace(draft, undo), "it was changed in the workspace since")
    return later | dict.fromkeys(drafted, "it was changed in the draft since")


def sparing(draft: Draft, reverse: Sequence[Change]) -> list[Change]:
    """Less the removal of each new folder that has gained other files, such as a compiler's."""
    tree, kept = RealTree(draft.root), dict[str, Change]()
    for change in sorted(reverse, key=lambda change: change.path, reverse=True):
        names = tree.listdir(change.path) if change.before == FOLDER and change.removes else ()
        if all((inside := kept.get(f"{change.path}/{name}")) and inside.removes for name in names):
            kept[change.path] = change
    return list(kept.values())


def settle(draft: Draft) -> None:
    """After a kill, only the workspace can tell whether an apply that was begun took place."""
    if (begun := _read(draft, _BEGUN)) and _changed_in_workspace(draft, begun):
        abandon(draft)
    elif begun:
        finish(draft, begun.drafted)


def last(draft: Draft) -> Undo | None:
    settle(draft)
    return _read(draft, _DONE)


def forget(draft: Draft) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{draft.folder}/{_DONE}")
