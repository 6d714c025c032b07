"""Content as a descriptor."""

import fcntl
import os

from jailbind.kernel.calls import memfd_create

_F_ADD_SEALS = 1033
_SHRINK_GROW_AND_WRITE = 2 | 4 | 8


def sealed(content: bytes) -> int:
    """Sealed, because Landlock does not govern a memfd: a tool could fill one with a program and run it."""
    fd, done = memfd_create(b"content"), 0
    try:
        while done < len(content):
            done += os.pwrite(fd, memoryview(content)[done:], done)
        fcntl.fcntl(fd, _F_ADD_SEALS, _SHRINK_GROW_AND_WRITE)
    except OSError:
        os.close(fd)
        raise
    return fd
