"""Reading a file that others control, and replacing one of jailbind's own."""

import os
import stat


def read_small(path: str, most: int = 1 << 20) -> bytes | None:
    """A regular file's content. The workspace may have put a FIFO, a device or gigabytes there instead."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > most:
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            return file.read(most)
    except (OSError, ValueError):
        return None


def replace_file(path: str, content: bytes, mtime: float | None = None) -> None:
    """Write one of jailbind's own files so that readers see all of it or none."""
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        if mtime:
            os.utime(partial, (mtime, mtime))
        os.replace(partial, path)
    finally:
        if os.path.lexists(partial):
            os.unlink(partial)
