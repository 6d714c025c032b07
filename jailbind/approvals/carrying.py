"""Approvals of edits that were put to a person side by side, against one version of a file.

Once the first has landed, the others' pins are stale. The person has approved each edit at its place, so an approval
passes to the pin that makes that same edit on top of the approved ones, and to no other.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Mapping

from jailbind.approvals.pin import Pin
from jailbind.approvals.store import Pins
from jailbind.fs.change import Change, digest, is_file
from jailbind.fs.files import read_small
from jailbind.fs.merging import Conflict, combined

_MOST_REMEMBERED = 1000


def bases_of(pin: Pin) -> dict[str, bytes]:
    """The small files that a pin edits in place, by path."""
    edited = [change for change in pin.changes if is_file(change.before) and change.content and not change.source]
    found = ((change, read_small(f"{pin.workspace}/{change.path}")) for change in edited)
    return {change.path: old for change, old in found if old and digest(old) == change.before}


class Approvals:
    """Of one person, through one client."""

    def __init__(self) -> None:
        # A path, the digest that the person was shown, and one that their approvals have led to from there.
        self._steps = collections.deque[tuple[str, str | None, str | None]](maxlen=_MOST_REMEMBERED)

    def approve(self, pin: Pin, bases: Mapping[str, bytes]) -> None:
        """Call this only for a person who has seen this very pin. Raises JailbindError if it no longer waits."""
        pins = Pins()
        pins.approve(pin)
        changes = tuple(self._carried(pin.workspace, change, bases.get(change.path)) for change in pin.changes)
        if changes != pin.changes:
            # If it cannot be stored, the person is asked again.
            with contextlib.suppress(OSError):
                pins.deny(pin)
                pins.request(carried := dataclasses.replace(pin, changes=changes))
                pins.approve(carried)
        for shown, made in zip(pin.changes, changes, strict=True):
            self._steps.append((f"{pin.workspace}/{shown.path}", shown.before, made.after))

    def _carried(self, root: str, change: Change, base: bytes | None) -> Change:
        path = f"{root}/{change.path}"
        if base and (present := read_small(path)) and (path, change.before, digest(present)) in self._steps:
            with contextlib.suppress(Conflict):
                content = combined(base, change.content or b"", present)
                return dataclasses.replace(change, before=digest(present), content=content)
        return change
