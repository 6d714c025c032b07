"""Content as a descriptor."""

import fcntl
import os

from jailbind.kernel.calls import memfd_create

_F_ADD_SEALS = 1033
_SHRINK_GROW_AND_WRITE = 2 | 4 | 8


def empty() -> int:
    return memfd_create(b"content")


def fill(fd: int, content: bytes) -> None:
    """Write and seal, because Landlock does not govern a memfd: a tool could fill one with a program and run it."""
    done = 0
    while done < len(content):
        done += os.pwrite(fd, memoryview(content)[done:], done)
    fcntl.fcntl(fd, _F_ADD_SEALS, _SHRINK_GROW_AND_WRITE)


def sealed(content: bytes) -> int:
    fd = empty()
    try:
        fill(fd, content)
    except OSError:
        os.close(fd)
        raise
    return fd
