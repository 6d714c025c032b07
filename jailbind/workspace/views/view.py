"""What every view offers, and the simplest one."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jailbind.fs.change import Change


class View:
    """The tree that a call sees. As it stands, this is the direct view: the workspace itself."""

    # Whether `root` is a copy, and whether the tool may write in it.
    is_copy = False
    is_writable = False
    # Within one tree, new content always has a later time than what was built from the old.
    tree = "workspace"
    # The bytes that a copy takes before the tool has run.
    size = 0
    # The copy of a monorepo's top, if that lies above `root` and the tool has a private git folder there.
    git_top: str | None = None
    # Hidden files that it has all the same, because they are exactly as committed.
    fixtures: frozenset[str] = frozenset()
    # The draft's own files that it hides.
    withheld: tuple[str, ...] = ()

    def __init__(self, root: str, draft_digest: str | None = None) -> None:
        self.root = root
        # Of the draft's content as this view has it.
        self.draft_digest = draft_digest

    def moved(self, path: str) -> str:
        """Where an absolute path of the workspace is in this view."""
        return path

    def changes(self) -> "list[Change]":
        """What the tool did to the view that has yet to be done to the workspace, or to the draft.

        Raises Refusal if any part of that cannot be done: half of a tool's work is no result.
        """
        return []

    def is_behind(self) -> bool:
        """Whether the workspace or the draft has something that `refresh` would bring in."""
        return False

    def refresh(self) -> None:
        """For a tool that stays running: undo what it wrote, and take in what others have changed."""

    def close(self, keep: bool = False) -> None:
        """With `keep`, the tool's build output is set aside for its next call."""
