"""Landlock: rulesets, rules, and what this kernel can enforce."""

import ctypes
import errno
import os
import struct

from jailbind.kernel.libc import checked, libc
from jailbind.kernel.rights import ALL_FILESYSTEM, CONNECT_TCP, SCOPE_ABSTRACT_UNIX, SCOPE_SIGNAL

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_ATTR_SIZE = ctypes.c_size_t(24)


def create_ruleset(filesystem: int, network: int, scopes: int) -> int:
    """A ruleset that denies these rights, except where a rule gives them back."""
    return checked(libc.syscall(_CREATE_RULESET, struct.pack("=QQQ", filesystem, network, scopes), _ATTR_SIZE, 0))


def allow(ruleset: int, fd: int, rights: int) -> None:
    checked(libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0))


def enforce(ruleset: int) -> None:
    """Confine the calling thread, and whatever it starts."""
    checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))


def _accepts(filesystem: int = 0, network: int = 0, scopes: int = 0) -> bool:
    try:
        os.close(create_ruleset(filesystem, network, scopes))
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.E2BIG):
            return False
        raise
    return True


def probe() -> tuple[int, int, int]:
    """The filesystem rights, network rights and scopes on offer.

    Each is tried, because some kernels report an ABI whose features they reject.
    """
    rights = (1 << bit for bit in range(ALL_FILESYSTEM.bit_length()))
    return (
        sum(right for right in rights if _accepts(filesystem=right)),
        CONNECT_TCP if _accepts(network=CONNECT_TCP) else 0,
        sum(scope for scope in (SCOPE_ABSTRACT_UNIX, SCOPE_SIGNAL) if _accepts(scopes=scope)),
    )
