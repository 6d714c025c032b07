"""Pins for edits that were asked for side by side, against one version of a file.

Once a person's approval has made one of them, the others would be stale. Each gives way to the pin that makes the same
edit, at the same place, on top of it. Edits that overlap stay stale, as do all after a change that nobody approved.
"""

import contextlib
import dataclasses
from collections.abc import Callable

from jailbind.approvals.pin import Pin
from jailbind.approvals.store import Pins
from jailbind.fs.change import Change, digest, is_file
from jailbind.fs.files import read_small
from jailbind.fs.merging import Conflict, combined
from jailbind.policy.model import Policy

_LARGEST_FILE, _MOST_TOGETHER = 1 << 20, 32


def _edits_in_place(change: Change) -> bool:
    return is_file(change.before) and change.content is not None and not change.source


def prepare_carrying(pins: Pins, approved: Pin, policy: Policy) -> Callable[[], None]:
    """Call this while the files are as `approved` found them, and what it gives once that pin's changes are made."""
    # A whole write neither keeps another edit nor leaves a place for one.
    editors = {t.id for t in policy.tools if t.writes and (t.writes.replace or t.writes.action == "patch")}
    made = {(c.path, c.before): c for c in approved.changes if approved.tool_id in editors and _edits_in_place(c)}
    others = [
        pin
        for pin in (pins.latest(_MOST_TOGETHER, 4 * _LARGEST_FILE) if made else ())
        if (pin.workspace, pin.policy_sha256) == (approved.workspace, policy.sha256)
        and pin.tool_id in editors
        and pin.digest != approved.digest
        and any((change.path, change.before) in made for change in pin.changes)
    ]
    bases = {path: read_small(f"{approved.workspace}/{path}", _LARGEST_FILE) for path, _ in (made if others else ())}

    def carried(change: Change) -> Change:
        first, base = made.get((change.path, change.before)), bases.get(change.path)
        if not (first and base and _edits_in_place(change) and digest(base) == change.before):
            return change
        content = combined(base, first.content or b"", change.content or b"")
        return dataclasses.replace(change, before=first.after, content=content)

    def carry() -> None:
        for pin in others:
            with contextlib.suppress(Conflict, OSError):
                pins.replace(pin, tuple(map(carried, pin.changes)))

    return carry
