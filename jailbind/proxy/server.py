"""A call's proxy: the one way from its jail to the profile's `hosts`."""

import asyncio
import socket
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import TYPE_CHECKING, NamedTuple

from jailbind.proxy import wire
from jailbind.proxy.http import BadRequest, Exchange, open_tunnel
from jailbind.proxy.injection import Credentials, Injection
from jailbind.proxy.order import Order
from jailbind.proxy.routes import Refused, Resolver, Router, system_resolver
from jailbind.proxy.rules import Address, Rules, Target, known_addresses
from jailbind.proxy.upstream import Upstream, bypasses, parse_upstream
from jailbind.proxy.warden_link import WardenLink
from jailbind.proxy.wire import Peer

if TYPE_CHECKING:
    from jailbind.proxy.authority import Authority

_LINGER_SECONDS = 2
_RETRY_SECONDS = 0.02
_REPORT_SECONDS = 0.02
_TLS_HANDSHAKE = b"\x16"


class Bounds(NamedTuple):
    connections: int = 128
    head_seconds: float = 10
    connect_seconds: float = 30
    idle_seconds: float = 300


_BOUNDS = Bounds()


class Proxy:
    def __init__(
        self,
        order: Order,
        listener: socket.socket,
        warden: WardenLink,
        authority: "Authority | None" = None,
        resolve: Resolver = system_resolver,
        bounds: Bounds = _BOUNDS,
    ) -> None:
        listener.setblocking(False)
        self.order = order
        self.warden = warden
        self.authority = authority
        self.bounds = bounds
        self.credentials = Credentials(order.secrets)
        self.router = Router(
            Rules(order.hosts), warden.real_port, listener.getsockname()[1], resolve, bounds.connect_seconds
        )
        self._listener = listener
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        """Until the call ends. Each connection is then cut, and reports its bytes."""
        self._tasks.add(asyncio.create_task(self._accept()))
        await wire.ready(self.warden.sock)
        self._listener.shutdown(socket.SHUT_RDWR)
        await wire.cancel(list(self._tasks))

    async def _accept(self) -> None:
        # Clients beyond the limit wait in the backlog: an installer would take a refusal for a failure.
        places = asyncio.Semaphore(self.bounds.connections)
        while await places.acquire():
            await wire.ready(self._listener)
            try:
                sock, (_, port) = self._listener.accept()
                connection = _Connection(self, Peer(sock), self.warden.dialled(port))
            except OSError:
                places.release()
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            self._tasks.add(task := asyncio.create_task(connection.serve()))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: places.release())

    def upstream_for(self, target: Target, tunnelled: bool) -> Upstream | None:
        url = self.order.https_proxy if tunnelled else self.order.http_proxy
        return parse_upstream(url) if url and not bypasses(self.order.no_proxy, target) else None


class _Connection:
    def __init__(self, proxy: Proxy, client: Peer, dialled: bool) -> None:
        self._proxy = proxy
        self._bounds = proxy.bounds
        self._client = client
        self._dialled = dialled
        self._exchange = Exchange(client)
        self._server: Peer | None = None
        self._counted = False
        self._reported = 0, 0
        self._next_report = 0.0

    async def serve(self) -> None:
        try:
            with suppress(OSError):
                failure = await self._attempt()
                async with asyncio.timeout(_LINGER_SECONDS):
                    if failure:
                        await self._exchange.decline(*failure)
                    # Closing with input unread would reset the connection, and discard the end of the response.
                    self._client.finish(orderly=True)
                    await self._client.drain()
        finally:
            self._client.close()

    async def _attempt(self) -> tuple[int, str] | None:
        """Serve a request, or return the status and the reason to decline it with."""
        try:
            await asyncio.wait_for(self._exchange.receive(), self._bounds.head_seconds)
        except BadRequest as error:
            return error.status, str(error)
        # Any process on this host can reach the port. The JVM cannot send a password unaided, and needs none.
        if not self._dialled and not self._exchange.bears(self._proxy.order.login):
            return 407, "send the user and password that are in http_proxy"  # Not recorded: it is not this call's.
        try:
            self._target = self._exchange.target()
        except BadRequest as error:
            self._proxy.warden.refused("(malformed)")
            return error.status, str(error)
        try:
            await self._reach()
        except Refused as error:
            self._counted = True
            self._proxy.warden.refused(str(self._target))
            return 403, str(error)
        except BadRequest as error:
            return error.status, str(error)
        except ssl.SSLCertVerificationError as error:
            return 502, f"{self._target}: its certificate is not trusted ({error.verify_message})"
        except OSError as error:
            return 504 if isinstance(error, TimeoutError) else 502, f"{self._target}: {error.strerror or 'timed out'}"
        finally:
            self._report()
            if self._server:
                self._server.close()
        return None

    def _report(self) -> None:
        totals = (self._server.sent, self._server.received) if self._server else (0, 0)
        sent, received = totals[0] - self._reported[0], totals[1] - self._reported[1]
        if sent or received or not self._counted:
            self._proxy.warden.allowed(str(self._target), not self._counted, sent, received)
        self._counted, self._reported = True, totals

    def _report_now_and_then(self) -> None:
        """A service keeps a tunnel from one call to the next, and each call that uses it should list it."""
        if (now := time.monotonic()) >= self._next_report:
            self._next_report = now + _REPORT_SECONDS
            self._report()

    async def _reach(self) -> None:
        proxy, target, tunnelled = self._proxy, self._target, self._exchange.is_tunnel
        upstream = proxy.upstream_for(target, tunnelled)
        addresses, port = await proxy.router.route(target, relayed=upstream is not None)
        # To another machine, these addresses would mean its own services.
        if local := [address for address in addresses if address.is_loopback or address.is_unspecified]:
            upstream, addresses = None, local if upstream else addresses
        if injection := proxy.credentials.of(target):
            await self._inject(injection, wholly_local=bool(local) and local == addresses)
        async with asyncio.timeout(self._bounds.connect_seconds):
            server = await self._connect(addresses, port, upstream)
            greeting = await open_tunnel(server, target, upstream.fields) if upstream and tunnelled else b""
            if injection:
                await self._check_server(server, injection)
        server.on_sent = self._report_now_and_then
        peers = self._client, server
        if self._exchange.is_tunnel:
            await wire.together(peers, self._bounds.idle_seconds, self._exchange.tunnel(server, greeting))
        else:
            login = upstream.fields if upstream and not tunnelled else None
            request, response = self._exchange.forward(server, target, login)
            await wire.together(peers, self._bounds.idle_seconds, [response], optional=[request])

    async def _connect(self, addresses: Sequence[Address], port: int, upstream: Upstream | None) -> Peer:
        seconds = self._bounds.connect_seconds
        try:
            if upstream:
                host, port = upstream.address
                addresses = known_addresses(host) or await self._proxy.router.look_up(str(host), seconds)
            self._server = await wire.connect(seconds, addresses, port)
        except OSError as error:
            raise OSError(error.errno, f"the upstream proxy: {error.strerror}") if upstream else error from None
        return self._server

    async def _inject(self, injection: Injection, wholly_local: bool) -> None:
        if self._exchange.is_tunnel:
            await self._open_up()
        self._exchange.inject(injection)
        if injection.used and not self._client.is_tls and not wholly_local:
            raise Refused(f"a credential goes to {self._target} only over HTTPS")

    async def _open_up(self) -> None:
        """Take the server's place at the end of the tunnel, and read the request that comes through it."""
        if self._exchange.early:
            raise BadRequest(400, "wait for the answer to CONNECT before sending into the tunnel")
        await self._exchange.establish()
        # Browsers and connection pools open tunnels before they have anything to send.
        async with asyncio.timeout(self._bounds.idle_seconds):
            if await self._client.peek() == _TLS_HANDSHAKE and self._proxy.authority:
                await self._client.start_tls(self._proxy.authority.context_for(self._target.host))
            self._exchange = Exchange(self._client)
            await self._exchange.receive()
        self._exchange.target(tunnelled_to=self._target)

    async def _check_server(self, server: Peer, injection: Injection) -> None:
        if self._client.is_tls and self._proxy.authority:
            await server.start_tls(self._proxy.authority.verifier, str(self._target.host))
        elif injection.used:
            # While the real server is down, any jail could listen on its port. Asked once connected, so no race.
            (host, port), own_port = server.sock.getpeername()[:2], server.sock.getsockname()[1]
            if not ip_address(host).is_loopback or not self._proxy.warden.is_unjailed(port, own_port):
                raise Refused(f"{self._target} is served from a jail, where no credential goes")
