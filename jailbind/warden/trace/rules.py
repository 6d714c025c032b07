"""What Landlock will make of an access, worked out from the rules in force. The kernel does not say. No I/O."""

from __future__ import annotations

import os
import stat

from jailbind.kernel import rights

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from jailbind.protocol import Rule

    # The word for an access, and the rights that it takes.
    Need = tuple[str, int]

EXECUTE = "execute", rights.EXECUTE | rights.READ_FILE
TRUNCATE = "write", rights.TRUNCATE
# A grant has every right to make and remove entries or none, so one of each stands for them all.
CREATE = "create", rights.MAKE_REG
REMOVE = "remove", rights.REMOVE_FILE

_READ, _LIST, _WRITE = ("read", rights.READ_FILE), ("list", rights.READ_DIR), ("write", rights.WRITE_FILE)
_EXCLUSIVE = os.O_CREAT | os.O_EXCL


def open_needs(flags: int, mode: int | None) -> tuple[Need, ...]:
    """`mode` is None for a missing file. An open that fails before Landlock is asked needs nothing."""
    if mode is None:
        return (CREATE,) if flags & os.O_CREAT else ()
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


class Ruleset:
    def __init__(self, rules: Iterable[Rule], handled: int) -> None:
        self._handled = handled
        self._rules: dict[bytes, int] = {}
        for path, granted, _ in rules:
            key = path.rstrip(b"/")
            self._rules[key] = self._rules.get(key, 0) | granted

    def denies(self, path: bytes, need: Need) -> bool:
        """`path` is resolved. Rights add up from a file to the root."""
        lacking = need[1] & self._handled
        if need in (CREATE, REMOVE):
            path = path.rpartition(b"/")[0]
        while lacking := lacking & ~self._rules.get(path, 0):
            if not path:
                return True
            path = path.rpartition(b"/")[0]
        return False
