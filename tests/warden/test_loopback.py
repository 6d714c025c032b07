"""A call reaches its own listeners and no others. Every listener here is the test's own."""

import contextlib
import os
import select
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from jail.probing import (
    LISTENER,
    PYTHON,
    assert_denied,
    check,
    in_jail,
    needs_listener,
    policy_for,
    python,
    without_jail,
)
from support import wait_until

from jailbind.jail.handle import Cancel

SETUP = """
kept = []
def new(family=AF_INET, *options):
    kept.append(socket(family))
    for option in options:
        kept[-1].setsockopt(SOL_SOCKET, option, 1)
    return kept[-1]
def serve(address, family=AF_INET, *options):
    (server := new(family, *options)).bind(address)
    server.listen(8)
    return server
def talk(server, address=None, family=None):
    (client := new(family or server.family)).connect(address or server.getsockname())
    client.send(b"hello")
    assert os.read(server._accept()[0], 5) == b"hello"
"""


@pytest.fixture
def listen():
    made = []

    def make(address=("127.0.0.1", 0), family=socket.AF_INET, **options):
        made.append(socket.create_server(address, family=family, **options))
        return made[-1]

    yield make
    for server in made:
        server.close()


def refused(receipt):
    assert not any(entry["allowed"] for entry in receipt["destinations"])
    return {entry["address"]: entry["count"] for entry in receipt["destinations"]}


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@needs_listener
def test_a_call_reaches_its_own_listeners(project):
    statements = [
        "talk(serve(('127.0.0.1', 0)))",
        "talk(serve(('127.0.0.2', 0)))",
        "server = new(); server.listen(1); talk(server, ('127.0.0.1', server.getsockname()[1]))",
        "os.chdir(scratch); talk(serve('socket', AF_UNIX))",
        "talk(serve(b'\\0' + os.urandom(8), AF_UNIX))",
        "first = new(); first.bind(('127.0.0.1', 0)); place = first.getsockname(); first.close(); talk(serve(place))",
        "client = new(); client.settimeout(30); client.connect(serve(('127.0.0.1', 0)).getsockname())",
        "[socket().close() for _ in range(300)]",
        *(["talk(serve(('::1', 0), AF_INET6))"] if has_ipv6() else []),
    ]
    receipt = check(project, dict.fromkeys(statements, "ok"), SETUP)
    assert (receipt["denied_syscalls"], receipt["destinations"]) == ({}, [])


@needs_listener
def test_an_outside_listener_is_refused_and_recorded(project, listen):
    port = listen().getsockname()[1]
    statements = [
        f"new().connect(('127.0.0.1', {port}))",
        f"new().connect(('0.0.0.0', {port}))",
        f"serve(('127.0.0.2', {port})); new().connect(('127.0.0.1', {port}))",
        f"new().connect(('0.0.0.0', {port}));",
    ]
    counts = {f"127.0.0.1:{port}": 2, f"0.0.0.0:{port}": 2}
    if has_ipv6():
        statements.append(f"new(AF_INET6).connect(('::ffff:127.0.0.1', {port}))")
        counts[f"127.0.0.1:{port}"] += 1
    assert refused(check(project, dict.fromkeys(statements, "ECONNREFUSED"), SETUP)) == counts


@needs_listener
def test_an_outside_listener_on_another_loopback_address_is_refused(project, listen):
    port = listen(("127.0.0.2", 0)).getsockname()[1]
    expected = {f"talk(serve(('127.0.0.3', {port})))": "ok", f"new().connect(('127.0.0.2', {port}))": "ECONNREFUSED"}
    assert refused(check(project, expected, SETUP)) == {f"127.0.0.2:{port}": 1}


@needs_listener
def test_reuseport_does_not_join_an_outside_listener(project, listen):
    address = listen(reuse_port=True).getsockname()
    expected = {
        f"serve({address}, AF_INET, SO_REUSEPORT)": "EADDRINUSE",
        f"serve(('0.0.0.0', {address[1]}), AF_INET, SO_REUSEPORT)": "EADDRINUSE",
        f"new().connect({address})": "ECONNREFUSED",
    }
    assert refused(check(project, expected, SETUP)) == {f"127.0.0.1:{address[1]}": 1}


@needs_listener
def test_a_port_that_the_call_has_given_up_is_not_its_own_any_more(project, listen):
    script = """
        import os, socket, sys
        with socket.create_server(("127.0.0.1", 0)) as server:
            address = server.getsockname()
        os.write(1, b"%d" % address[1])
        sys.stdin.read(1)
        sys.exit(socket.socket().connect_ex(address))
    """
    source, sink = os.pipe()

    def take_over(_, port):
        socket.create_connection(listen(("127.0.0.1", int(port))).getsockname()).close()
        os.write(sink, b"x")

    result = project.jailed(python(script), PYTHON, stdin_fd=source, on_output=take_over)
    os.close(source)
    os.close(sink)
    assert (os.strerror(result.exit_code), refused(result.receipt)) == (
        "Connection refused",
        {f"127.0.0.1:{result.stdout}": 1},
    )


@needs_listener
def test_another_calls_listeners_and_scratch_are_refused(project, pools):
    script = """
        import os, socket, time
        tcp, unix = socket.create_server(("127.0.0.1", 0)), socket.socket(socket.AF_UNIX)
        unix.bind(path := os.environ["TMPDIR"] + "/socket")
        unix.listen()
        os.write(1, ascii((tcp.getsockname(), path)).encode())
        time.sleep(120)
    """
    binder, cancel, said = project.binder(policy_for(python(script))), Cancel(), []
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(binder.dispatch, "probe", cancel=cancel, on_output=lambda _, data: said.append(data))
        try:
            address, path = eval(wait_until(lambda: said, 120)[0])
            expected = {
                f"new().connect({address})": "ECONNREFUSED",
                f"new(AF_UNIX).connect({path!r})": "EACCES",
                f"write({path!r} + '2')": "EACCES",
            }
            assert refused(check(project, expected, SETUP)) == {f"127.0.0.1:{address[1]}": 1, f"unix:{path}": 1}
        finally:
            cancel.cancel()
    assert other.result().outcome == "cancelled"


@pytest.mark.parametrize("network", ["loopback", "none"])
def test_outside_unix_sockets_are_refused(project, listen, monkeypatch, network):
    monkeypatch.chdir(project.root)
    name = os.urandom(8).hex()
    (project.root / "out").mkdir()
    for address in ("../outside/socket", "out/socket", f"\0{name}"):
        listen(address, socket.AF_UNIX)
    expected = {
        "new(AF_UNIX).connect('../outside/socket')": "EACCES",
        "new(AF_UNIX).connect('out/socket')": "EACCES",
        f"new(AF_UNIX).connect('\\x00{name}')": "ECONNREFUSED",
        "os.chdir(scratch); new(AF_UNIX).connect('s')": "EACCES",
    }
    profile = f'extends = "process"\ntoolchains = ["python"]\nwrite = ["out"]\nnetwork = "{network}"'
    setup = SETUP + "os.symlink(os.path.abspath('out/socket'), scratch + '/s')"
    if network == "none" or not LISTENER:
        assert_denied(check(project, dict.fromkeys(expected, "EPERM"), setup, profile), {"socket": 4})
    else:
        names = ["unix:../outside/socket", "unix:out/socket", f"unix:@{name}", "unix:s"]
        assert refused(check(project, expected, setup, profile)) == dict.fromkeys(names, 1)


@needs_listener
def test_a_listener_of_another_type_does_not_open_the_hosts_abstract_name(project, listen):
    """The kernel keeps one set of abstract names for each type of socket."""
    name = f"\0door{os.urandom(6).hex()}"
    listen(name, socket.AF_UNIX)
    setup = SETUP + f"name = {name!r}; own = socket(AF_UNIX, SOCK_SEQPACKET); own.bind(name); own.listen(1)"
    expected = {"socket(AF_UNIX, SOCK_SEQPACKET).connect(name)": "ok", "new(AF_UNIX).connect(name)": "ECONNREFUSED"}
    check(project, expected, setup)


@needs_listener
def test_a_socket_file_is_known_by_its_listener_and_not_by_its_name(project):
    setup = SETUP + "own = serve(scratch + '/own', AF_UNIX); os.rename(scratch + '/own', scratch + '/moved')"
    check(project, {"talk(own, scratch + '/moved')": "ok"}, setup)


@needs_listener
def test_listeners_that_were_closed_are_forgotten_and_open_ones_are_not(project):
    setup = SETUP + "servers = serve(('127.0.0.1', 0)), serve(scratch + '/s', AF_UNIX), serve('', AF_UNIX)"
    churn = "for _ in range(4200): serve('', AF_UNIX); kept.pop().close()"
    check(project, {churn: "ok", "for server in servers: talk(server)": "ok"}, setup)


def test_other_kinds_of_socket_cannot_be_made(project):
    statements = [
        "socket(AF_UNIX, SOCK_DGRAM)",
        "socket(AF_UNIX, SOCK_RAW)",
        "socket(AF_NETLINK, SOCK_RAW, 15)",
        "raw('socket', AF_UNIX | 1 << 32, SOCK_DGRAM | 1 << 32, 0)",
        "socketpair(AF_UNIX, SOCK_DGRAM)",
        "socketpair(AF_UNIX, SOCK_RAW)",
    ]
    assert_denied(check(project, dict.fromkeys(statements, "EPERM")), {"socket": 4, "socketpair": 2})


@needs_listener
def test_protocols_that_landlock_overlooks_cannot_be_had(project):
    """The control succeeds where the host has the protocol and the privilege. The receipt shows who refused."""
    statements = ["socket(AF_INET, SOCK_STREAM, 132)", "socket(43, SOCK_STREAM)", "socket(AF_INET, SOCK_RAW, 1)"]
    statements.append(vsock := "socket(AF_VSOCK, SOCK_STREAM)")
    expected = dict.fromkeys(statements, "EPERM") | {"socket(AF_INET, SOCK_STREAM, 262)": "EPROTONOSUPPORT"}
    control = without_jail(project, expected)
    refused_by_container = control.pop(vsock) == "EPERM"
    assert control.pop("socket(AF_INET, SOCK_RAW, 1)") == ("ok" if os.geteuid() == 0 else "EPERM")
    assert set(control.values()) <= {"ok", "EPROTONOSUPPORT", "EAFNOSUPPORT", "ENOPROTOOPT"}
    results, receipt = in_jail(project, expected)
    assert (results, receipt["denied_syscalls"]) == (expected, {"socket": 3 if refused_by_container else 4})


@needs_listener
def test_fast_open_and_a_connected_socket_lead_nowhere_else(project, listen):
    address = listen().getsockname()
    setup = SETUP + "used = new(); used.connect(serve(('127.0.0.1', 0)).getsockname())"
    expected = {
        f"new().sendto(b'x', MSG_FASTOPEN, {address})": "EPERM",
        f"new().sendmsg([b'x'], [], MSG_FASTOPEN, {address})": "EPERM",
        f"call('connect', used.fileno(), bytes(16), 16); used.connect({address})": "EISCONN",
    }
    assert_denied(check(project, expected, setup), {"sendto": 1, "sendmsg": 1})


@needs_listener
def test_a_blocked_connect_holds_up_neither_the_warden_nor_the_end_of_the_call(project):
    setup = """
import _thread
(server := new()).listen(0)
for _ in range(4):
    _thread.start_new_thread(new().connect_ex, (('127.0.0.1', server.getsockname()[1]),))
time.sleep(0.1)
"""
    statements = ["talk(serve(('127.0.0.1', 0)))"]
    assert in_jail(project, statements, SETUP + setup)[0] == dict.fromkeys(statements, "ok")


NAMESPACE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]


@needs_listener
def test_an_address_beyond_loopback_is_refused_in_a_network_namespace(project, request):
    if not os.environ.get("IN_OWN_NETWORK"):
        if subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode:
            pytest.skip("this user cannot make a network namespace")
        again = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
        again.append(f"--basetemp={project.base}/t")
        env = {**os.environ, "IN_OWN_NETWORK": "1", "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
        done = subprocess.run([*NAMESPACE, *again, f"{__file__}::{request.node.name}"], env=env, capture_output=True)
        assert b"1 passed" in done.stdout, done.stdout.decode()
        return
    assert socket.if_nameindex()[0][1] == "lo"
    for command in ("link set lo up", "address add 192.0.2.1/32 dev lo"):
        subprocess.run(["ip", *command.split()], check=True)
    with socket.create_server(("192.0.2.1", 0)) as server:
        port = server.getsockname()[1]
        expected = {
            f"new().connect(('192.0.2.1', {port}))": "ENETUNREACH",
            "server = serve(('0.0.0.0', 0)); talk(server, ('192.0.2.1', server.getsockname()[1]))": "ENETUNREACH",
        }
        assert refused(check(project, expected, SETUP))[f"192.0.2.1:{port}"] == 1
    tied = {
        "assert new().getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16) == b'lo\\0'": "ok",
        "new().setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'')": "EPERM",
    }
    assert in_jail(project, tied, SETUP)[0] == tied
    assert list(without_jail(project, list(tied)[1:], SETUP).values()) == ["ok"]


@needs_listener
def test_a_listed_port_is_reached_and_each_connection_recorded(project, listen):
    listed, other = listen(), listen()
    port, closed = listed.getsockname()[1], other.getsockname()[1]
    expected = {
        f"client = new(); client.connect(('127.0.0.1', {port})); client.send(b'hello')": "ok",
        f"new().connect(('127.0.0.1', {port}))": "ok",
        f"new().connect(('127.0.0.1', {closed}))": "ECONNREFUSED",
    }
    receipt = check(project, expected, SETUP, PYTHON + f"ports = [{port}]")
    with listed.accept()[0] as connection:
        assert connection.recv(9) == b"hello"
    assert [(row["address"], row["allowed"], row["count"]) for row in receipt["destinations"]] == [
        (f"127.0.0.1:{port}", True, 2),
        (f"127.0.0.1:{closed}", False, 1),
    ]


DEFERRALS = {
    "fast open": "client.setsockopt(6, 30, 1); client.setsockopt(6, 34, 1)",
    "a full backlog": "kept = socket.create_connection(address)",
    "a filter that drops the answer": "client.setsockopt(1, 26, struct.pack('HP', 1, ctypes.addressof(drop)))",
}


@needs_listener
@pytest.mark.parametrize("deferral", DEFERRALS)
def test_a_connection_that_is_put_off_does_not_reach_the_ports_next_owner(project, deferral):
    if "filter" in deferral and os.geteuid():
        pytest.skip("recent kernels let only root filter a TCP socket, so there would be no control")
    script = f"""
        import ctypes, os, select, socket, struct, sys
        drop = ctypes.c_uint64(6)
        server, client = socket.create_server(("127.0.0.1", 0), backlog=0), socket.socket()
        address = server.getsockname()
        {DEFERRALS[deferral]}
        client.setblocking(False)
        client.connect_ex(address)
        server.close()
        os.write(1, b"%d" % address[1])
        sys.stdin.read(1)
        if "filter" in {deferral!r}:
            client.setsockopt(1, 27, 0)
        select.select([], [client], [], 30)
        client.send(b"from the tool")
    """

    def heard(run):
        source, sink = os.pipe()
        servers = []

        def take_over(port):
            with contextlib.suppress(OSError):  # It may be reserved for as long as the connection is pending.
                servers.append(socket.create_server(("127.0.0.1", int(port))))
            os.write(sink, b"x")

        run(source, take_over)
        os.close(source)
        os.close(sink)
        found = bool(servers and select.select(servers, [], [], 0)[0])
        for server in servers:
            server.close()
        return found

    def jailed(source, take_over):
        def on_output(_, data):
            return data.isdigit() and take_over(data)

        project.jailed(python(script), PYTHON, stdin_fd=source, on_output=on_output)

    def unjailed(source, take_over):
        with subprocess.Popen(python(script), stdin=source, stdout=subprocess.PIPE) as process:
            take_over(process.stdout.read1())

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(heard, (jailed, unjailed))) == [False, True]
