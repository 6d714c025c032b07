"""Starting a proxy for each call. The real value of a credential goes from here to that proxy, and nowhere else."""

import binascii
import contextlib
import errno
import os
import select
import socket
import threading
from collections.abc import Sequence

from jailbind.errors import JailUnavailable
from jailbind.fs import folders
from jailbind.fs.remembered import remembered
from jailbind.jail.compiler import load_pyseccomp
from jailbind.jail.helpers import start_helper
from jailbind.jail.spec import Profile
from jailbind.kernel import memfd, rights, sockdiag
from jailbind.kernel.calls import memfd_create
from jailbind.planning.egress import bundles, settings
from jailbind.protocol import Job
from jailbind.proxy import syscalls
from jailbind.proxy.order import LONGEST_MESSAGE, OPENS_TLS, TUNNELS, Order

_BACKLOG = 1024
_START_SECONDS = 60


def _pair() -> tuple[socket.socket, socket.socket]:
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # An application's setdefaulttimeout() would otherwise reach the other processes too.
    near.setblocking(True)
    far.setblocking(True)
    return near, far


def _await_start(link: socket.socket) -> bytes:
    """A proxy or their parent answers with + and its authority's certificate, or with - and a reason."""
    poller = select.poll()
    poller.register(link, select.POLLIN)
    answer = b""
    # An end that closes with our message unread resets the link. Its last word is still there afterwards.
    for _ in range(2):
        with contextlib.suppress(ConnectionResetError):
            answer = link.recv(LONGEST_MESSAGE) if poller.poll(_START_SECONDS * 1000) else b""
            break
    if answer[:1] != b"+":
        raise JailUnavailable(answer[1:].decode() or "the proxy died as it started")
    return answer[1:]


def _listen() -> socket.socket:
    listener = socket.socket()
    # Like a jail's own listeners: the broker can then hold the port while it connects a tool to it.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    listener.bind(("127.0.0.1", 0))
    listener.listen(_BACKLOG)
    # Where BBR is the default, its pacing only slows a connection that never leaves this host.
    with contextlib.suppress(OSError):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    return listener


def _compile() -> bytes:
    seccomp = load_pyseccomp()
    program = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    program.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    program.add_rule(seccomp.ERRNO(errno.ENOSYS), syscalls.ABSENT)
    for name, conditions in syscalls.ALLOWED.items():
        for tests in conditions:
            program.add_rule(seccomp.ALLOW, name, *(seccomp.Arg(at, seccomp.MASKED_EQ, *rest) for at, *rest in tests))
    with open(memfd_create(b"filter"), "w+b") as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()


class _Parent:
    def __init__(self) -> None:
        bpf = remembered("proxy-filter", repr((os.uname().machine, syscalls.ALLOWED)), _compile)
        self.link, far = _pair()
        try:
            with far:
                self.link.send(bpf)
                self._pid = start_helper("proxy", far.fileno(), [str(os.getpid())], ("h11", "cryptography"))
        except BaseException:
            self.link.close()
            raise
        try:
            _await_start(self.link)
        except BaseException:
            self.close()
            raise

    def has_exited(self) -> bool:
        """Once it has started, it says nothing more."""
        poller = select.poll()
        poller.register(self.link, select.POLLIN)
        return bool(poller.poll(0))

    def close(self) -> None:
        self.link.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(ChildProcessError):  # The agent ignores SIGCHLD, or reaps all children itself.
            os.waitpid(self._pid, 0)
        self.link.close()


class Proxy:
    """One call's. It lives until its link is closed, here and in the warden."""

    def __init__(self, proxies: "Proxies", profile: Profile, base: str) -> None:
        """`base` is a folder that is removed on every way out."""
        secrets = tuple(map(settings.secret_of, profile.credentials))
        authorities = bundles.trusted(settings.authority_files()) if settings.has_own_authorities(profile) else None
        login = b"jailbind:" + os.urandom(16).hex().encode()
        order = Order(profile.hosts, binascii.b2a_base64(login, newline=False), secrets, *settings.upstream()).encode()
        if len(order) > LONGEST_MESSAGE:
            raise JailUnavailable(f"the profile's hosts and credentials take more than {LONGEST_MESSAGE} bytes")
        self._folder = ""
        self.link, far = _pair()
        try:
            with far, _listen() as listener:
                port = listener.getsockname()[1]
                self._listener = port, sockdiag.cookie(listener)
                socket.send_fds(self.link, [order], [listener.fileno()])
                proxies.fork(far, authorities if secrets else None)
            own = bundles.certificates(_await_start(self.link))
            if authorities is not None:
                self._folder = f"{base}/authorities-{os.urandom(8).hex()}"
                os.mkdir(self._folder, 0o700)
                bundles.write(self._folder, [*own, *authorities])
        except BaseException:
            self.close()
            raise
        url = b"http://%s@127.0.0.1:%d" % (login, port)
        self._places = {"proxy": url, "proxy_port": b"%d" % port, "authorities": os.fsencode(self._folder)}

    def attached(self, job: Job) -> Job:
        rules = [(os.fsencode(self._folder), rights.READ, 0)] if self._folder else []
        return job._replace(rules=[*job.rules, *rules], places=self._places, proxy=self._listener)

    def close(self) -> None:
        self.link.close()
        if self._folder:
            folders.remove(self._folder)


class Proxies:
    """Keeps the parent that proxies are forked from, since importing their libraries takes a tenth of a second."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parent: _Parent | None = None
        self._told: Sequence[bundles.Certificate] | None = None

    def start(self, profile: Profile, base: str) -> Proxy:
        """Raises JailUnavailable."""
        return Proxy(self, profile, base)

    def fork(self, link: socket.socket, authorities: Sequence[bundles.Certificate] | None) -> None:
        """With `authorities`, the proxy opens TLS, and verifies servers by them."""
        with self._lock, contextlib.ExitStack() as stack:
            if self._parent and self._parent.has_exited():
                self._stop()
            self._parent = self._parent or _Parent()
            fds = [link.fileno()]
            if authorities is not None and authorities is not self._told:
                fds.append(memfd.sealed(bundles.as_pem(authorities)))
                stack.callback(os.close, fds[-1])
                self._told = authorities
            socket.send_fds(self._parent.link, [TUNNELS if authorities is None else OPENS_TLS], fds)

    def _stop(self) -> None:
        parent, self._parent, self._told = self._parent, None, None
        if parent:
            parent.close()

    def close(self) -> None:
        with self._lock:
            self._stop()
