"""The times that new content gets in a copy. No I/O.

Build tools trust times: make and cargo want a changed source to be later than what was built from it, and Python
compares whole seconds. A file's own time is not enough, since it may have been saved while a build was running on
its earlier content, or may come back with its old time when a draft's change is taken back.
"""

import math
from typing import NamedTuple

SECOND = 1_000_000_000
# Times that are moved lie within this many nanoseconds. The longest age has 64 bits.
_SPAN, _STEPS_FOR_A_BIT = 1_000_000, 15_000


def _just_after(moment: int, mtime: int) -> int:
    """`mtime`, or else a time within a millisecond after `moment`. Times keep their order, which make also reads."""
    if mtime > moment + _SPAN:
        return mtime
    return moment + _SPAN - int(math.log2(1 + moment + _SPAN - mtime) * _STEPS_FOR_A_BIT)


class Times(NamedTuple):
    """For one update of a copy, in nanoseconds. `earlier` is the time of a file's last content, or 0."""

    now: int
    # When a tool last had the copy, or 0 if none has.
    used: int
    # The latest time of any file that has left the copy, and may come back.
    removed: int

    def of_file(self, mtime: int, earlier: int) -> int:
        if not self.used:
            return self._in_a_later_second(mtime, earlier)
        return self._in_a_later_second(_just_after(self.used, mtime), earlier or self.removed)

    def of_draft(self, written: int, earlier: int) -> int:
        """Later than all that the workspace has, since nothing there was built from it."""
        return self._in_a_later_second(_just_after(self.now, min(written, self.now)), earlier or self.removed)

    def _in_a_later_second(self, mtime: int, earlier: int) -> int:
        if not earlier or mtime // SECOND > earlier // SECOND:
            return mtime
        return max(self.now, (earlier // SECOND + 1) * SECOND)
