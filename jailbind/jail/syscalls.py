"""The syscall table: what the kernel allows, what the warden decides, and what nothing can grant.

A condition is a tuple of (argument, mask, value), all of which must hold. Only masked equality is used:
libseccomp compares 64 bits where the kernel may read 32, and has merged range comparisons wrongly.
"""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from jailbind.fs.locations import shipped_dir
from jailbind.protocol import NETLINK_DESCRIPTORS, SENDING_DESCRIPTORS

if TYPE_CHECKING:
    from jailbind.protocol import Condition


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Always granted and never notified. A filter thread makes these calls with the GIL held, and a signal can fail
# a notified call with EINTR, which shells do not expect of close or pipe. clone is here for threads only.
FLOOR = _names("""
    brk mmap munmap mremap mprotect madvise futex clone exit exit_group close pipe pipe2 gettid rseq
    set_robust_list rt_sigprocmask rt_sigreturn restart_syscall sched_yield clock_gettime
""")
# Granting one grants all, as part of the floor.
FORKS = _names("fork vfork clone")
# These hide their arguments from the filter, or bypass it. Runtimes fall back when they get ENOSYS.
PROBES = _names("clone3 openat2 fchmodat2 io_uring_setup io_uring_enter io_uring_register")
FORBIDDEN = _names("""
    ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp process_madvise process_mrelease get_robust_list
    migrate_pages move_pages perf_event_open bpf userfaultfd memfd_secret keyctl add_key request_key
    mount umount2 pivot_root chroot unshare setns open_tree move_mount fsopen fsconfig fsmount fspick
    mount_setattr open_by_handle_at fanotify_init fanotify_mark quotactl quotactl_fd
    semget semop semctl semtimedop msgget msgsnd msgrcv msgctl
    mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
    init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff acct syslog
    sethostname setdomainname settimeofday clock_settime clock_adjtime adjtimex vhangup iopl ioperm
    modify_ldt set_thread_area get_thread_area uselib ustat sysfs lookup_dcookie
""")
NETWORK = _names("socket bind listen connect")
SIGNALS = _names("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal")
_METADATA = _names("""
    chmod fchmod fchmodat chown lchown fchown fchownat utime utimes futimesat utimensat
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
""")
_EXECS = _names("execve execveat")
# Landlock governs these. With `every_open` the warden sees them first.
_ON_PATHS = _names("""
    open openat creat mkdir mkdirat mknod mknodat symlink symlinkat link linkat rename renameat renameat2
    unlink unlinkat rmdir truncate
""")
# Nothing but the warden keeps these to the call's own segments, and to what it may list.
PRIVATE = _names("shmget shmat shmctl inotify_init inotify_init1 inotify_add_watch")
# The warden makes these for the UDP and netlink sockets that it hands out under fixed numbers.
_ON_SOCKETS = {
    **dict.fromkeys(("write", "writev", "sendto", "sendmsg", "sendmmsg"), SENDING_DESCRIPTORS),
    **dict.fromkeys(("getsockname", "recvfrom", "recvmsg"), NETLINK_DESCRIPTORS),
}

ALWAYS: "tuple[Condition, ...]" = ((),)
_INT = 0xFFFFFFFF
_CLONE_NAMESPACES, _CLONE_THREAD = 0x7E020000, 0x10000
_MSG_FASTOPEN = 0x20000000
_PR_GET_AUXV = 0x41555856
_SOL_SOCKET, _IPPROTO_TCP = 1, 6
_AT_FDCWD = -100 & _INT
# The same on both architectures, except for these two.
_O_NOFOLLOW = {"x86_64": 0o400000, "aarch64": 0o100000}
_O_DIRECTORY = {"x86_64": 0o200000, "aarch64": 0o40000}


def _one_of(argument: int, *values: int) -> "tuple[Condition, ...]":
    return tuple(((argument, _INT, value),) for value in values)


_SELF = _one_of(0, 0)
_THREADS: "tuple[Condition, ...]" = (((0, _CLONE_NAMESPACES | _CLONE_THREAD, _CLONE_THREAD),),)

CONDITIONS: "Mapping[str, tuple[Condition, ...]]" = {
    "clone": (((0, _CLONE_NAMESPACES, 0),),),
    # Terminal settings, FIONREAD, FIONBIO, FIO(N)CLEX and reflinks. Not TIOCSTI, FIOSETOWN or file flags.
    "ioctl": _one_of(
        1,
        *(0x5401, 0x5402, 0x5403, 0x5404, 0x5409, 0x540A, 0x540B, 0x540E, 0x540F, 0x5410, 0x5411),
        *(0x5413, 0x5414, 0x541B, 0x5421, 0x5422, 0x5429, 0x5450, 0x5451, 0x80045430, 0x40045431),
        *(0x802C542A, 0x402C542B, 0x402C542C, 0x402C542D, 0x40049409),
    ),
    # Duplicates, flags, locks, pipe sizes and seals. Not owners, signals, leases or notifications.
    "fcntl": _one_of(1, *range(8), 36, 37, 38, 1027, *range(1030, 1035)),
    # Names, the parent-death signal, subreapers and the like. Not PR_SET_DUMPABLE, which would blind the
    # warden, nor PR_SET_PTRACER or PR_SET_SECCOMP.
    "prctl": _one_of(0, 1, 2, 3, 15, 16, 21, 23, 29, 30, *range(36, 40), 41, 42, 51, 55, 56, 0x53564D41, _PR_GET_AUXV),
    # Unix streams and sequenced packets. A datagram can be sent to any address.
    "socketpair": tuple(((0, _INT, 1), (1, 0xF, kind)) for kind in (1, 5)),
    # TCP Fast Open connects without calling connect.
    "sendto": (((3, _MSG_FASTOPEN, 0),),),
    "sendmsg": (((2, _MSG_FASTOPEN, 0),),),
    "sendmmsg": (((3, _MSG_FASTOPEN, 0),),),
    # No listener of its own: it could answer for the tool once the warden's has closed.
    "seccomp": (((1, 8, 0),),),
    # The sanitizers and debuggers start again with address randomisation off.
    "personality": _one_of(0, 0, 0x40000, _INT),
    "ioprio_set": (((0, _INT, 1), (1, _INT, 0)),),
}
# The kernel allows these on the caller itself. The warden allows them on the call's other processes.
_AIMED: "Mapping[str, tuple[Condition, ...]]" = {
    "prlimit64": _SELF,
    "setpriority": (((0, _INT, 0), (1, _INT, 0)),),
    **dict.fromkeys(("sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler"), _SELF),
}


class Setting(NamedTuple):
    """Everything that decides a filter: the profile's wishes and the host's means."""

    granted: frozenset[str]
    arch: str
    listener: bool = True
    signal_scope: bool = True
    truncate_right: bool = True
    loopback: bool = False
    shm: bool = False
    terminals: bool = False
    every_open: bool = False
    observed: frozenset[str] = frozenset()


class Rules(NamedTuple):
    """A call that is in none of these is denied."""

    allowed: "dict[str, tuple[Condition, ...]]"
    observed: "dict[str, tuple[Condition, ...]]"
    brokered: frozenset[str]
    absent: frozenset[str]


@functools.cache
def groups() -> Mapping[str, frozenset[str]]:
    import tomllib  # A call whose filter is remembered does without it.

    with open(os.path.join(shipped_dir(), "syscalls.toml"), "rb") as file:
        return {name: frozenset(members) for name, members in tomllib.load(file)["groups"].items()}


@functools.cache
def grantable() -> frozenset[str]:
    return FLOOR.union(*groups().values())


def known() -> frozenset[str]:
    return grantable() | PROBES | FORBIDDEN


def _without(conditions: "Iterable[Condition]", argument: int, mask: int, value: int) -> "list[Condition]":
    """The conditions less the calls where `argument & mask == value`, split so that no two overlap."""
    kept = []
    for condition in conditions:
        others = tuple(test for test in condition if test[0] != argument)
        _, fixed, have = next((test for test in condition if test[0] == argument), (argument, 0, 0))
        if (have ^ value) & fixed & mask:
            kept.append(condition)
            continue
        for bit in (1 << shift for shift in range(32)):
            if mask & ~fixed & bit:
                kept.append((*others, (argument, fixed | bit, have | ~value & bit)))
                fixed, have = fixed | bit, have | value & bit
    return kept


def _diverted_opens(setting: Setting) -> list[tuple[int, int]]:
    """The flags, as mask and value, of the opens that must not go straight to the kernel."""
    # For neither reading nor writing: Landlock asks no right for that, yet the descriptor takes locks and ioctls.
    patterns = [(os.O_ACCMODE, os.O_ACCMODE)]
    if not setting.truncate_right:
        patterns += [(os.O_TRUNC | os.O_ACCMODE, os.O_TRUNC | os.O_RDONLY)]
    if setting.listener and setting.shm:
        # What shm_open and sem_open pass.
        no_follow, exclusive = _O_NOFOLLOW[setting.arch], os.O_RDWR | os.O_CREAT | os.O_EXCL
        patterns += [(no_follow | _O_DIRECTORY[setting.arch], no_follow), (exclusive, exclusive)]
    return patterns


def _rule(name: str, setting: Setting) -> "tuple[Iterable[Condition], bool]":
    """When the kernel allows a granted call, and whether the warden decides the rest of it."""
    if name in PRIVATE or (name in _ON_PATHS and setting.listener and setting.every_open):
        return (), True
    if name in _ON_SOCKETS and setting.listener and setting.loopback:
        # The high bits are left out, for a shorter filter. Any other descriptor that matches is let through.
        numbers = _ON_SOCKETS[name]
        return _without(CONDITIONS.get(name, ALWAYS), 0, 0x1000 - len(numbers), numbers.start), True
    if name == "setsockopt" and setting.listener and setting.loopback:
        return _one_of(1, _SOL_SOCKET, _IPPROTO_TCP), True
    if name in ("open", "openat"):
        conditions: Iterable[Condition] = ALWAYS
        for mask, value in _diverted_opens(setting):
            conditions = _without(conditions, 1 if name == "open" else 2, mask, value)
        return conditions, True
    if name in ("link", "unlink", "linkat", "unlinkat") and setting.listener and setting.shm:
        return _without(ALWAYS, 0, 1 << 31, _AT_FDCWD & 1 << 31) if name.endswith("at") else (), True
    if name in _EXECS:
        return () if setting.listener else ALWAYS, True
    if name in NETWORK:
        return (), setting.loopback
    if name in _METADATA or (name == "truncate" and not setting.truncate_right):
        return (), True
    if name in SIGNALS and not setting.signal_scope:
        # The caller's own group lies within the call's session.
        return _SELF if name == "kill" else (), True
    if name == "prctl" and setting.listener and not setting.signal_scope:
        # A kernel this old may lack PR_GET_AUXV, so the warden answers it.
        return [condition for condition in CONDITIONS[name] if condition[0][2] != _PR_GET_AUXV], True
    if name in _AIMED:
        return _AIMED[name], True
    return CONDITIONS.get(name, ALWAYS), name == "ioctl" and (setting.terminals or setting.loopback)


def decide(setting: Setting) -> Rules:
    floor = {name: _THREADS if name == "clone" else ALWAYS for name in FLOOR}
    if setting.granted & FORKS:
        floor |= {name: CONDITIONS.get(name, ALWAYS) for name in FORKS}
    # A descriptor's target can be swapped after a check, so without Landlock's scope there is no safe way.
    absent = PROBES if setting.signal_scope else PROBES | {"pidfd_send_signal"}
    # With no listener to let the first exec through, the filter itself must.
    granted = setting.granted if setting.listener else setting.granted | {"execve"}
    allowed, brokered = dict(floor), set()
    observed: dict[str, tuple[Condition, ...]] = {}
    for name in granted - floor.keys() - absent - FORBIDDEN:
        conditions, broker = _rule(name, setting)
        if conditions := tuple(conditions):
            (observed if name in setting.observed else allowed)[name] = conditions
        if broker and setting.listener:
            brokered.add(name)
    return Rules(allowed, observed, frozenset(brokered), absent)
