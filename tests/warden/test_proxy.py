"""The proxy alone, spoken to byte by byte. Names go to a stub resolver, which knows only loopback."""

import base64
import os
import socket
import threading
import time
from contextlib import ExitStack
from ipaddress import ip_address
from urllib.parse import urlsplit

import pytest
from support import wait_until

from jailbind.proxy.server import Bounds, Proxy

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


class Rig:
    """A proxy that allows one server, whose part the test plays."""

    def __init__(self, stack, resolve=lambda _: [ip_address("127.0.0.1")], **bounds):
        self.keep = stack.enter_context
        self.listener = self.keep(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(20)
        self.port = self.listener.getsockname()[1]
        self.site = f"example.org:{self.port}"
        self.proxy = Proxy((self.site, f"127.0.0.1:{self.port}"), lambda *_: False, resolve, Bounds(**bounds))
        self.url = urlsplit(self.proxy.url)
        self.entries = None
        stack.callback(self.close)

    def connect(self):
        return self.keep(socket.create_connection(("127.0.0.1", self.url.port), timeout=20))

    def ask(self, line, fields="", body=b"", login=None, version="1.1"):
        login = base64.b64encode((login or f"{self.url.username}:{self.url.password}").encode()).decode()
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
        if self.entries is None:
            self.entries = [tuple(entry.values()) for entry in self.proxy.close()]
        return self.entries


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
    other = Rig(stack).url
    assert status(rig.ask("CONNECT SITE", login=f"{other.username}:{other.password}")) == 407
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
    rig, addresses = Rig(stack), [ip_address("127.0.0.2"), ip_address("127.0.0.3")]
    with rig.proxy._waiter.connect(20, addresses, port) as sock:
        assert sock.getpeername() == ("127.0.0.3", port)
    with pytest.raises(TimeoutError):
        rig.proxy._waiter.connect(0.05, addresses[:1], port)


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
    asking, released = [], threading.Event()
    rig = Rig(
        stack, lambda _: (asking.append(threading.current_thread()), released.wait(20), [ip_address("127.0.0.1")])[2]
    )
    rig.ask("CONNECT SITE")
    [thread] = wait_until(lambda: asking)
    assert (rig.close(), thread.is_alive()) == ([(rig.site, True, 1, 0, 0)], True)
    released.set()
    thread.join()
    assert not rig.was_contacted()
