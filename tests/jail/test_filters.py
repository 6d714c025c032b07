"""The exported BPF against each shipped profile. What is expected is stated here, apart from the syscall table."""

import itertools
from typing import NamedTuple

import pyseccomp
import pytest
from jail.bpf import Program

from jailbind.jail import compiler, syscalls
from jailbind.jail.spec import Profile
from jailbind.policy.building import build_profile
from jailbind.policy.sources import shipped_profiles


class Host(NamedTuple):
    listener: bool = True
    signal_scope: bool = True
    truncate_right: bool = True
    every_open: bool = False


HOSTS = {
    "current": Host(),
    "current, with every open seen": Host(every_open=True),
    "6.1": Host(signal_scope=False, truncate_right=False),
    "6.1 with no listener": Host(listener=False, signal_scope=False, truncate_right=False),
}
FLOOR = """brk mmap munmap mremap mprotect madvise futex clone exit exit_group close pipe pipe2 gettid rseq
    set_robust_list rt_sigprocmask rt_sigreturn restart_syscall sched_yield clock_gettime""".split()
ABSENT = "clone3 openat2 fchmodat2 io_uring_setup io_uring_enter io_uring_register".split()
ALWAYS_BROKERED = """socket bind listen connect chmod fchmod fchmodat chown lchown fchown fchownat utime utimes
    futimesat utimensat setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
    shmget shmat shmctl inotify_init inotify_init1 inotify_add_watch""".split()
ON_PATHS = """open openat creat mkdir mkdirat mknod mknodat symlink symlinkat link linkat rename renameat renameat2
    unlink unlinkat rmdir truncate""".split()
DESCRIPTORS = [0, 1, 3, 127, 128, 895, 896, 1007, 1008, 1023, 1024, 1920, 4095]
NEVER = """ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp migrate_pages move_pages bpf
    perf_event_open userfaultfd keyctl add_key request_key mount umount2 pivot_root chroot unshare setns fsopen
    open_tree move_mount open_by_handle_at fanotify_init semget semop msgget msgsnd mq_open mq_unlink
    init_module kexec_load reboot swapon settimeofday syslog iopl""".split()
IOCTLS = {
    *(0x5401, 0x5402, 0x5403, 0x5404, 0x802C542A, 0x402C542B, 0x402C542C, 0x402C542D),  # Terminal settings.
    *(0x5409, 0x540A, 0x540B, 0x540E, 0x540F, 0x5410, 0x5411, 0x5413, 0x5414, 0x5422, 0x5429),  # Its flow and jobs.
    *(0x80045430, 0x40045431),  # TIOCGPTN, TIOCSPTLCK
    *(0x541B, 0x5421, 0x5450, 0x5451, 0x40049409),  # FIONREAD, FIONBIO, FIONCLEX, FIOCLEX, FICLONE
}
FCNTLS = {0, 1, 2, 3, 4, 5, 6, 7, 36, 37, 38, 1027, 1030, 1031, 1032, 1033, 1034}
PRCTLS = {1, 2, 3, 15, 16, 21, 23, 29, 30, 36, 37, 38, 39, 41, 42, 51, 55, 56, 0x53564D41, 0x41555856}
NAMESPACES = 0x20000 | 0x2000000 | 0x4000000 | 0x8000000 | 0x10000000 | 0x20000000 | 0x40000000
CREAT, EXCL, NOCTTY, TRUNC, NONBLOCK, CLOEXEC = 0o100, 0o200, 0o400, 0o1000, 0o4000, 0o2000000
NOFOLLOW_AND_DIRECTORY = {"x86_64": (0o400000, 0o200000), "aarch64": (0o100000, 0o40000)}

BITS = [0, 0xFFFFFFFF, *(1 << bit for bit in range(32))]
FEW = [0, 1, 2, 5, 1 << 31]


def open_needs_the_warden(flags, arch, profile, host):
    no_follow, directory = NOFOLLOW_AND_DIRECTORY[arch]
    mode = flags & 3
    shm_open = flags & no_follow and not flags & directory
    sem_open = mode == 2 and flags & CREAT and flags & EXCL
    return (
        mode == 3
        or (mode == 0 and flags & TRUNC and not host.truncate_right)
        or (host.listener and profile.shm and (shm_open or sem_open))
    )


def conditions(arch, profile, host):
    """For each call that its arguments decide: the values to try for each, and when the kernel allows it."""
    flags = (1, 2, CREAT, EXCL, NOCTTY, TRUNC, NONBLOCK, CLOEXEC, *NOFOLLOW_AND_DIRECTORY[arch])
    opens = [sum(chosen) for chosen in itertools.product(*((0, flag) for flag in flags))] + BITS
    requests = [*range(0x5400, 0x5470), *IOCTLS, 0x8901, 0x8902, 0x40086602, 0x401C5820, 0x40806685, *BITS]
    forks = not profile.syscalls.isdisjoint(("fork", "vfork", "clone"))
    itself = ({0: BITS}, lambda pid: pid == 0)
    found = {
        "clone": (
            {0: [*BITS, *(bit | 0x10000 for bit in BITS)]},
            lambda flags: not flags & NAMESPACES and (forks or flags & 0x10000),
        ),
        "open": ({1: opens}, lambda flags: not open_needs_the_warden(flags, arch, profile, host)),
        "openat": ({2: opens}, lambda flags: not open_needs_the_warden(flags, arch, profile, host)),
        "ioctl": ({1: requests}, IOCTLS.__contains__),
        "fcntl": ({1: [*range(48), *range(1024, 1040), *BITS]}, FCNTLS.__contains__),
        "prctl": ({0: [*range(80), *PRCTLS, 0x59616D61, *BITS]}, PRCTLS.__contains__),
        "socketpair": (
            {0: [0, 1, 2, 30], 1: [kind | flag for kind in range(11) for flag in (0, NONBLOCK | CLOEXEC)]},
            lambda family, kind: family == 1 and kind & 15 in (1, 5),
        ),
        "sendto": ({3: BITS}, lambda flags: not flags & 0x20000000),
        "sendmsg": ({2: BITS}, lambda flags: not flags & 0x20000000),
        "sendmmsg": ({3: BITS}, lambda flags: not flags & 0x20000000),
        "seccomp": ({1: BITS}, lambda flags: not flags & 8),
        "personality": ({0: BITS}, lambda persona: persona in (0, 0x40000, 0xFFFFFFFF)),
        "setpriority": ({0: FEW, 1: FEW}, lambda which, who: (which, who) == (0, 0)),
        "ioprio_set": ({0: FEW, 1: FEW}, lambda which, who: (which, who) == (1, 0)),
        **dict.fromkeys("prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler".split(), itself),
    }
    if host.listener and profile.network == "loopback":
        for name, at in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            found[name] = ({0: DESCRIPTORS, at: BITS}, lambda fd, flags: not (896 <= fd < 1024 or flags & 0x20000000))
        found |= dict.fromkeys(("write", "writev"), ({0: DESCRIPTORS}, lambda fd: not 896 <= fd < 1024))
        receives = ("getsockname", "recvfrom", "recvmsg")
        found |= dict.fromkeys(receives, ({0: DESCRIPTORS}, lambda fd: not 1008 <= fd < 1024))
        found["setsockopt"] = ({1: [*range(64), *BITS]}, lambda level: level in (1, 6))
    if not host.signal_scope:
        found["kill"] = itself
    if host.listener and not host.signal_scope:
        found["prctl"] = (found["prctl"][0], (PRCTLS - {0x41555856}).__contains__)
    if host.listener and profile.shm:
        found |= dict.fromkeys(("linkat", "unlinkat"), ({0: [*BITS, -100 & 0xFFFFFFFF]}, lambda fd: fd < 1 << 31))
    return found


def granted_to(profile, host):
    granted = {*FLOOR, *profile.syscalls, *(() if host.listener else ("execve",))}
    if not profile.syscalls.isdisjoint(("fork", "vfork", "clone")):
        granted |= {"fork", "vfork"}
    granted -= {*ALWAYS_BROKERED, *NEVER}
    if host.listener:
        granted -= {"execve", "execveat", *(("link", "unlink") if profile.shm else ())}
    if host.every_open:
        granted -= set(ON_PATHS)
    if not host.signal_scope:
        granted -= {"tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"}
    return granted if host.truncate_right else granted - {"truncate"}


def name_of(arch, number):
    try:
        return pyseccomp.resolve_syscall(getattr(pyseccomp.Arch, arch.upper()), number).decode()
    except (OSError, ValueError):
        return None


def assert_filter(arch, profile, host):
    options = {"loopback": profile.network == "loopback", "shm": profile.shm, "terminals": profile.terminals}
    compiled = compiler.compile_filter(syscalls.Setting(profile.syscalls, arch, **host._asdict(), **options))
    program, conditional = Program(compiled.bpf), conditions(arch, profile, host)
    granted, absent = granted_to(profile, host), {*ABSENT, *(() if host.signal_scope else ("pidfd_send_signal",))}
    refusal = "notify" if host.listener else "EPERM"
    for number in range(1024):
        name = name_of(arch, number)
        program.consulted = set()
        if name in granted and name in conditional:
            values, allows = conditional[name]
            for chosen in itertools.product(*values.values()):
                # The kernel reads these as 32 bits, so the high halves must change nothing.
                for high, others in ((0, 0), (0xFFFFFFFF << 32, (1 << 64) - 1)):
                    given = dict(zip(values, chosen, strict=True))
                    args = [given[at] | high if at in given else others for at in range(6)]
                    assert program.run(arch, number, args) == ("allow" if allows(*chosen) else refusal), (name, args)
            assert program.consulted == set(values), name
            continue
        expected = "ENOSYS" if name in absent else "allow" if name in granted else refusal
        # With no warden to say so, the filter itself calls a number that jailbind does not know absent.
        if not host.listener and arch == compiler.NATIVE and number < 512 and name not in syscalls.known():
            expected = "ENOSYS"
        assert (program.run(arch, number), program.consulted) == (expected, set()), name
    for other in {"x86_64", "aarch64", "i386", "arm"} - {arch}:
        assert {program.run(other, number) for number in range(512)} == {"kill"}
    if arch == "x86_64":
        assert {program.run(arch, 0x40000000 | number) for number in range(600)} == {"kill"}


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
@pytest.mark.parametrize("name", shipped_profiles())
def test_every_number_under_a_shipped_profile(name, arch, host):
    assert_filter(arch, build_profile(name)[0], HOSTS[host])


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_every_number_under_a_profile_that_grants_all_it_can(arch, host):
    profile = Profile(name="all", syscalls=syscalls.grantable() | set(NEVER), network="loopback", shm=True)
    assert_filter(arch, profile, HOSTS[host])


def test_no_group_holds_what_nothing_may_grant():
    assert syscalls.grantable().isdisjoint((*NEVER, *ABSENT))
    assert syscalls.FORBIDDEN.issuperset(NEVER)
