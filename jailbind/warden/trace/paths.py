"""The files that a notified call names, and what it needs of each."""

from __future__ import annotations

import os
import stat

from jailbind.kernel.libc import AT_EMPTY_PATH, AT_FDCWD, RESOLVE_NO_MAGICLINKS, open_resolved
from jailbind.warden.broker import caller
from jailbind.warden.trace.rules import CREATE, REMOVE, TRUNCATE, open_needs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice
    from jailbind.protocol import Plan
    from jailbind.warden.trace.rules import Need

# The index of the path. Where it is not 0, the folder's descriptor comes just before it.
_OPENS = {"open": 0, "creat": 0, "openat": 1}
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
# For each path of the other calls: its folder's index if it has one, its own index, and what is done to it.
_CHANGES: dict[str, tuple[tuple[int | None, int, Need], ...]] = {
    **dict.fromkeys(("mkdir", "mknod"), ((None, 0, CREATE),)),
    **dict.fromkeys(("mkdirat", "mknodat"), ((0, 1, CREATE),)),
    **dict.fromkeys(("link", "symlink"), ((None, 1, CREATE),)),
    **dict.fromkeys(("unlink", "rmdir"), ((None, 0, REMOVE),)),
    **dict.fromkeys(("renameat", "renameat2"), ((0, 1, REMOVE), (2, 3, CREATE))),
    "rename": ((None, 0, REMOVE), (None, 1, CREATE)),
    "linkat": ((2, 3, CREATE),),
    "symlinkat": ((1, 2, CREATE),),
    "unlinkat": ((0, 1, REMOVE),),
    "truncate": ((None, 0, TRUNCATE),),
}
CALLS = frozenset((*_OPENS, *_CHANGES))

_PATH_MAX = 4096
_MOST_REMEMBERED = 2048


def named(handle: int) -> tuple[bytes, int]:
    """The path and mode of an O_PATH handle, which is then closed."""
    try:
        return os.readlink(caller.alias(handle)), os.fstat(handle).st_mode
    finally:
        os.close(handle)


def _locate(path: bytes, follow: bool, direct: bool) -> tuple[bytes, int | None]:
    """Where an absolute path leads, and the mode of what is there, if anything is.

    `direct` says that its folder is resolved already, as in a walk of a tree, where one lstat will mostly do.
    """
    if direct:
        try:
            if not stat.S_ISLNK(mode := os.lstat(path).st_mode):
                return path, mode
        except FileNotFoundError:
            pass
    try:
        return named(open_resolved(path, os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW, RESOLVE_NO_MAGICLINKS))
    except FileNotFoundError:
        folder, _, name = path.rstrip(b"/").rpartition(b"/")
        folder = named(open_resolved(folder or b"/", os.O_PATH, RESOLVE_NO_MAGICLINKS))[0]
        if folder.startswith(b"/proc/"):
            raise  # The tool's /proc/self is not ours.
        return os.path.join(folder, name), None


def program(notice: Notice, name: str) -> tuple[bytes, bytes] | None:
    """The program that an exec names, and the file that this leads to. None if the exec finds no file."""
    folder, at = (AT_FDCWD, 0) if name == "execve" else (notice.int32(0), 1)
    path = caller.read_string(notice, at)
    try:
        if not path and at and notice.args[4] & AT_EMPTY_PATH:
            handle = caller.open_descriptor(notice, folder)
        elif path == b"/proc/self/exe":
            handle = os.open(f"/proc/{notice.tid}/exe", os.O_PATH)
        else:
            handle = caller.open_path(notice, folder, path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None  # A search of PATH tries each folder in turn.
    real, mode = named(handle)
    if not stat.S_ISREG(mode):
        return None
    if not path or path.startswith((b"/proc/", b"/dev/fd/")):
        return real, real
    # The last link is kept: python3 stays python3 when the version behind it changes.
    return named(caller.open_path(notice, folder, path, follow=False))[0], real


class Paths:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._memory = -1
        self._tid = 0
        self._opened: set[tuple[bytes, int, str]] = set()

    def forget_memory(self) -> None:
        """Call it at an exec: a vfork child's descriptor would go on showing its parent's memory."""
        if self._tid:
            self._tid = 0
            os.close(self._memory)

    def _string(self, notice: Notice, index: int) -> bytes:
        # Opening the tool's memory for each path, as the broker must, would double the cost of a traced open.
        if notice.tid != self._tid:
            self.forget_memory()
            self._memory, self._tid = os.open(f"/proc/{notice.tid}/mem", os.O_RDONLY), notice.tid
            notice.confirm()
        try:
            text, end, _ = os.pread(self._memory, _PATH_MAX, notice.args[index]).partition(b"\0")
        except (OSError, OverflowError):
            end = b""
        if end:
            return text
        self.forget_memory()
        return caller.read_string(notice, index)

    def _absolute(self, notice: Notice, folder_at: int | None, at: int) -> tuple[bytes, bool]:
        """The path, and whether it is one name in a resolved folder."""
        path = self._string(notice, at)
        if path[:1] in (b"/", b""):
            return path, False
        folder = caller.describe(notice, AT_FDCWD if folder_at is None else notice.int32(folder_at))
        if folder[:1] != "/":
            return b"", False
        return os.fsencode(folder.rstrip("/")) + b"/" + path, b"/" not in path and path not in (b".", b"..")

    def _in_private_shm(self, path: bytes) -> bool:
        return self._plan.shm and path.rpartition(b"/")[0] == b"/dev/shm"

    def accesses(self, notice: Notice, name: str, process: str) -> list[tuple[bytes, Need]]:
        """What the call asks of Landlock. An open that this process has made before is left out."""
        try:
            return self._open(notice, name, process) if name in _OPENS else self._change(notice, name)
        except OSError as error:
            if isinstance(error, PermissionError) and not self._tid:
                raise  # Its memory cannot be read, so the record is not whole.
            return []  # The call fails on its path, before Landlock is asked.

    def _open(self, notice: Notice, name: str, process: str) -> list[tuple[bytes, Need]]:
        at = _OPENS[name]
        flags = _CREAT if name == "creat" else notice.args[at + 1] & 0xFFFFFFFF
        path, direct = self._absolute(notice, 0 if at else None, at)
        if not path or (key := (path, flags, process)) in self._opened:
            return []
        if flags & (os.O_NOFOLLOW | os.O_EXCL) and self._in_private_shm(path):
            return []
        real, mode = _locate(path, not flags & os.O_NOFOLLOW, direct)
        if real in self._plan.stand_ins and not flags & (os.O_ACCMODE | os.O_CLOEXEC):
            return []
        if mode is not None:
            if len(self._opened) >= _MOST_REMEMBERED:
                self._opened.clear()
            self._opened.add(key)
        return [(real, need) for need in open_needs(flags, mode)]

    def _change(self, notice: Notice, name: str) -> list[tuple[bytes, Need]]:
        found = []
        for folder_at, at, need in _CHANGES[name]:
            path, direct = self._absolute(notice, folder_at, at)
            if not path or (name.startswith(("link", "unlink")) and self._in_private_shm(path)):
                return []
            real, mode = _locate(path, need is TRUNCATE, direct)
            replaces = need is CREATE and name.startswith("rename")
            if (mode is None) != (need is CREATE) and not replaces:
                return []  # ENOENT or EEXIST comes first.
            found.append((real, need))
        return found
