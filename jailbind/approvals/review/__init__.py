"""Reviewing a draft, and applying it to the workspace for one pin."""

from jailbind.approvals.review.drafts import Drafts
from jailbind.approvals.review.landing import DraftConflict
from jailbind.approvals.review.review import Review

__all__ = ["DraftConflict", "Drafts", "Review"]
