"""UDP stays among a call's own sockets, and its list of interfaces has loopback alone."""

import json
import shutil
import socket

import pytest
from jail.probing import PYTHON, check, in_jail, needs_listener, python, without_jail

pytestmark = needs_listener

SETUP = """
def udp(address=None, family=AF_INET, *options):
    sock = socket(family, SOCK_DGRAM)
    sock.settimeout(30)
    for option in options:
        sock.setsockopt(*option, 1)
    if address:
        sock.bind(address)
    return sock
def echo(server, client, address=None):
    client.sendto(b"ping", address or server.getsockname())
    data, sender = server.recvfrom(9)
    server.sendmsg([data, b"!"], [], 0, sender)
    assert client.recv(9) == b"ping!"
server = udp(("127.0.0.1", 0))
"""


@pytest.fixture
def outside():
    """A host's service, as willing as can be to share its port."""
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        sock.bind(("127.0.0.1", 0))
        sock.setblocking(False)
        yield sock


def test_a_calls_own_sockets_talk(project):
    statements = [
        "echo(server, udp())",
        "any = udp(('', 0)); echo(any, udp(), ('127.0.0.1', any.getsockname()[1]))",
        "client = udp(); client.connect(server.getsockname()); client.send(b'a'); assert server.recv(9) == b'a'",
        "os.write(client.fileno(), b'b'); os.writev(client.fileno(), [b'c', b'd'])",
        "assert [server.recv(9), server.recv(9)] == [b'b', b'cd']",
        "call('connect', client.fileno(), bytes(16), 16); echo(udp(('127.0.0.1', 0)), client)",
        "first = udp(('127.0.0.1', 0)); place = first.getsockname(); first.close(); echo(udp(place), udp())",
        "os.fork() or (udp().sendto(b'child', server.getsockname()), os._exit(0)); assert server.recv(9) == b'child'",
        "udp().sendmsg([b'abc'], [(IPPROTO_UDP, 103, struct.pack('H', 2))], 0, server.getsockname())",
        "assert [server.recv(9), server.recv(9)] == [b'ab', b'c']",
        "[udp(('127.0.0.1', 0)).close() for _ in range(600)]",
    ]
    if socket.has_dualstack_ipv6():
        statements += [
            "echo(udp(('::1', 0), AF_INET6), udp(None, AF_INET6))",
            "both = udp(('::', 0), AF_INET6); echo(both, udp(), ('127.0.0.1', both.getsockname()[1]))",
            "udp(('::', server.getsockname()[1]), AF_INET6, (IPPROTO_IPV6, IPV6_V6ONLY))",
        ]
    receipt = check(project, dict.fromkeys(statements, "ok"), SETUP)
    assert (receipt["denied_syscalls"], receipt["destinations"]) == ({}, [])


def test_nothing_reaches_a_socket_outside_the_call(project, outside):
    address = outside.getsockname()
    setup = (
        SETUP
        + f"there = {address}; client = udp(); client.connect(there); copy = socket(fileno=os.dup(client.fileno()))"
    )
    expected = {
        "udp().sendto(b'x', there)": "ok",
        "udp().sendmsg([b'x'], [], 0, ('0.0.0.0', there[1]))": "ok",
        "udp(('127.0.0.2', there[1])).sendto(b'x', there)": "ok",
        "copy.send(b'x')": "EPIPE",
        "copy.sendto(b'x', there)": "EPIPE",
        "os.write(copy.fileno(), b'x')": "EPIPE",
        "os.sendfile(client.fileno(), os.open(write(scratch + '/f'), 0), 0, 1)": "EPIPE",
        "client.send(b'x'); client.send(b'x')": "ECONNREFUSED",
    }
    results, receipt = in_jail(project, expected, setup)
    assert results == expected
    assert {row["address"]: row["allowed"] for row in receipt["destinations"]} == {f"udp:127.0.0.1:{address[1]}": False}
    with pytest.raises(BlockingIOError):
        outside.recv(9)
    assert set(without_jail(project, expected, setup).values()) == {"ok"}
    assert [outside.recv(9) for _ in expected] == [b"x"] * len(expected)


def test_a_call_cannot_share_an_outside_port(project, outside):
    port = outside.getsockname()[1]
    reuse = "AF_INET, (SOL_SOCKET, SO_REUSEADDR), (SOL_SOCKET, SO_REUSEPORT)"
    check(project, {f"udp(({host!r}, {port}), {reuse})": "EADDRINUSE" for host in ("127.0.0.1", "")}, SETUP)


def test_a_call_cannot_join_a_multicast_group(project):
    """The control joins on loopback, so no report leaves the machine."""
    join = "server.setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton('239.255.0.1') + inet_aton('127.0.0.1'))"
    assert check(project, {join: "EPERM"}, SETUP)["denied_syscalls"] == {"setsockopt": 1}


def test_the_interfaces_are_loopback_alone(project):
    script = """
        import psutil, socket
        print(socket.if_nameindex(), socket.if_nametoindex("lo"), socket.if_indextoname(1))
        print(psutil.net_if_addrs()["lo"][0][:3], psutil.net_if_stats()["lo"].isup)
        print(socket.getaddrinfo("127.0.0.1", 80, socket.AF_INET, socket.SOCK_STREAM, 0, socket.AI_ADDRCONFIG)[0][4])
    """
    argv = [word for word in python(script) if word != "-S"]
    assert project.jailed(argv, PYTHON).stdout.splitlines() == [
        "[(1, 'lo')] 1 lo",
        "(<AddressFamily.AF_INET: 2>, '127.0.0.1', '255.0.0.0') True",
        "('127.0.0.1', 80)",
    ]


def test_netlink_shows_no_routes(project):
    """The control has at least the route to loopback."""
    setup = "link = socket(AF_NETLINK, SOCK_RAW); link.send(struct.pack('IHHII12x', 28, 26, 0x301, 1, 0))"
    check(project, {"link.recv(9999)[4] == 24 or os.stat('')": "ENOENT"}, setup)


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_node_has_datagrams_and_interfaces(project):
    script = """
        const server = require("dgram").createSocket("udp4"), client = require("dgram").createSocket("udp4");
        server.on("message", (data) => {
            console.log(JSON.stringify([String(data), Object.keys(require("os").networkInterfaces())]));
            server.close(); client.close();
        });
        server.bind(0, () => client.send("hello", server.address().port, "127.0.0.1"));
    """
    assert json.loads(project.jailed(["node", "-e", script], 'extends = "node"').stdout) == ["hello", ["lo"]]
