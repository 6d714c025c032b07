"""The files that a call names, and the rights that it needs on each."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from jailbind.kernel import rights
from jailbind.kernel.libc import AT_EMPTY_PATH, AT_FDCWD
from jailbind.warden.broker import caller, paths

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.broker.ruleset import Ruleset

    # The word for an access, and the rights that it takes.
    Need = tuple[str, int]

EXECUTE = "execute", rights.EXECUTE | rights.READ_FILE
TRUNCATE = "write", rights.TRUNCATE
# A grant has every right to make and remove entries or none, so one of each stands for them all.
CREATE = "create", rights.MAKE_REG
REMOVE = "remove", rights.REMOVE_FILE
# An open of a file that is not there.
ABSENT = "absent", 0

_READ, _LIST, _WRITE = ("read", rights.READ_FILE), ("list", rights.READ_DIR), ("write", rights.WRITE_FILE)
_EXCLUSIVE = os.O_CREAT | os.O_EXCL
# What is done to each of a call's paths.
_CHANGES: dict[str, tuple[Need | None, ...]] = {
    **dict.fromkeys(("mkdir", "mknod", "symlink"), (CREATE,)),
    "link": (None, CREATE),
    "rename": (REMOVE, CREATE),
    "unlink": (REMOVE,),
    "truncate": (TRUNCATE,),
}


def named(handle: int) -> tuple[bytes, int]:
    """The path and mode of an O_PATH handle, which is then closed."""
    try:
        return caller.real_path(handle), os.fstat(handle).st_mode
    finally:
        os.close(handle)


def _locate(path: bytes, follow: bool) -> tuple[bytes, int | None]:
    """Where an absolute path leads, and the mode of what is there, if anything is."""
    try:
        return named(paths.handle_on(path, follow))
    except FileNotFoundError:
        folder, _, name = path.rstrip(b"/").rpartition(b"/")
        folder = named(paths.handle_on(folder or b"/"))[0]
        if folder.startswith(b"/proc/"):
            raise  # The tool's /proc/self is not ours.
        return os.path.join(folder, name), None


def _of_open(flags: int, mode: int | None) -> tuple[Need, ...]:
    """`mode` is None for a missing file. An open that fails before Landlock is asked needs nothing."""
    if mode is None:
        return (CREATE,) if flags & os.O_CREAT else (ABSENT,)
    if flags & os.O_PATH or flags & _EXCLUSIVE == _EXCLUSIVE or stat.S_ISLNK(mode):
        return ()
    access = flags & os.O_ACCMODE
    if stat.S_ISDIR(mode):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return (_WRITE,)
        return () if access else (_LIST,)
    if flags & os.O_DIRECTORY:
        return ()
    needs = ((_READ,), (_WRITE,), (_READ, _WRITE), ())[access]
    return (*needs, TRUNCATE) if flags & os.O_TRUNC and stat.S_ISREG(mode) else needs


def _of_change(kind: str, given: tuple[bytes, ...]) -> list[tuple[bytes, Need]]:
    found = []
    for path, need in zip(given, _CHANGES[kind], strict=True):
        if need:
            real, mode = _locate(path, need is TRUNCATE)
            if (mode is None) != (need is CREATE) and not (need is CREATE and kind == "rename"):
                return []  # ENOENT or EEXIST comes first.
            found.append((real, need))
    return found


def of_call(name: str, flags: int, given: tuple[bytes, ...]) -> list[tuple[bytes, Need]]:
    """What a call on these absolute paths asks of Landlock, as the files are now."""
    kind = name if name == "execve" else paths.CALLS[name][0]
    try:
        if not all(given):
            return []
        if kind in _CHANGES:
            return _of_change(kind, given)
        real, mode = _locate(given[0], not flags & os.O_NOFOLLOW)
    except FileNotFoundError:
        return [(os.path.normpath(given[0]), ABSENT)] if kind == "open" and not flags & os.O_CREAT else []
    except OSError:
        return []  # The call fails on its path, before Landlock is asked.
    if kind == "execve":
        return [(real, EXECUTE)] if mode and stat.S_ISREG(mode) and mode & 0o111 else []
    return [(real, need) for need in _of_open(flags, mode)]


def is_denied(ruleset: Ruleset, path: bytes, need: Need) -> bool:
    return ruleset.denies(path.rpartition(b"/")[0] if need in (CREATE, REMOVE) else path, need[1])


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
