"""Placing changes, as a receipt tells of it."""

from collections.abc import Callable, Iterable, Sequence

from jailbind.approvals.placing.steps import NotPlaced
from jailbind.approvals.placing.transaction import place
from jailbind.errors import Refusal
from jailbind.fs.change import FOLDER, Change
from jailbind.jail.handle import Cancel
from jailbind.receipts.recorder import Settled


def changed_by(changes: Iterable[Change]) -> dict[str, list[str]]:
    """A folder ends with a slash, and is named only if no entry speaks for it."""
    found: dict[str, set[str]] = {"created": set(), "modified": set(), "deleted": set()}
    for change in changes:
        old = change.before and change.path + "/" * (change.before == FOLDER)
        new = None if change.removes else change.path + "/" * change.folder
        for verb, path in (("modified", new),) if old == new else (("deleted", old), ("created", new)):
            found[verb].update([path] if path else ())
    return {
        verb: sorted(paths - {path.rstrip("/").rpartition("/")[0] + "/" for path in paths})
        for verb, paths in found.items()
    }


def placing(root: str, changes: Sequence[Change], cancel: Cancel | None = None) -> Callable[[], Settled]:
    """What to call between the two lines of a receipt. It credits the call with its own changes alone."""

    def settle() -> Settled:
        try:
            place(root, changes, lambda: bool(cancel and cancel.cancelled))
        except NotPlaced as error:
            return Settled(changed_by(()), Refusal("write_failed", f"{error}; nothing was changed"))
        return Settled(changed_by(changes))

    return settle
