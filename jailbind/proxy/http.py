"""The HTTP of one connection to the proxy.

A connection carries one request, so a second can never ride on the check that the first one passed.
"""

import hmac
import re
import zlib
from collections.abc import AsyncIterator
from http import HTTPStatus

import h11

from jailbind.proxy.injection import Fields, Injection
from jailbind.proxy.masking import Mask, MaskAcrossLines
from jailbind.proxy.rules import Target, parse_target
from jailbind.proxy.wire import Flow, Peer

Head = h11.Request | h11.Response | h11.InformationalResponse

_URL = re.compile(r"(?i:http)://([^/?#]*)([^#]*)").fullmatch
_MOST_HEAD_BYTES = 1 << 16
_MOST_INFLATED = 1 << 18
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te upgrade".split()
)
_FRAMING = frozenset((b"content-length", b"transfer-encoding"))
# A reply that is compressed, or fetched a few bytes at a time, would carry an echo past the mask.
_DISGUISES = b"accept-encoding", b"range", b"if-range", b"request-range"
_CLOSE = b"Connection", b"close"


class BadRequest(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def _values(message: Head, name: bytes) -> list[bytes]:
    return [value for key, value in message.headers if key == name]


def _end_to_end(message: Head, *also: bytes) -> Fields:
    named = {word.strip().lower() for value in _values(message, b"connection") for word in value.split(b",")}
    # A body that lost its framing would be read as the next request.
    dropped = {*_HOP_BY_HOP, *(named - _FRAMING), *also}
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


class _Side:
    """A peer, with the state of the HTTP that is spoken to it."""

    def __init__(self, peer: Peer, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.peer = peer
        self.http = h11.Connection(role, max_incomplete_event_size=_MOST_HEAD_BYTES - 1)

    def _next(self) -> h11.Event | None:
        event = self.http.next_event()
        return event if isinstance(event, h11.Event) else None

    async def head(self) -> h11.Event:
        while not (event := self._next()):
            # h11 limits only a head that is still incomplete, so a longer one must not arrive whole.
            room = max(_MOST_HEAD_BYTES - len(self.http.trailing_data[0]), 1)
            self.http.receive_data(await self.peer.read(room))
        return event

    async def body(self) -> AsyncIterator[bytes]:
        """Trailers are dropped."""
        while True:
            while not (event := self._next()):
                self.http.receive_data(await self.peer.read())
            if not isinstance(event, h11.Data):
                return
            yield event.data

    async def send(self, event: h11.Event) -> None:
        await self.peer.write(self.http.send(event) or b"")


async def open_tunnel(upstream: Peer, target: Target, login: Fields) -> bytes:
    """Ask another proxy for a tunnel. Returns what the server has already sent through it."""
    side = _Side(upstream, h11.CLIENT)
    try:
        await side.send(
            h11.Request(method="CONNECT", target=str(target), headers=[(b"Host", str(target).encode()), *login])
        )
        await side.send(h11.EndOfMessage())
        answer = await side.head()
    except h11.ProtocolError:
        answer = None
    if not isinstance(answer, h11.Response) or answer.status_code // 100 != 2:
        raise ConnectionError(0, f"the upstream proxy answered {getattr(answer, 'status_code', 'with no HTTP')}")
    return side.http.trailing_data[0]


async def _inflated(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    async for piece in pieces:
        while piece or not inflater.eof:
            if inflater.eof:
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # A gzip body may have several members.
            if data := inflater.decompress(piece, _MOST_INFLATED):
                yield data
            if not ((piece := inflater.unused_data or inflater.unconsumed_tail) or data):
                break
    if not inflater.eof:
        raise zlib.error


class Exchange:
    def __init__(self, client: Peer) -> None:
        self._client = _Side(client, h11.SERVER)
        self._mask: Mask | None = None
        self._path = ""
        self.peer = client
        self.answered = False
        self.is_tunnel = False

    async def receive(self) -> None:
        """Read the request's head. Raises BadRequest."""
        try:
            request = await self._client.head()
        except h11.RemoteProtocolError as error:
            # h11's message quotes the request, which holds the password.
            raise BadRequest(error.error_status_hint, "the request is malformed, or its head is too long") from None
        if not isinstance(request, h11.Request):
            raise ConnectionAbortedError
        self._request = request
        self._fields = _end_to_end(request, b"host")
        self.is_tunnel = request.method == b"CONNECT"

    def bears(self, login: bytes) -> bool:
        scheme, _, given = b",".join(_values(self._request, b"proxy-authorization")).partition(b" ")
        return scheme.lower() == b"basic" and hmac.compare_digest(given.strip(), login)

    def target(self, tunnelled_to: Target | None = None) -> Target:
        """From the request line alone, or the tunnel that it came in; Host has no say. Raises BadRequest."""
        if all(_values(self._request, name) for name in _FRAMING):
            raise BadRequest(400, "the request has both Content-Length and Transfer-Encoding")
        text = self._request.target.decode("latin-1")
        try:
            if tunnelled_to:
                if self.is_tunnel or not text.startswith("/") or "#" in text:
                    raise ValueError("of a request in a tunnel must be a path")
                self._path = text
                return tunnelled_to
            if self.is_tunnel:
                return parse_target(text)
            if not (url := _URL(text)):
                raise ValueError("is not an http:// URL; use CONNECT for anything else")
            self._path = url[2] if url[2].startswith("/") else f"/{url[2]}"
            return parse_target(url[1], default_port=80)
        except ValueError as error:
            raise BadRequest(400, f"the target {error}") from None

    def inject(self, injection: Injection) -> None:
        """Put credentials into the request, and arrange to take them out of the response. Raises Refused."""
        fields = [field for field in self._fields if field[0].lower() not in _DISGUISES]
        fields = injection.into(self._request.method.decode(), self._path, fields)
        self._fields = [*fields, (b"Accept-Encoding", b"identity")]
        self._mask = MaskAcrossLines(injection.echoes)

    async def decline(self, status: int, reason: str) -> None:
        if self.answered:
            return
        self.answered = True
        body = f"jailbind: {reason}\n".encode()
        fields = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body)), _CLOSE]
        if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            fields.append((b"Proxy-Authenticate", b'Basic realm="jailbind"'))
        # Many clients show nothing of a refused CONNECT but its status line.
        await self._client.send(h11.Response(status_code=status, reason=body.strip(), headers=fields))
        try:
            await self._client.send(h11.Data(body))
        except h11.LocalProtocolError:
            pass  # The answer to HEAD has no body.

    @property
    def early(self) -> bytes:
        """What the client sent into its tunnel before it was told that there is one."""
        return self._client.http.trailing_data[0]

    async def establish(self) -> None:
        self.answered = True
        await self.peer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")

    def tunnel(self, server: Peer, greeting: bytes) -> list[Flow]:
        """The two directions."""

        async def outward() -> None:
            try:
                await server.write(self.early)
                await self.peer.pour_into(server)
            except ConnectionError:
                pass  # What the server sent before it stopped reading is still to be delivered.
            server.finish()

        async def inward() -> None:
            await self.establish()
            await self.peer.write(greeting)
            await server.pour_into(self.peer)
            self.peer.finish()

        return [outward(), inward()]

    def forward(self, server: Peer, target: Target, upstream_login: Fields | None) -> tuple[Flow, Flow]:
        """The request and the response. They overlap, for `Expect` and for a server that answers early."""
        side = _Side(server, h11.CLIENT)
        # Another Host could select another site on a shared server.
        host = str(target).removesuffix(":443" if server.is_tls else ":80")
        fields = [(b"Host", host.encode()), *self._fields, *(upstream_login or ()), _CLOSE]
        relayed = upstream_login is not None
        return self._send_request(side, f"http://{host}" * relayed + self._path, fields), self._answer(side, relayed)

    async def _send_request(self, server: _Side, path: str, fields: Fields) -> None:
        try:
            await server.send(h11.Request(method=self._request.method, target=path, headers=fields))
            async for data in self._client.body():
                await server.send(h11.Data(data))
            await server.send(h11.EndOfMessage())
            await self.peer.drain()
        except OSError:
            pass  # If it was the server that stopped reading, its response may say why.
        except h11.ProtocolError:
            raise BadRequest(400, "the request's body is malformed") from None
        # The client has left. A server that ignores `Connection: close` would otherwise keep its place.
        server.peer.finish()

    async def _answer(self, server: _Side, relayed: bool) -> None:
        try:
            while isinstance(head := await server.head(), h11.InformationalResponse):
                if not self._is_old():
                    fields = self._shown(_end_to_end(head))
                    await self._client.send(h11.InformationalResponse(status_code=head.status_code, headers=fields))
            if not isinstance(head, h11.Response):
                raise h11.RemoteProtocolError("no response")
            if relayed and head.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
                raise ConnectionError(0, "the upstream proxy answered 407")
            await (self._pass_masked(server, head, self._mask) if self._mask else self._pass_on(server, head))
        except (h11.ProtocolError, zlib.error):
            raise ConnectionError(0, "the server's response is missing or malformed") from None

    def _shown(self, fields: Fields) -> Fields:
        return [(self._mask.whole(name), self._mask.whole(value)) for name, value in fields] if self._mask else fields

    async def _send_head(self, status: int, reason: bytes, fields: Fields) -> None:
        head = h11.Response(status_code=status, reason=reason, headers=[*self._shown(fields), _CLOSE])
        self.answered = True
        await self._client.send(head)

    async def _pass_on(self, server: _Side, head: h11.Response) -> None:
        await self._send_head(head.status_code, head.reason, _end_to_end(head))
        if (length := self._verbatim(head)) != 0:
            early = server.http.trailing_data[0][:length]
            await self.peer.write(early)
            await server.peer.pour_into(self.peer, length and length - len(early))
        else:
            async for data in server.body():
                await self._client.send(h11.Data(data))
            await self._client.send(h11.EndOfMessage())

    async def _pass_masked(self, server: _Side, head: h11.Response, mask: Mask) -> None:
        pieces, dropped = server.body(), []
        if self._has_body(head):
            # A placeholder is not as long as its value, so the body goes on in chunks.
            dropped = [b"content-length", b"content-encoding"]
            coding = b",".join(_values(head, b"content-encoding")).lower()
            if coding in (b"gzip", b"x-gzip", b"deflate"):
                pieces = _inflated(pieces)
            elif coding not in (b"", b"identity"):
                raise ConnectionError(0, "the response is encoded, so it cannot be searched for the credential")
        await self._send_head(head.status_code, mask.whole(head.reason), _end_to_end(head, *dropped))
        async for piece in pieces:
            if data := mask.feed(piece):
                await self._client.send(h11.Data(data))
        if data := mask.flush():
            await self._client.send(h11.Data(data))
        await self._client.send(h11.EndOfMessage())

    def _has_body(self, head: h11.Response) -> bool:
        empty = _values(head, b"content-length") == [b"0"] and not _values(head, b"transfer-encoding")
        return not (empty or self._request.method == b"HEAD" or head.status_code in (204, 304))

    def _verbatim(self, head: h11.Response) -> int | None:
        """How much of the body can be passed on without parsing. None is all that the server sends."""
        if not self._has_body(head):
            return 0
        if _values(head, b"transfer-encoding"):
            return 0 if self._is_old() else None
        return int(next(iter(_values(head, b"content-length")), 0))

    def _is_old(self) -> bool:
        """Whether the client knows neither chunks nor interim responses."""
        return self._request.http_version < b"1.1"
