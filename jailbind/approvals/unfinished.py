"""Noticing a change that a killed process left half made. Every call does this, so it costs little."""

import os

from jailbind.approvals.journals import journal_folder


class Unfinished:
    def __init__(self, root: str) -> None:
        self._root, folder = root, journal_folder(root)
        self._steps, self._slots = f"{folder}/steps", f"{folder}/slots"

    def take_back(self) -> None:
        if os.access(self._steps, os.F_OK) or os.access(self._slots, os.F_OK):
            from jailbind.approvals.placing.transaction import recover

            recover(self._root)
