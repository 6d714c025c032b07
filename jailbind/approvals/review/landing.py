"""What an apply and an undo share: the last check of their paths, and the placing with its receipts."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from jailbind.approvals.outcomes import placing
from jailbind.approvals.pin import changes_digest
from jailbind.errors import JailbindError
from jailbind.fs.change import Change
from jailbind.receipts.recorder import Called
from jailbind.result import Result
from jailbind.text import exact
from jailbind.workspace.drafts.store import Draft
from jailbind.workspace.secrets import secrecy

if TYPE_CHECKING:
    from jailbind.binder import Binder


class DraftConflict(JailbindError):
    """The workspace or the draft has changed in a way that stands against this. Nothing was changed."""

    def __init__(self, what: str, conflicts: dict[str, str]) -> None:
        self.conflicts = conflicts
        named = [f"{exact(path)}: {exact(why)}" for path, why in sorted(conflicts.items())]
        super().__init__("\n".join([f"{what}, and nothing was changed:", *named]))


def unwritable(binder: "Binder", paths: Iterable[str]) -> dict[str, str]:
    """Those that no tool of the policy may change now, whatever held when they entered the draft."""
    workspace, everywhere = binder.workspace, binder.policy.everywhere
    hidings = {secrecy(tool.profile.hide, tool.profile.reveal) for tool in binder.policy.tools if tool.mutating}
    found = {}
    for path in paths:
        causes = [
            workspace.why_unwritable(f"{workspace.root}/{path}", hiding)
            for hiding in hidings or [secrecy(everywhere.hide, everywhere.reveal)]
        ]
        if all(causes):
            found[path] = f"it is hidden or protected: {causes[0]}"
    return found


def land(binder: "Binder", draft: Draft, verb: str, changes: Sequence[Change]) -> Result:
    called = Called(0, True, binder.policy.sha256, pin=changes_digest(draft.name, {}, changes)[:12])
    result = binder.recorder(f"draft {verb}", draft).placed(called, draft.root, "draft", placing(draft.root, changes))
    # The change stands once it is made, even if its last receipt could not be written.
    if result.exit_code != 0:
        raise DraftConflict(
            f"the {verb} failed", {draft.name: (result.detail or "").removesuffix("; nothing was changed")}
        )
    return result
