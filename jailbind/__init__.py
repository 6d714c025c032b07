"""A model proposes an intent key; a local table binds it to a pinned id and a jail."""

from jailbind import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.approvals.pin import Pin as Pin
    from jailbind.approvals.preview import preview as preview
    from jailbind.approvals.review import DraftConflict as DraftConflict
    from jailbind.approvals.review import Drafts as Drafts
    from jailbind.approvals.review import Review as Review
    from jailbind.binder import Binder as Binder
    from jailbind.decorator import tool as tool
    from jailbind.errors import JailbindError as JailbindError
    from jailbind.errors import PolicyError as PolicyError
    from jailbind.errors import Refusal as Refusal
    from jailbind.jail.handle import Cancel as Cancel
    from jailbind.receipts.verify import assert_receipts as assert_receipts
    from jailbind.result import ErrorCode as ErrorCode
    from jailbind.result import Outcome as Outcome
    from jailbind.result import Result as Result

__version__ = "0.2.0"

imports.guard()

# Loaded on first use: the warden imports this package too, and must stay small and free of libraries.
_HOMES = {
    "Binder": "binder",
    "Cancel": "jail.handle",
    "DraftConflict": "approvals.review",
    "Drafts": "approvals.review",
    "ErrorCode": "result",
    "JailbindError": "errors",
    "Outcome": "result",
    "Pin": "approvals.pin",
    "PolicyError": "errors",
    "Refusal": "errors",
    "Result": "result",
    "Review": "approvals.review",
    "assert_receipts": "receipts.verify",
    "preview": "approvals.preview",
    "tool": "decorator",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'jailbind' has no attribute {name!r}")
    return getattr(__import__(f"jailbind.{_HOMES[name]}", fromlist=[name]), name)
