"""The proxy alone, spoken to byte by byte. Names go to a stub resolver, which knows only loopback."""

import asyncio
import base64
import gzip
import http.client
import os
import socket
import threading
import time
from contextlib import ExitStack
from ipaddress import ip_address

import pytest
from support import wait_until

from jailbind.proxy import wire
from jailbind.proxy.order import Order, Secret
from jailbind.proxy.server import Bounds, Proxy
from jailbind.warden.broker.ledger import Ledger

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
RELAYED = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi"
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


def read(sock, until=None):
    """Up to an ending, or to the end of the stream."""
    data = b""
    while not (until and data.endswith(until)) and (more := sock.recv(1 if until else 1 << 20)):
        data += more
    return data


def status(sock):
    return int(read(sock).split()[1])


class Warden:
    """Knows no socket of the call's, and keeps the ledger."""

    def __init__(self, sock):
        self.sock, self.ledger = sock, Ledger()
        self.real_port = self.dialled = lambda *_: 0

    def allowed(self, address, *amounts):
        self.ledger.add(address, True, *amounts)

    def refused(self, address):
        self.ledger.add(address, False)


class Rig:
    """A proxy on a thread, which allows one server, whose part the test plays."""

    def __init__(self, stack, resolve=lambda _: [ip_address("127.0.0.1")], order=(), **bounds):
        async def resolver(name):
            return await found if asyncio.iscoroutine(found := resolve(name)) else found

        self.keep = stack.enter_context
        self.listener, door = (self.keep(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
        self.listener.settimeout(20)
        self.port, self.address = self.listener.getsockname()[1], door.getsockname()
        self.site, self.login = f"example.org:{self.port}", f"jailbind:{os.urandom(8).hex()}"
        self.link, far = map(self.keep, socket.socketpair())
        self.warden = Warden(far)
        hosts, login = (self.site, f"127.0.0.1:{self.port}"), base64.b64encode(self.login.encode())
        order = Order(hosts, login, **(order(self) if order else {}))
        proxy = Proxy(order, door, self.warden, None, resolver, Bounds(**bounds))
        self.thread = threading.Thread(target=asyncio.run, args=(proxy.serve(),))
        self.thread.start()
        stack.callback(self.close)

    def connect(self):
        return self.keep(socket.create_connection(self.address, timeout=20))

    def ask(self, line, fields="", body=b"", login=None, version="1.1"):
        login = base64.b64encode((login or self.login).encode()).decode()
        head = f"{line} HTTP/{version}\r\nHost: other.example.org\r\nProxy-Authorization: Basic {login}\r\n{fields}\r\n"
        client = self.connect()
        client.sendall(head.replace("SITE", self.site).encode() + body)
        return client

    def accept(self):
        server = self.keep(self.listener.accept()[0])
        server.settimeout(20)
        return server

    def answer(self, response, until=b"\r\n\r\n"):
        with self.accept() as server:
            request = read(server, until)
            server.sendall(response)
        return request

    def tunnel(self):
        client = self.ask("CONNECT SITE")
        assert read(client, b"\r\n\r\n") == ESTABLISHED
        return client, self.accept()

    def was_contacted(self):
        self.listener.setblocking(False)
        try:
            return bool(self.accept())
        except BlockingIOError:
            return False

    def close(self):
        self.link.close()
        self.thread.join()
        return [tuple(entry.values()) for entry in self.warden.ledger.entries()]


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def rig(stack):
    return Rig(stack)


def test_the_server_gets_the_targets_host_and_no_credential(rig):
    client = rig.ask("GET http://SITE?q=1", "Connection: X-Hop\r\nX-Hop: 1\r\nProxy-Connection: a\r\nX-Kept: 2\r\n")
    request = rig.answer(OK)
    assert request == f"GET /?q=1 HTTP/1.1\r\nHost: {rig.site}\r\nX-Kept: 2\r\nConnection: close\r\n\r\n".encode()
    assert read(client) == RELAYED
    assert rig.close() == [(rig.site, True, 1, len(request), len(OK))]


def test_another_process_is_neither_served_nor_recorded(rig, stack):
    assert status(rig.ask("CONNECT SITE", login=Rig(stack).login)) == 407
    bare = rig.connect()
    bare.sendall(f"GET http://{rig.site}/ HTTP/1.0\r\n\r\n".encode())
    assert b"\r\nProxy-Authenticate: Basic " in read(bare)
    assert (rig.close(), rig.was_contacted()) == ([], False)


def test_a_second_request_does_not_ride_on_the_first(rig):
    second = b"GET http://other.example.org/ HTTP/1.1\r\nHost: other.example.org\r\n\r\n"
    client = rig.ask(
        "POST http://SITE/", "Connection: keep-alive, content-length\r\nContent-Length: 1\r\n", b"x" + second
    )
    server = rig.accept()
    assert b"\r\nContent-Length: 1\r\n" in read(server, b"\r\n\r\n")
    server.sendall(OK)
    assert (read(client), read(server)) == (RELAYED, b"x")


def test_an_upload_in_chunks_can_wait_for_continue(rig):
    client = rig.ask("PUT http://SITE/", "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n")
    server = rig.accept()
    read(server, b"\r\n\r\n")
    server.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert read(client, b"\r\n\r\n").startswith(b"HTTP/1.1 100 ")
    client.sendall(b"2\r\nup\r\n0\r\n\r\n")
    assert read(server, b"\r\n\r\n") == b"2\r\nup\r\n0\r\n\r\n"
    server.sendall(OK)
    assert read(client) == RELAYED


@pytest.mark.parametrize(
    ("method", "version", "sent", "body"),
    [
        ("GET", "1.1", b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", b"2\r\nhi\r\n0\r\n\r\n"),
        ("GET", "1.0", b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", b"hi"),
        ("GET", "1.1", b"\r\nhi", b"2\r\nhi\r\n0\r\n\r\n"),
        ("GET", "1.1", b"Content-Length: 2\r\n\r\nhi and more", b"hi"),
        ("GET", "1.1", b"Content-Length: 9\r\n\r\ncut", b"cut"),
        ("HEAD", "1.1", b"Content-Length: 2\r\n\r\n", b""),
    ],
)
def test_each_kind_of_body_arrives(rig, method, version, sent, body):
    client = rig.ask(f"{method} http://SITE/", version=version)
    rig.answer(b"HTTP/1.1 200 OK\r\n" + sent)
    assert read(client).partition(b"\r\n\r\n")[2] == body


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("GET /", ""),
        ("GET https://SITE/", ""),
        ("GET http://user@SITE/", ""),
        ("CONNECT example.org", ""),
        ("POST http://SITE/", "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n"),
    ],
)
def test_an_ambiguous_request_goes_nowhere(rig, line, fields):
    assert status(rig.ask(line, fields)) == 400
    assert (rig.close(), rig.was_contacted()) == ([("(malformed)", False, 1, None, None)], False)


def test_heads_are_bounded_both_ways(rig):
    assert status(rig.ask("GET http://SITE/", f"X: {'x' * 66_000}\r\n")) == 431
    client = rig.ask("GET http://SITE/", f"X: {'x' * 65_000}\r\n")
    rig.answer(b"HTTP/1.1 200 OK\r\nX: %s\r\n\r\n" % (b"x" * 66_000))
    assert status(client) == 502


def test_a_tunnel_carries_early_bytes_bulk_and_a_half_close(rig):
    client, data = rig.ask("CONNECT SITE", body=b"early"), os.urandom(8 << 20)
    client.shutdown(socket.SHUT_WR)
    server = rig.accept()
    assert read(server) == b"early"
    sender = threading.Thread(target=lambda: (server.sendall(data), server.close()))
    sender.start()
    assert read(client) == ESTABLISHED + data
    sender.join()
    assert rig.close() == [(rig.site, True, 1, 5, len(data))]


def test_each_connection_goes_to_the_one_answer_that_was_checked(stack):
    answers = [[ip_address("127.0.0.1")], [ip_address("127.0.0.2")]]
    rig = Rig(stack, lambda _: answers.pop(0))
    rig.keep(socket.create_server(("127.0.0.2", rig.port)))
    rig.tunnel()
    assert len(answers) == 1
    assert status(rig.ask("CONNECT SITE")) == 403
    assert rig.close() == [(rig.site, True, 1, 0, 0), (rig.site, False, 1, None, None)]


def test_a_listed_host_that_fails_is_no_refusal(stack):
    rig = Rig(stack, lambda _: [])
    assert b"502 jailbind: %s: the name does not resolve" % rig.site.encode() in read(rig.ask("CONNECT SITE"))
    rig.listener.shutdown(socket.SHUT_RDWR)
    assert status(rig.ask(f"HEAD http://127.0.0.1:{rig.port}/")) == 502
    assert rig.close() == [(f"127.0.0.1:{rig.port}", True, 1, 0, 0), (rig.site, True, 1, 0, 0)]


def test_an_address_that_hangs_gives_way_to_the_next(stack):
    full = stack.enter_context(socket.create_server(("127.0.0.2", 0), backlog=0))
    stack.enter_context(socket.create_connection(full.getsockname()))
    port = full.getsockname()[1]
    stack.enter_context(socket.create_server(("127.0.0.3", port)))
    addresses = [ip_address("127.0.0.2"), ip_address("127.0.0.3")]
    with asyncio.run(wire.connect(20, addresses, port)).sock as sock:
        assert sock.getpeername() == ("127.0.0.3", port)
    with pytest.raises(TimeoutError):
        asyncio.run(wire.connect(0.05, addresses[:1], port))


def test_silence_is_bounded(stack):
    assert read(Rig(stack, head_seconds=0.1).connect()) == b""
    rig = Rig(stack, idle_seconds=0.1)
    assert [read(end) for end in rig.tunnel()] == [b"", b""]
    assert status(rig.ask("GET http://SITE/")) == 504


def test_a_connection_beyond_the_limit_waits_its_turn(stack):
    rig = Rig(stack, connections=1)
    first, waiting = rig.tunnel(), rig.ask("CONNECT SITE")
    time.sleep(0.2)
    assert not rig.was_contacted()
    for end in first:
        end.close()
    assert read(waiting, b"\r\n\r\n") == ESTABLISHED


def test_closing_is_prompt_and_leaves_nothing():
    def held():
        return set(os.listdir("/proc/self/fd")), set(threading.enumerate())

    before = held()
    with ExitStack() as stack:
        rig = Rig(stack, connections=3)
        rig.connect()
        rig.tunnel()
        _, server = rig.tunnel()
        server.settimeout(0.2)
        with pytest.raises(TimeoutError):
            server.sendall(bytes(64 << 20))
        rig.connect()
        began = time.monotonic()
        assert [entry[:3] for entry in rig.close()] == [(rig.site, True, 2)]
        assert time.monotonic() - began < 1.5
    assert all(now <= then for now, then in zip(held(), before, strict=True))


def test_a_stuck_look_up_does_not_hold_up_the_end(stack):
    asked = []
    rig = Rig(stack, lambda name: asked.append(name) or asyncio.sleep(3600))
    rig.ask("CONNECT SITE")
    wait_until(lambda: asked)
    assert (rig.close(), rig.was_contacted()) == ([(rig.site, True, 1, 0, 0)], False)


def behind_a_proxy(stack, resolve=lambda _: [], **more):
    """The rig's listener plays the upstream proxy too."""

    def order(rig):
        url = f"http://me:p%40ss@127.0.0.1:{rig.port}"
        return {"https_proxy": url, "http_proxy": url, **more}

    return Rig(stack, resolve, order)


def test_a_tunnel_goes_through_the_upstream_proxy_with_its_login(stack):
    rig = behind_a_proxy(stack)
    client, upstream = rig.ask("CONNECT SITE"), rig.accept()
    asked = f"CONNECT {rig.site} HTTP/1.1\r\nHost: {rig.site}\r\nProxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n"
    assert read(upstream, b"\r\n\r\n") == asked.encode()
    upstream.sendall(b"HTTP/1.1 200 OK\r\n\r\nhello")
    assert read(client, b"hello") == ESTABLISHED + b"hello"


def test_plain_http_goes_through_the_upstream_proxy_by_its_url(stack):
    rig = behind_a_proxy(stack)
    client = rig.ask("GET http://SITE/a")
    request = rig.answer(OK)
    assert request.startswith(f"GET http://{rig.site}/a ".encode()) and b"Basic bWU6cEBzcw==" in request
    assert read(client) == RELAYED


@pytest.mark.parametrize("line", ["CONNECT SITE", "GET http://SITE/"])
def test_the_upstream_proxys_refusal_is_named_and_its_login_is_not_asked_of_the_tool(stack, line):
    rig = behind_a_proxy(stack)
    client = rig.ask(line)
    rig.answer(b"HTTP/1.1 407 Who\r\nProxy-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n")
    assert f"502 jailbind: {rig.site}: the upstream proxy answered 407".encode() in read(client)


def test_an_upstream_proxy_widens_nothing(stack):
    rig = behind_a_proxy(stack, lambda _: [ip_address("127.0.0.2")])
    assert [status(rig.ask(f"CONNECT {target}")) for target in ("example.net:443", "SITE")] == [403, 403]
    assert not rig.was_contacted()


def test_loopback_and_no_proxy_go_around_the_upstream_proxy(stack):
    rig = behind_a_proxy(stack, no_proxy="example.org")
    assert b"the name does not resolve" in read(rig.ask("CONNECT SITE"))
    rig.ask(f"GET http://127.0.0.1:{rig.port}/a")
    request = rig.answer(OK)
    assert request.startswith(b"GET /a ") and b"Proxy-Authorization" not in request


VALUE, PLACEHOLDER = b"real/value+0123456789", b"the-placeholder"
BEARER = "Authorization: Bearer the-placeholder\r\n"


def with_a_credential(stack, unjailed=True, **limits):
    rig = Rig(stack, order=lambda rig: {"secrets": (Secret("api", PLACEHOLDER, VALUE, (rig.site,), **limits),)})
    rig.warden.is_unjailed = lambda *_: unjailed
    return rig


def body_of(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.read()


def test_only_headers_that_carry_tokens_get_the_value(stack):
    rig = with_a_credential(stack)
    others = "X-Api-Key: the-placeholder\r\nUser-Agent: the-placeholder\r\nRange: bytes=0-3\r\nAccept-Encoding: br\r\n"
    rig.ask("POST http://SITE/?the-placeholder", f"{BEARER}{others}Content-Length: 15\r\n", PLACEHOLDER)
    request = rig.answer(OK, until=b"\r\n\r\n" + PLACEHOLDER)
    assert [line.split(b":")[0] for line in request.split(b"\r\n") if VALUE in line] == [b"Authorization", b"X-Api-Key"]
    assert b"Range" not in request and b"Accept-Encoding: identity\r\n" in request


def test_another_host_gets_the_placeholder(stack):
    rig = with_a_credential(stack)
    rig.ask(f"GET http://127.0.0.1:{rig.port}/", BEARER)
    assert BEARER.encode() in rig.answer(OK)


@pytest.mark.parametrize(
    ("fields", "body"),
    [
        (b"Content-Length: 23\r\n", b"<" + VALUE + b">"),
        (b"Transfer-Encoding: chunked\r\n", b"".join(b"1\r\n%c\r\n" % c for c in b"<" + VALUE + b">") + b"0\r\n\r\n"),
        (b"Content-Encoding: gzip\r\n", gzip.compress(b"<" + VALUE + b">")),
        (b"", b"<real%2Fvalue%2B0123456789>"),
        (b"", b"<real\\/value+0123456789>"),
        (b"Content-Encoding: gzip\r\n", gzip.compress(b"<" + VALUE[:9]) + gzip.compress(VALUE[9:] + b">")),
        (b"", b"<real%2fvalue%2b0123456789>"),
        (b"", b"<real/value\\u002B0123456789>"),
        (b"", b"<%s>" % VALUE.hex().encode()),
        (b"", b"<%s>" % VALUE.upper()),
        (b"", b"<%s\r\n%s>" % (base64.b64encode(VALUE[:9]), base64.b64encode(VALUE[9:]))),
    ],
    ids="whole bytewise gzip URL JSON gzip-members lower-URL coded-JSON hex capitals base64-lines".split(),
)
def test_an_echo_in_a_body_becomes_the_placeholder_even_without_a_credential_in_the_request(stack, fields, body):
    rig = with_a_credential(stack)
    client = rig.ask("GET http://SITE/")
    rig.answer(b"HTTP/1.1 200 OK\r\n" + fields + b"\r\n" + body)
    assert body_of(client) == b"<the-placeholder>"


def test_an_echo_in_a_head_becomes_what_was_sent(stack):
    rig, sent = with_a_credential(stack), base64.b64encode(b"me:" + PLACEHOLDER)
    client = rig.ask("GET http://SITE/", f"Authorization: Basic {sent.decode()}\r\n")
    real = base64.b64encode(b"me:" + VALUE)
    head = b"HTTP/1.1 103 Hint\r\nLink: V\r\n\r\nHTTP/1.1 302 V\r\nLocation: //example.net/?V\r\n".replace(b"V", VALUE)
    assert real in rig.answer(head + b"X-Saw: Basic %s\r\nContent-Length: 0\r\n\r\n" % real)
    answer = read(client)
    assert (answer.count(PLACEHOLDER), VALUE in answer, b"X-Saw: Basic " + sent in answer) == (3, False, True)


def test_a_reply_that_cannot_be_searched_is_not_passed_on(stack):
    rig = with_a_credential(stack)
    client = rig.ask("GET http://SITE/", BEARER)
    rig.answer(b"HTTP/1.1 200 OK\r\nContent-Encoding: br\r\n\r\nxyz")
    assert status(client) == 502


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("DELETE http://SITE/repos/me", ""),
        ("GET http://SITE/repos/meddler", ""),
        ("GET http://SITE/repos/me/../other", ""),
        ("GET http://SITE/repos/me/%2e%2E/other", ""),
        ("GET http://SITE/repos/me/%252e%252e/other", ""),
        ("GET http://SITE/repos/me/..;/other", ""),
        ("GET http://SITE/repos/me/..%5cother", ""),
        ("GET http://SITE/repos/me/%c0%ae%c0%ae/other", ""),
        ("GET http://SITE/repos/me/%ef%bc%8e%ef%bc%8e/other", ""),
        ("GET http://SITE/repos/me/%u002e%u002e/other", ""),
        ("GET http://SITE/repos/me?_method=DELETE", ""),
        ("GET http://SITE/repos/me?_METHOD=DELETE", ""),
        ("GET http://SITE/repos/me", "X-HTTP-Method-Override: DELETE\r\n"),
    ],
)
def test_a_credential_stays_within_its_methods_and_paths(stack, line, fields):
    rig = with_a_credential(stack, methods=("GET",), paths=("/repos/me",))
    assert (status(rig.ask(line, BEARER + fields)), rig.was_contacted()) == (403, False)
    rig.listener.settimeout(20)
    rig.ask("GET http://SITE/repos/me/a%2Fb?from=../c", BEARER)
    assert VALUE in rig.answer(OK)


def test_a_credential_goes_in_the_clear_only_to_an_unjailed_listener_on_loopback(stack):
    rig = with_a_credential(stack, unjailed=False)
    assert (status(rig.ask("GET http://SITE/", BEARER)), read(rig.accept())) == (403, b"")

    def relayed(rig):
        return {"secrets": (Secret("api", PLACEHOLDER, VALUE, (rig.site,)),), "http_proxy": f"127.0.0.1:{rig.port}"}

    rig = Rig(stack, lambda _: [], relayed)
    assert (b"only over HTTPS" in read(rig.ask("GET http://SITE/", BEARER)), rig.was_contacted()) == (True, False)
