"""How paths and denied calls are put into words for a receipt."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from jailbind.warden.broker import caller, metadata
from jailbind.warden.trace import needs

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.sandbox import Sandbox

# The registers that say why a call was denied. None of them is a pointer or data.
_TELLING = {
    **dict.fromkeys(("ioctl", "fcntl", "shmctl"), (1,)),
    **dict.fromkeys(("prctl", "clone", "personality"), (0,)),
    **dict.fromkeys(("socket", "socketpair"), (0, 1)),
    "setsockopt": (1, 2),
}


def registers(notice: Notice, name: str) -> str:
    return " ".join(hex(notice.args[at] & 0xFFFFFFFF) for at in _TELLING.get(name, ()))


def target(notice: Notice, name: str, sandbox: Sandbox) -> str:
    """The file whose metadata a call would have changed."""
    try:
        return shown(needs.named(metadata.open_target(notice, name))[0], sandbox) if name in metadata.CALLS else ""
    except (OSError, caller.Denied):
        return ""


def shown(path: bytes, sandbox: Sandbox) -> str:
    """The path without the parts that differ from call to call."""
    for root, place in ((sandbox.scratch, b"{scratch}"), (sandbox.plan.copy, b"{copy}")):
        if root and path.startswith(root) and path[len(root) : len(root) + 1] in (b"", b"/"):
            return os.fsdecode(place + path[len(root) :])
    if path.startswith(b"/proc/"):
        number, slash, rest = path[6:].partition(b"/")
        if number.isdigit():
            # The tool's /proc/self was resolved here, where it means the warden.
            path = b"/proc/" + (b"self" if int(number) == os.getpid() else b"PID") + slash + rest
    return os.fsdecode(path)
