"""What a proxy does to itself before it reads a byte from a tool or a server.

It can then resolve names and make TCP connections. It cannot write or run a file, read the workspace or a home
folder, listen, open a Unix socket, or start, signal or inspect a process.
"""

import concurrent.futures.thread  # noqa: F401  These are imported on first use, which Landlock would refuse.
import encodings.idna
import encodings.latin_1  # noqa: F401
import os
import resource
import signal

from jailbind.kernel import landlock, libc, rights, seccomp

# The resolver's settings, and the modules that it loads.
_READABLE = """
    /etc/resolv.conf /etc/hosts /etc/host.conf /etc/nsswitch.conf /etc/gai.conf /etc/ld.so.cache
    /lib /lib64 /usr/lib /usr/lib64
""".split()
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE = 1, 4
_MOST_GROWTH = 1 << 30


def die_with_parent(parent: int) -> None:
    libc.checked(libc.libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0))
    if os.getppid() != parent:
        os._exit(0)


class Confinement:
    """Worked out once in the parent, and entered by each proxy."""

    def __init__(self, bpf: bytes) -> None:
        libc.drop_privileges()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._filesystem, _, self._scopes = landlock.probe()
        self._bpf = bpf
        # Counted from here, because a free-threaded Python has reserved as much again before it runs any code.
        with open("/proc/self/statm", "rb") as sizes:
            self._most_data = int(sizes.read().split()[5]) * resource.getpagesize() + _MOST_GROWTH

    def enter(self) -> None:
        """Call it while the process has one thread."""
        libc.checked(libc.libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))  # Its memory will hold credentials.
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if ceiling == resource.RLIM_INFINITY or ceiling > self._most_data:
            resource.setrlimit(resource.RLIMIT_DATA, (self._most_data, self._most_data))
        # Made anew each time, because a rule follows its file, and resolv.conf is replaced when the network changes.
        ruleset = landlock.create_ruleset(self._filesystem, 0, self._scopes)
        for path in filter(os.path.exists, _READABLE):
            fd = os.open(path, os.O_PATH)
            landlock.allow(ruleset, fd, rights.READ_FILE)
            os.close(fd)
        landlock.enforce(ruleset)
        os.close(ruleset)
        # Last, or the calls above would have to be allowed.
        seccomp.load(self._bpf)
