"""All that a proxy may ask of the kernel. Any other call fails."""

import os

_ALWAYS = """
    read write close lseek fstat stat newfstatat statx pread64 access faccessat pipe2 splice memfd_create
    brk mmap mremap mprotect munmap madvise futex rseq set_robust_list sched_yield exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn getpid gettid getuid geteuid getgid getegid getrandom uname sysinfo
    clock_gettime clock_nanosleep gettimeofday time poll ppoll epoll_ctl epoll_wait epoll_pwait readv writev
    accept4 connect shutdown getsockname getpeername getsockopt setsockopt sendto sendmmsg recvfrom recvmsg
""".split()
_INT = 0xFFFFFFFF
_CLONE_THREAD = 0x10000
_AF_INET, _AF_INET6 = 2, 10
_FIONREAD, _FIONBIO, _FIOCLEX = 0x541B, 0x5421, 0x5451
_F_GETFD, _F_SETFD, _F_GETFL, _F_SETFL, F_SETPIPE_SZ = 1, 2, 3, 4, 1031

# A call is allowed where one of its conditions holds. Each test in a condition is an argument, a mask and a value.
ALLOWED: dict[str, list[tuple[tuple[int, int, int], ...]]] = {
    **{name: [()] for name in _ALWAYS},
    # Before its third version, Landlock lets a file that is opened for reading be emptied.
    "open": [((1, os.O_TRUNC, 0),)],
    "openat": [((2, os.O_TRUNC, 0),)],
    "clone": [((0, _CLONE_THREAD, _CLONE_THREAD),)],
    "socket": [((0, _INT, family),) for family in (_AF_INET, _AF_INET6)],
    "ioctl": [((1, _INT, request),) for request in (_FIONREAD, _FIONBIO, _FIOCLEX)],
    "fcntl": [((1, _INT, command),) for command in (_F_GETFD, _F_SETFD, _F_GETFL, _F_SETFL, F_SETPIPE_SZ)],
}
# Its flags are behind a pointer. Told that there is no such call, the C library falls back to clone.
ABSENT = "clone3"
