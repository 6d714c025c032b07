"""A change to one path, worked out before anything is asked or written.

A set of changes names each path once, and says what is there before and after. So their order does not matter.
"""

import hashlib
import os
import stat
from dataclasses import dataclass
from functools import cached_property

from jailbind.errors import Refusal

LARGEST_CHANGE = 128 << 20

# What is at a path: a file's SHA-256, FOLDER, LINK followed by the link's target, or None for nothing.
State = str | None
FOLDER = "folder"
LINK = "link:"

_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@dataclass(frozen=True, kw_only=True)
class Change:
    """With no `content`, `folder`, `source` or `link`, it removes what is at `path`.

    A folder can be removed only along with all that it holds. No tool can make a link.
    Folders that are missing on the way to a new file are made without being named.
    """

    # Relative to the workspace, with no link on the way to it.
    path: str
    before: State
    content: bytes | None = None
    # None keeps the mode of the file that is replaced or moved.
    mode: int | None = None
    # A folder is there afterwards.
    folder: bool = False
    # A move: the file comes from this path, which has a change of its own in the same set.
    # With `content`, it is edited on the way. Without, it is renamed, so its size does not matter.
    source: str | None = None
    # The digest of the file at `source`.
    moved: str | None = None
    # A link to this is there afterwards. Only an undo does that, to bring back one of the person's own.
    link: str | None = None
    # The owner and the ACL, as text, of what an undo brings back.
    access: str | None = None

    @cached_property
    def after(self) -> State:
        if self.folder:
            return FOLDER
        if self.link:
            return LINK + self.link
        return self.moved if self.content is None else digest(self.content)

    @property
    def removes(self) -> bool:
        return self.content is None and self.source is None and not self.folder and not self.link


def digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def is_file(state: State) -> bool:
    return state is not None and state != FOLDER and not state.startswith(LINK)


def state_of(path: str, dir_fd: int | None = None) -> State:
    """Raises OSError for what cannot be read, and Refusal for a device, a FIFO or a socket."""
    try:
        mode = os.lstat(path, dir_fd=dir_fd).st_mode
        if stat.S_ISDIR(mode):
            return FOLDER
        if stat.S_ISLNK(mode):
            return LINK + os.readlink(path, dir_fd=dir_fd)
        _require_regular(mode)
        with open(os.open(path, _READ, dir_fd=dir_fd), "rb") as file:
            _require_regular(os.fstat(file.fileno()).st_mode)
            return hashlib.file_digest(file, "sha256").hexdigest()
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_file(path: str, dir_fd: int | None = None) -> bytes | None:
    """A regular file's content, or None if nothing has that name."""
    try:
        fd = os.open(path, _READ, dir_fd=dir_fd)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Refusal("path_not_allowed", f"the file cannot be read: {error.strerror}") from None
    try:
        status = os.fstat(fd)
        _require_regular(status.st_mode)
        if status.st_size > LARGEST_CHANGE:
            raise Refusal("invalid_arguments", f"the file is larger than {LARGEST_CHANGE >> 20} MiB")
        with open(fd, "rb", closefd=False) as file:
            return file.read()
    finally:
        os.close(fd)


def _require_regular(mode: int) -> None:
    if not stat.S_ISREG(mode):
        raise Refusal("path_not_allowed", "only regular files can be changed")
