"""The proxies' parent. It imports their libraries once, forks one for each call, and ends it with that call.

It reads nothing from a tool or a server, and is told no secret.
"""

import asyncio
import contextlib
import functools
import os
import resource
import select
import signal
import socket
import ssl
from collections.abc import Callable

from jailbind.kernel import calls
from jailbind.proxy.confinement import Confinement, die_with_parent
from jailbind.proxy.order import LONGEST_MESSAGE, OPENS_TLS, Order
from jailbind.proxy.rules import NEEDS_CRYPTOGRAPHY, NEEDS_H11
from jailbind.proxy.warden_link import WardenLink

_AGENT_LINK = 3


@functools.lru_cache(1)
def _verifier(authorities: str) -> ssl.SSLContext:
    import jailbind.proxy.authority  # noqa: F401  A confined proxy can import nothing.

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.options |= ssl.OP_NO_RENEGOTIATION
    if authorities:
        context.load_verify_locations(cadata=authorities)
    return context


def _be_proxy(link: socket.socket, confinement: Confinement, verifier: ssl.SSLContext | None) -> None:
    from jailbind.proxy.server import Proxy

    loop = asyncio.new_event_loop()
    confinement.enter()
    data, [listener], _, _ = socket.recv_fds(link, LONGEST_MESSAGE, 1)
    order, tls = Order.decode(data), None
    if verifier:
        from jailbind.proxy.authority import Authority

        tls = Authority(verifier)
    # The tool starts only after this, so never without a confined proxy.
    link.send(b"+" + (tls.certificate if tls else b""))
    loop.run_until_complete(Proxy(order, socket.socket(fileno=listener), WardenLink(link), tls).serve())


class Parent:
    def __init__(self, agent: socket.socket, agent_exit: int, bpf: bytes) -> None:
        self._agent = agent
        self._authorities = ""
        self._confinement = Confinement(bpf)
        self._poller = select.poll()
        self._handlers: dict[int, Callable[[], bool]] = {}
        self._proxies: dict[int, tuple[socket.socket, int]] = {}
        self._watch(agent.fileno(), select.POLLIN, self._hear_agent)
        self._watch(agent_exit, select.POLLIN, lambda: False)

    def _watch(self, fd: int, events: int, handler: Callable[[], bool]) -> None:
        self._poller.register(fd, events)
        self._handlers[fd] = handler

    def serve(self) -> None:
        try:
            while self._handlers[self._poller.poll()[0][0]]():
                pass
        finally:
            for pid in list(self._proxies):
                self._end(pid)

    def _hear_agent(self) -> bool:
        data, fds, _, _ = socket.recv_fds(self._agent, LONGEST_MESSAGE, 2)
        for fd in fds[1:]:
            with open(fd, encoding="ascii") as file:
                self._authorities = file.read()
        if data:
            link = socket.socket(fileno=fds[0])
            try:
                self._fork(link, _verifier(self._authorities) if data == OPENS_TLS else None)
            except (ImportError, OSError) as error:
                _report(link, error)
                link.close()
        return bool(data)

    def _fork(self, link: socket.socket, verifier: ssl.SSLContext | None) -> None:
        parent = os.getpid()
        if (pid := os.fork()) == 0:
            try:
                die_with_parent(parent)
                for fd in self._handlers:
                    os.close(fd)  # Above all, the links of other calls' proxies.
                _be_proxy(link, self._confinement, verifier)
            except Exception as error:
                _report(link, error)
            finally:
                os._exit(0)
        # Our copy of the link keeps the warden waiting until the process is gone, and shows when the warden is.
        self._proxies[pid] = link, calls.pidfd_open(pid)
        self._watch(link.fileno(), select.POLLHUP, lambda: self._end(pid))
        self._watch(self._proxies[pid][1], select.POLLIN, lambda: self._end(pid))

    def _end(self, pid: int) -> bool:
        link, exited = self._proxies.pop(pid)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        for fd in (link.fileno(), exited):
            self._poller.unregister(fd)
            del self._handlers[fd]
        link.close()
        os.close(exited)
        return True


def _report(link: socket.socket, error: Exception) -> None:
    needs = {"h11": f"`hosts` {NEEDS_H11}", "cryptography": f"`credentials` {NEEDS_CRYPTOGRAPHY}"}
    problem = needs.get(getattr(error, "name", "") or "") or f"the proxy could not start: {error}"
    try:
        link.send(b"-" + problem.encode(errors="replace"))
    except OSError:
        pass


def main(agent: int) -> None:
    os.setsid()
    calls.close_from(_AGENT_LINK + 1)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    os.chdir("/")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    link = socket.socket(fileno=_AGENT_LINK)
    link.setblocking(True)
    bpf = link.recv(LONGEST_MESSAGE)
    try:
        import jailbind.proxy.server  # noqa: F401

        parent = Parent(link, calls.pidfd_open(agent), bpf)
    except (ImportError, OSError) as error:
        _report(link, error)
    else:
        with contextlib.suppress(ConnectionError):
            link.send(b"+")
            parent.serve()
    os._exit(0)
