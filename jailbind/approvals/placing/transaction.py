"""The one routine that changes the workspace: a transaction, made whole or not at all.

New content is first written under temporary names. Then a journal lists the renames that bring it in and take the old
files out. Removing the journal commits. If it is still there after a kill, the next run takes the renames back.
"""

import errno
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from jailbind.approvals.journals import journal_folder
from jailbind.approvals.placing.journal import Cancelled, Journal, flush, folders_of
from jailbind.approvals.placing.preparing import Preparation
from jailbind.approvals.placing.steps import NotPlaced
from jailbind.errors import Refusal
from jailbind.fs.change import Change

LOCK_SECONDS = 10.0


@contextmanager
def _exclusively(root: str, seconds: float, cancelled: Callable[[], bool]) -> Iterator[tuple[int, Journal]]:
    try:
        fd = os.open(root, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            journal = Journal(journal_folder(root), fd)
            with journal.locked(seconds, cancelled):
                if journal.recover():
                    logging.getLogger("jailbind").warning("jailbind took back an interrupted change to %r", root)
                yield fd, journal
        finally:
            os.close(fd)
    except OSError as error:
        raise NotPlaced(error.strerror) from error
    except Refusal as refusal:
        raise NotPlaced(refusal.detail) from refusal


def _attempt(root: int, journal: Journal, preparation: Preparation, cancelled: Callable[[], bool]) -> None:
    try:
        steps = preparation.steps(cancelled)
        try:
            # A single rename is whole by itself.
            if len(steps) > 1:
                journal.begin(steps)
            for step in steps:
                if cancelled():
                    raise Cancelled
                step.take(root)
            flush(root, folders_of(steps))
            journal.commit()
        except BaseException:
            journal.roll_back(steps)
            raise
    finally:
        # Whatever cannot be cleared now is cleared by the next run.
        with suppress(OSError):
            journal.recover()


def place(root: str, changes: Sequence[Change], cancelled: Callable[[], bool] = lambda: False) -> None:
    """Make all of the changes, or raise NotPlaced. Whether they are allowed is for the caller to decide."""
    with _exclusively(root, LOCK_SECONDS, cancelled) as (fd, journal):
        beside = plain = False
        while True:
            try:
                return _attempt(fd, journal, Preparation(fd, journal, changes, beside, plain), cancelled)
            except OSError as error:
                # Only trying tells whether two folders share a mount, and which renames a file system has.
                if error.errno == errno.EXDEV and not beside:
                    beside = True
                elif error.errno in (errno.EINVAL, errno.EXDEV) and not plain:
                    plain = True
                else:
                    raise


def recover(root: str) -> None:
    """Take back a change that a killed process left half made. One that a live process is making is left to it."""
    with suppress(NotPlaced), _exclusively(root, 0, lambda: False):
        pass
