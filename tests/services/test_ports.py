"""Services that tools connect to."""

import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import wait_until

from jailbind.jail.handle import Cancel

COUNTER = """
    import os, socket, sys, time
    time.sleep(0.1)
    with open("version") as file:
        version = file.read()
    server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    for count in range(1, 1000):
        with server.accept()[0] as client:
            if client.recv(1000) == b"die":
                os._exit(3)
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n%s %d %d" % (version.encode(), count, os.getpid()))
"""
CLIENT = """
    import socket, sys, time
    with socket.create_connection(("localhost", int(sys.argv[1]))) as server:
        server.sendall(sys.argv[2].encode())
        print(server.recv(1000).partition(b"\\r\\n\\r\\n")[2].decode() or time.sleep(600))
"""


@pytest.fixture
def host_listener():
    """The host has a listener of its own on the service's port, which no test may reach."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.fixture
def policy(project, host_listener):
    project.write("counter.py", COUNTER)
    project.write("client.py", CLIENT)
    project.write("version", "one")

    def text(service="", profile=""):
        client = f'profile = "online"\nargv = ["python", "-S", "client.py", "{host_listener}", "{{say}}"]'
        return f"""
[services.db]
argv = ["python", "-S", "counter.py", "{host_listener}"]
profile = "server"
port = {host_listener}
{service}
[profiles.server]
extends = "python"
{profile}
[profiles.online]
extends = "python"
network = "loopback"
[tools.ask]
id = 30
{client}
args.say = {{ default = "hi" }}
uses = ["db"]
[tools.stranger]
id = 31
{client}
args.say = {{ default = "hi" }}
[tools.write]
id = 2
builtin = "write"
"""

    return text


def ask(binder, **options):
    return binder.dispatch("ask", **options).stdout.split()


def test_a_service_outlasts_calls_and_only_its_users_reach_it(project, policy, host_listener):
    binder = project.binder(policy())
    assert ask(binder)[1] == "1"
    assert "ConnectionRefusedError" in binder.dispatch("stranger").stderr
    result = binder.dispatch("ask")
    _, count, pid = result.stdout.split()
    assert (count, result.receipt["destinations"][-1]["address"]) in [
        ("2", f"{host}:{host_listener}") for host in ("127.0.0.1", "[::1]")
    ]
    binder.close()
    assert not psutil.pid_exists(int(pid))
    assert [line["event"] for line in project.receipts() if line["intent"] is None] == ["started", "finished"]


def test_two_binders_have_a_service_each_and_calls_at_once_share_one(project, policy):
    first, second = project.binder(policy()), project.binder(policy(), receipts=project.base / "other")
    with ThreadPoolExecutor() as pool:
        assert sorted(answer[1] for answer in pool.map(ask, [first] * 3)) == ["1", "2", "3"]
    assert ask(second)[1] == "1"


def test_a_tool_with_a_proxy_reaches_its_service_through_it(project, policy, host_listener):
    fetch = f"""
[profiles.fetch]
extends = "process"
hosts = ["example.invalid:443"]
[tools.fetch]
id = 32
profile = "fetch"
argv = ["curl", "-q", "-fsS", "http://localhost:{host_listener}/"]
uses = ["db"]
"""
    assert project.binder(policy() + fetch).dispatch("fetch").stdout.split()[:2] == ["one", "1"]


def test_a_service_that_dies_fails_the_call_and_is_there_for_the_next(project, policy):
    binder = project.binder(policy())
    result = binder.dispatch("ask", {"say": "die"})
    assert (result.ok, result.outcome, result.receipt["wall_ms"] < 20_000) == (False, "lost", True)
    assert "the service db exited with status 3 during the call" in result.for_model()
    assert ask(binder)[1] == "1"


@pytest.mark.parametrize(
    ("code", "told"),
    [("raise SystemExit('bad config')", "bad config"), ("import time; time.sleep(60)", "did not listen on port")],
)
def test_a_service_that_does_not_come_up_refuses_the_call(project, policy, code, told):
    binder = project.binder(policy(f"start_timeout = {20 if 'raise' in code else 0.3}"))
    project.write("counter.py", code)
    result = binder.dispatch("ask")
    assert (result.error, told in result.for_model()) == ("service_unavailable", True)
    assert [line["event"] for line in project.receipts()] == ["started", "finished", "refused"]


@pytest.mark.parametrize(("service", "second"), [("", ["two", "1"]), ("keep_running = true", ["one", "2"])])
@pytest.mark.parametrize("draft", [None, "d"])
def test_a_service_starts_again_for_a_change_to_its_view(project, policy, service, second, draft):
    binder = project.binder(
        policy(service, "" if draft else 'workspace = "copy"'), draft=draft, approver=lambda _: True
    )
    assert ask(binder)[:2] == ["one", "1"]
    assert binder.dispatch("write", {"path": "version", "content": "two"}).ok
    assert ask(binder)[:2] == second
    project.write(".env", "KEY=secret")
    assert ask(binder)[:2] == ["two", "1"]


def test_a_draft_needs_a_pin_to_use_a_service_that_can_reach_out(project, policy):
    binder, pins = project.binder(policy(profile="ports = [1]"), draft="d"), []
    assert binder.dispatch("write", {"path": "version", "content": "two"}).ok
    assert binder.dispatch("ask").error == "approval_required"
    assert ask(binder, approver=lambda pin: not pins.append(pin))[0] == "two"
    assert any("port 1" in line for line in pins[0].reach)


def test_a_call_that_uses_a_service_can_be_cancelled(project, policy):
    binder, cancel = project.binder(policy()), Cancel()
    project.write("client.py", "import time; print('up', flush=True); time.sleep(600)")
    assert binder.dispatch("ask", on_output=lambda *_: cancel.cancel(), cancel=cancel).outcome == "cancelled"


def test_a_wrapped_call_fails_when_the_service_that_its_server_uses_dies(project, policy, wrapped):
    text = wrapped(policy().replace("id = 3", "id = 4"), service='uses = ["db"]').replace("timeout = 2", "")
    binder = project.binder(text)
    database = psutil.Process(int(ask(binder)[2]))
    with ThreadPoolExecutor() as pool:
        call = pool.submit(binder.dispatch, "act", {"how": "hang"})
        wait_until(lambda: project.receipts()[-1]["intent"] == "act")
        database.kill()
        result = call.result()
    assert (result.outcome, result.detail) == ("lost", "the service db was killed by signal 9 during the call")


def test_an_mcp_server_can_use_a_service(project, policy, wrapped, host_listener):
    text = wrapped(policy().replace("id = 3", "id = 4"), service='uses = ["db"]')
    project.write("counter.py", COUNTER.replace('client.recv(1000) == b"die"', "False"))
    assert project.binder(text).dispatch("act", {"how": f"connect {host_listener}"}).stdout.split()[3:5] == ["one", "1"]
