"""Holds a program that was started ahead at the open of its last argument, and answers with its call's file.

Loading a program takes longer than reading a small file. Until `give`, this one has been told no name, and its
jail grants it nothing in the workspace, then or later.
"""

import os

from jailbind.kernel.seccomp import Notice
from jailbind.protocol import HANDED_FILE
from jailbind.warden.broker import caller

# The index of each call's path.
_OPENS = {"open": 0, "openat": 1}


class Handover:
    def __init__(self) -> None:
        self.done = False
        self._file: int | None = None
        self._held: Notice | None = None

    def hold(self, notice: Notice, name: str | None) -> bool:
        """Whether this is the open that we wait for. If so, it is ours to answer."""
        try:
            if self.done or name not in _OPENS or caller.read_string(notice, _OPENS[name]) != HANDED_FILE:
                return False
        except (caller.Denied, OSError):
            return False
        self._held = notice
        self._answer()
        return True

    def give(self, file: int) -> None:
        self._file = file
        self._answer()

    def _answer(self) -> None:
        if self._held and self._file is not None:
            self._held.answer_with(self._file, os.O_CLOEXEC)
            self.done = True
