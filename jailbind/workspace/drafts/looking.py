"""Looking up a path argument in a draft, without a copy of the workspace."""

import errno
import os
import stat

from jailbind.fs.paths import beneath
from jailbind.workspace.drafts.overlay import Overlay, parents


def look(overlay: Overlay, named: str) -> tuple[str, os.stat_result | OSError]:
    """Where a relative path leads, and what is there or why nothing is.

    Of what only the draft has, the status gives the type alone. The view supplies the real inode.
    """
    real = overlay.follow(named)
    path = real[len(overlay.root) + 1 :]
    try:
        if not (beneath(real, overlay.root) and path and overlay.touches(path)):
            status = os.stat(real)
        elif kind := overlay.kind(path):
            is_own = path in overlay.entries or path in overlay.implied
            status = os.stat_result((kind, 1, 0, 1, 0, 0, 0, 0, 0, 0)) if is_own else os.stat(real)
        else:
            is_blocked = any(overlay.kind(folder) == stat.S_IFREG for folder in parents(path))
            raise _error(errno.ENOTDIR if is_blocked else errno.ENOENT)
        if named.endswith(("/", "/.")) and not stat.S_ISDIR(status.st_mode):
            raise _error(errno.ENOTDIR)
    except OSError as error:
        return real, error
    return real, status


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
