"""A call's egress proxy: the one way from its jail to the profile's `hosts`. It runs on threads of the warden."""

import binascii
import errno
import os
import select
import socket
import threading
from typing import Any, NamedTuple

from jailbind.proxy.ledger import Ledger
from jailbind.proxy.routes import Owns, Refused, Resolver, Router, system_resolver
from jailbind.proxy.rules import NEEDS_H11, Rules, Target
from jailbind.proxy.wire import Peer, Stopped, Waiter

try:
    from jailbind.proxy.http import BadRequest, Exchange
except ImportError as error:
    # A policy is cached, so h11 can have gone since it was checked. The call reports an OSError as failed set-up.
    raise OSError(errno.ENOPKG, f"`hosts` {NEEDS_H11}") from error

_BACKLOG = 1024
_LINGER_SECONDS = 2
_RETRY_SECONDS = 0.02


class Bounds(NamedTuple):
    connections: int = 128
    head_seconds: float = 10
    connect_seconds: float = 30
    idle_seconds: float = 300


_BOUNDS = Bounds()


def _listen() -> socket.socket:
    listener = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
    listener.setblocking(False)
    try:
        # Where BBR is the default, its pacing only slows a connection that never leaves this host.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    except OSError:
        pass
    return listener


class Proxy:
    def __init__(
        self, hosts: tuple[str, ...], owns: Owns, resolve: Resolver = system_resolver, bounds: Bounds = _BOUNDS
    ) -> None:
        """`owns` says whether a packed address and port are one of the call's own listeners."""
        rules = Rules(hosts)
        self._bounds = bounds
        self._ledger = Ledger()
        self._threads: list[threading.Thread] = []
        self._slots = threading.Semaphore(bounds.connections)
        self.listener = _listen()
        port = self.listener.getsockname()[1]
        # Any process on this host can reach the port, but only the call's own have this in their environment.
        login = f"jailbind:{os.urandom(16).hex()}"
        self._credential = binascii.b2a_base64(login.encode(), newline=False)
        self.url = f"http://{login}@127.0.0.1:{port}"
        self._router = Router(rules, owns, port, resolve, bounds.connect_seconds)
        self._waiter = Waiter()
        self._acceptor = threading.Thread(target=self._accept, name="proxy", daemon=True)
        try:
            self._acceptor.start()
        except RuntimeError as error:
            self.listener.close()
            self._waiter.close()
            raise OSError(errno.EAGAIN, "the proxy could not start a thread") from error

    def close(self) -> list[dict[str, Any]]:
        """Cut every connection, and return the destinations for the receipt."""
        self._waiter.stop()
        self._router.stop()
        self._acceptor.join()
        for thread in self._threads:
            thread.join()
        self.listener.close()
        self._waiter.close()
        return self._ledger.entries()

    def _accept(self) -> None:
        try:
            # Clients beyond the limit wait in the backlog: an installer would take a refusal for a failure.
            while self._slots.acquire():
                self._waiter.ready([(self.listener.fileno(), select.POLLIN)], None)
                if not self._start_next():
                    self._slots.release()
                    self._waiter.ready([], _RETRY_SECONDS)
        except Stopped:
            pass

    def _start_next(self) -> bool:
        try:
            sock = self.listener.accept()[0]
        except OSError:
            return False
        thread = threading.Thread(target=self._serve, args=(sock,), name="proxy connection", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            sock.close()
            return False
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return True

    def _serve(self, sock: socket.socket) -> None:
        try:
            client = Peer(sock)
            exchange = Exchange(client)
            if failure := self._attempt(exchange):
                self._waiter.within(_LINGER_SECONDS, exchange.decline(*failure))
            # Closing with input unread would reset the connection, and discard the end of the response.
            client.finish()
            self._waiter.within(_LINGER_SECONDS, client.drain())
        except (OSError, Stopped):
            pass
        finally:
            sock.close()
            self._slots.release()

    def _attempt(self, exchange: Exchange) -> tuple[int, str] | None:
        """Serve a request, or return the status and the reason to decline it with."""
        try:
            self._waiter.within(self._bounds.head_seconds, exchange.receive())
        except BadRequest as error:
            return error.status, str(error)
        if not exchange.bears(self._credential):
            # Not recorded: it need not be this call's, and git always asks once without.
            return 407, "send the user and password that are in http_proxy"
        try:
            target = exchange.target()
        except BadRequest as error:
            self._ledger.refused("(malformed)")
            return error.status, str(error)
        try:
            self._reach(exchange, target)
        except Refused as error:
            return 403, str(error)
        except BadRequest as error:
            return error.status, str(error)
        except OSError as error:
            return 504 if isinstance(error, TimeoutError) else 502, f"{target}: {error.strerror}"
        return None

    def _reach(self, exchange: Exchange, target: Target) -> None:
        server, refused = None, False
        try:
            addresses = self._router.route(target)
            with self._waiter.connect(self._bounds.connect_seconds, addresses, target.port) as sock:
                server = Peer(sock)
                if exchange.is_tunnel:
                    self._waiter.together(self._bounds.idle_seconds, exchange.tunnel(server))
                else:
                    request, response = exchange.forward(server, target)
                    self._waiter.together(self._bounds.idle_seconds, [response], optional=[request])
        except Refused:
            refused = True
            raise
        finally:
            if refused:
                self._ledger.refused(str(target))
            else:
                self._ledger.allowed(str(target), server.sent if server else 0, server.received if server else 0)
