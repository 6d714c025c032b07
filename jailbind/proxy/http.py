"""The HTTP of one connection to the proxy.

A connection carries one request, so a second can never ride on the check that the first one passed.
"""

import hmac
import re
from http import HTTPStatus

import h11

from jailbind.proxy.rules import Target, parse_target
from jailbind.proxy.wire import Flow, Peer

Fields = list[tuple[bytes, bytes]]

_URL = re.compile(r"(?i:http)://([^/?#]*)([^#]*)").fullmatch
_MOST_HEAD_BYTES = 1 << 16
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te upgrade".split()
)
_FRAMING = frozenset((b"content-length", b"transfer-encoding"))
_CLOSE = b"Connection", b"close"


class BadRequest(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def _values(message: h11.Request | h11.Response | h11.InformationalResponse, name: bytes) -> list[bytes]:
    return [value for key, value in message.headers if key == name]


def _end_to_end(message: h11.Request | h11.Response | h11.InformationalResponse, *also: bytes) -> Fields:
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

    def head(self) -> Flow[h11.Event]:
        while not (event := self._next()):
            # h11 limits only a head that is still incomplete, so a longer one must not arrive whole.
            room = max(_MOST_HEAD_BYTES - len(self.http.trailing_data[0]), 1)
            self.http.receive_data((yield from self.peer.read(room)))
        return event

    def body(self) -> Flow[h11.Data | None]:
        """The next piece, or None at the end. Trailers are dropped."""
        while not (event := self._next()):
            self.http.receive_data((yield from self.peer.read()))
        return event if isinstance(event, h11.Data) else None

    def send(self, event: h11.Event) -> Flow[None]:
        yield from self.peer.write(self.http.send(event) or b"")


class Exchange:
    def __init__(self, client: Peer) -> None:
        self._client = _Side(client, h11.SERVER)
        self._path = ""
        self.answered = False
        self.is_tunnel = False

    def receive(self) -> Flow[None]:
        """Read the request's head. Raises BadRequest."""
        try:
            request = yield from self._client.head()
        except h11.RemoteProtocolError as error:
            # h11's message quotes the request, which holds the credential.
            raise BadRequest(error.error_status_hint, "the request is malformed, or its head is too long") from None
        if not isinstance(request, h11.Request):
            raise ConnectionAbortedError
        self._request = request
        self.is_tunnel = request.method == b"CONNECT"

    def bears(self, credential: bytes) -> bool:
        scheme, _, given = b",".join(_values(self._request, b"proxy-authorization")).partition(b" ")
        return scheme.lower() == b"basic" and hmac.compare_digest(given.strip(), credential)

    def target(self) -> Target:
        """From the request line alone; the Host header has no say. Raises BadRequest."""
        if all(_values(self._request, name) for name in _FRAMING):
            raise BadRequest(400, "the request has both Content-Length and Transfer-Encoding")
        text = self._request.target.decode("latin-1")
        try:
            if self.is_tunnel:
                return parse_target(text)
            if not (url := _URL(text)):
                raise ValueError("is not an http:// URL; use CONNECT for anything else")
            self._path = url[2] if url[2].startswith("/") else f"/{url[2]}"
            return parse_target(url[1], default_port=80)
        except ValueError as error:
            raise BadRequest(400, f"the target {error}") from None

    def decline(self, status: int, reason: str) -> Flow[None]:
        if self.answered:
            return
        self.answered = True
        body = f"jailbind: {reason}\n".encode()
        fields = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body)), _CLOSE]
        if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            fields.append((b"Proxy-Authenticate", b'Basic realm="jailbind"'))
        # Many clients show nothing of a refused CONNECT but its status line.
        yield from self._client.send(h11.Response(status_code=status, reason=body.strip(), headers=fields))
        try:
            yield from self._client.send(h11.Data(body))
        except h11.LocalProtocolError:
            pass  # The answer to HEAD has no body.

    def tunnel(self, server: Peer) -> list[Flow[None]]:
        """The two directions."""
        self.answered = True
        client, early = self._client.peer, self._client.http.trailing_data[0]

        def outward() -> Flow[None]:
            try:
                yield from server.write(early)
                yield from client.pour_into(server)
            except ConnectionError:
                pass  # What the server sent before it stopped reading is still to be delivered.
            server.finish()

        def inward() -> Flow[None]:
            yield from client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            yield from server.pour_into(client)
            client.finish()

        return [outward(), inward()]

    def forward(self, server: Peer, target: Target) -> tuple[Flow[None], Flow[None]]:
        """The request and the response. They overlap, for `Expect` and for a server that answers early."""
        side = _Side(server, h11.CLIENT)
        return self._send_request(side, target), self._send_response(side)

    def _send_request(self, server: _Side, target: Target) -> Flow[None]:
        # Another Host could select another site on a shared server.
        fields = [(b"Host", str(target).removesuffix(":80").encode()), *_end_to_end(self._request, b"host"), _CLOSE]
        try:
            yield from server.send(h11.Request(method=self._request.method, target=self._path, headers=fields))
            while data := (yield from self._client.body()):
                yield from server.send(data)
            yield from server.send(h11.EndOfMessage())
            yield from self._client.peer.drain()
        except ConnectionError:
            pass  # If it was the server that stopped reading, its response may say why.
        except h11.ProtocolError:
            raise BadRequest(400, "the request's body is malformed") from None
        # The client has left. A server that ignores `Connection: close` would otherwise keep its place.
        server.peer.finish()

    def _send_response(self, server: _Side) -> Flow[None]:
        client = self._client
        try:
            while isinstance(head := (yield from server.head()), h11.InformationalResponse):
                if not self._is_old():
                    fields = _end_to_end(head)
                    yield from client.send(h11.InformationalResponse(status_code=head.status_code, headers=fields))
            if not isinstance(head, h11.Response):
                raise h11.RemoteProtocolError("no response")
            self.answered = True
            fields = [*_end_to_end(head), _CLOSE]
            yield from client.send(h11.Response(status_code=head.status_code, reason=head.reason, headers=fields))
            if (length := self._verbatim(head)) != 0:
                early = server.http.trailing_data[0][:length]
                yield from client.peer.write(early)
                yield from server.peer.pour_into(client.peer, length and length - len(early))
            else:
                while data := (yield from server.body()):
                    yield from client.send(data)
                yield from client.send(h11.EndOfMessage())
        except h11.ProtocolError:
            raise ConnectionError(0, "the server's response is missing or malformed") from None

    def _verbatim(self, head: h11.Response) -> int | None:
        """How much of the body can be passed on without parsing. None is all that the server sends."""
        if self._request.method == b"HEAD" or head.status_code in (204, 304):
            return 0
        if _values(head, b"transfer-encoding"):
            return 0 if self._is_old() else None
        return int(next(iter(_values(head, b"content-length")), 0))

    def _is_old(self) -> bool:
        """Whether the client knows neither chunks nor interim responses."""
        return self._request.http_version < b"1.1"
