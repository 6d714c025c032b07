"""The /proc entries of the call's own processes. Landlock can grant only all of /proc, with every command line."""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING

from jailbind.kernel import memfd, procfs
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved
from jailbind.warden.broker import caller, targets

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

# Not `net`, which describes the host, nor `mem` and `pagemap`.
_READABLE = frozenset(
    b"""auxv cgroup children cmdline comm coredump_filter cpuset environ fdinfo gid_map io limits loginuid maps
    mountinfo mounts numa_maps oom_adj oom_score oom_score_adj personality sched schedstat sessionid smaps
    smaps_rollup stat statm status uid_map wchan""".split()
)
_WRITABLE = frozenset(b"comm coredump_filter oom_adj oom_score_adj".split())
# Folders, and links that lead out of /proc. Landlock judges those.
_LEFT_TO_LANDLOCK = frozenset(b"cwd exe fd map_files ns root task".split())
_PR_GET_AUXV = 0x41555856
ALIASES = {b"/proc/mounts": b"/proc/self/mounts", b"/etc/mtab": b"/proc/self/mounts"}


def _without_logins(fd: int) -> int:
    """The source of a network mount can be an address with a password in it."""
    import re

    with open(fd, "rb") as mounts:
        return memfd.sealed(re.sub(rb"://\S*@", b"://", mounts.read()))


def open_entry(notice: Notice, path: bytes, flags: int, spares: set[int]) -> bool:
    """`path` is normalised. False leaves the open to Landlock."""
    if path.endswith((b"/net/dev", b"/net/if_inet6")) and not flags & os.O_ACCMODE:
        from jailbind.warden.broker import interfaces

        caller.hand_over(notice, memfd.sealed(interfaces.table(os.path.basename(path))), flags)
        return True
    who, *rest = path.split(b"/")[2:]
    if who == b"thread-self":
        who, rest = b"self", [b"task", b"%d" % notice.tid, *rest]
    entry = rest[2:] if rest[:1] == [b"task"] else rest
    if not entry or entry[0] in _LEFT_TO_LANDLOCK or not (who == b"self" or (who.isdigit() and len(who) < 10)):
        return False
    if entry[0] not in (_WRITABLE if flags & os.O_ACCMODE else _READABLE):
        return False
    pid = procfs.process_of(notice.tid) if who == b"self" else int(who)
    # Opened before the check. If the number passes to a stranger after that, nothing can be opened through this.
    folder = os.open(f"/proc/{pid}", os.O_PATH)
    try:
        notice.confirm()
        if who != b"self" and not targets.is_ours(pid, spares):
            # A program that walks /proc passes over a process that has gone, but may give up at EACCES.
            raise caller.failure(errno.ESRCH)
        wanted = flags & (os.O_ACCMODE | os.O_DIRECTORY)
        fd = open_resolved(b"/".join(rest), wanted, RESOLVE_NO_SYMLINKS, folder)
        caller.hand_over(notice, _without_logins(fd) if entry[0].startswith(b"mount") else fd, flags)
    finally:
        os.close(folder)
    return True


def give_auxiliary_vector(notice: Notice) -> None:
    """PR_GET_AUXV, which came with Linux 6.4. Without it Rust programs read /proc/self/auxv, or else panic."""
    if notice.int32(0) != _PR_GET_AUXV:
        raise caller.Denied
    with open(f"/proc/{notice.tid}/auxv", "rb", buffering=0) as file:
        vector = file.readall()
    caller.write_at(notice, notice.args[1], vector[: notice.args[2]])
    notice.answer(value=len(vector))
