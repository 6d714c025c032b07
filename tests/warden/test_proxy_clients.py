"""Real programs in a jail, fetching from servers that these tests run on loopback."""

import os
import subprocess
import sys
import textwrap

import psutil
import pytest
import sites
from support import JAILBIND, wait_until

from jailbind.jail import helpers

CURL = ["curl", "-q", "-fsSL"]
both_schemes = pytest.mark.parametrize("scheme", ["http", "https"])


serve = pytest.fixture(sites.servers)


def profile(*hosts, extends="process"):
    return f'extends = "{extends}"\nnetwork = "loopback"\nhosts = {list(hosts)}\n'


def verdicts(result):
    return [(entry["address"], entry["allowed"]) for entry in result.receipt["destinations"]]


def fetch(project, server, argv, extends="process"):
    """Run a program that must reach this server and no other, and return what it printed."""
    result = project.jailed(argv, profile(server.address, extends=extends))
    assert result.ok, result.for_model()
    [entry] = result.receipt["destinations"]
    assert (entry["address"], entry["allowed"]) == (server.address, True)
    assert entry["sent"] > 50 and entry["received"] > 100
    assert server.requests and not any("Proxy-Authorization" in headers for headers in server.requests)
    return result.stdout


@both_schemes
def test_curl(project, serve, scheme):
    server = serve(scheme)
    assert fetch(project, server, [*CURL, "--cacert", "ca.crt", f"{server.url}/hello"]) == "hello"


@both_schemes
def test_urllib(project, serve, scheme):
    server = serve(scheme)
    code = f"""import ssl, urllib.request as r
print(r.urlopen("{server.url}/hello", context=ssl.create_default_context(cafile="ca.crt")).read())"""
    assert fetch(project, server, ["python", "-c", code], "python") == "b'hello'\n"


@both_schemes
def test_pip(project, serve, scheme):
    server = serve(scheme)
    sites.add_wheel(server)
    script = f"""{sites.PIP_INSTALL} --cert ca.crt \
        --index-url {server.url} --target ~/lib demo && python ~/lib/demo.py"""
    assert fetch(project, server, ["sh", "-c", script], "python") == "from the wheel\n"


@both_schemes
def test_npm(project, serve, scheme):
    server = serve(scheme)
    sites.add_npm_package(server)
    script = f"""npm install --prefix ~/app --registry {server.url} --cafile ca.crt --no-audit --no-fund \
        --no-update-notifier --fetch-retries 0 demo >&2 && node ~/app/node_modules/demo"""
    assert fetch(project, server, ["sh", "-c", script], "node") == "from npm\n"


@both_schemes
def test_git(project, serve, scheme):
    server = serve(scheme)
    sites.add_repository(project, server)
    script = f"GIT_SSL_CAINFO=$PWD/ca.crt git clone -q {server.url}/demo.git ~/demo && cat ~/demo/note"
    assert fetch(project, server, ["sh", "-c", script], "git") == "from git"


@both_schemes
@pytest.mark.parametrize("way", ["host", "port", "redirect", "direct", "name"])
def test_what_is_not_listed_is_refused_and_recorded(project, serve, scheme, way):
    listed = serve(scheme)
    other = serve(scheme, "127.0.0.2", listed.server_port) if way == "host" else serve(scheme)
    named = f"localhost:{other.server_port}"
    words, expected = {
        "host": ([f"{other.url}/hello"], [(other.address, False)]),
        "port": ([f"{other.url}/hello"], [(other.address, False)]),
        "redirect": ([f"{listed.url}/redirect?{other.url}/hello"], [(listed.address, True), (other.address, False)]),
        "direct": (["--noproxy", "*", f"{listed.url}/hello"], [(listed.address, False)]),
        "name": (["-4", f"{scheme}://{named}/hello"], [(named, False)]),
    }[way]
    argv = [*CURL, "--cacert", "ca.crt", *words]
    result = project.jailed(argv, profile(listed.address, named))
    assert (result.stdout, verdicts(result)) == ("", expected)
    assert ("Couldn't connect" if way == "direct" else "403") in result.stderr.replace("Could not", "Couldn't")
    assert (len(listed.requests), len(other.requests)) == (way == "redirect", 0)
    assert project.unjailed(argv, env={"PATH": os.environ["PATH"]}).stdout == "hello"


def test_the_calls_own_server_is_reached_through_the_proxy_but_the_proxy_is_not(project, serve):
    project.write("hello", "own")
    code = """
import http.server as h, os, socketserver, threading, urllib.error, urllib.request as r
server = socketserver.TCPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
proxy = os.environ["http_proxy"].partition("@")[2]
port = server.server_address[1]
print(port, proxy, r.urlopen(f"http://localhost:{port}/hello").read().decode())
try:
    r.urlopen(f"http://{proxy}/")
except urllib.error.HTTPError as error:
    print(error.code)
"""
    result = project.jailed(["python", "-c", code], profile(serve().address, extends="python"))
    port, proxy, text, code = result.stdout.split()
    assert (text, code, verdicts(result)) == ("own", "403", [(f"localhost:{port}", True), (proxy, False)])


def test_each_call_has_its_own_credential_and_no_receipt_holds_it(project, serve):
    server = serve()
    binder = project.binder(f"[profiles.fetch]\n{profile(server.address)}")
    argv = ["sh", "-c", f"curl -q -fsS -o /dev/null {server.url}/hello && env | grep -i _proxy="]
    seen = [dict(line.split("=") for line in binder.execute("fetch", argv).stdout.split()) for _ in range(3)]
    assert sorted(seen[0]) == ["HTTPS_PROXY", "HTTP_PROXY", "http_proxy", "https_proxy"]
    passwords = {url.partition("@")[0].rpartition(":")[2] for env in seen for url in env.values()}
    assert len(passwords) == 3
    assert not any(password in project.log.read_text() for password in passwords)


def test_without_h11_only_a_call_with_hosts_fails(project, serve, monkeypatch):
    """The proxy cannot even be imported here, so the call that succeeds started none."""
    broken = project.outside / "library"
    broken.mkdir()
    (broken / "h11.py").write_text("raise ModuleNotFoundError('h11', name='h11')")
    folders = helpers._library_folders
    monkeypatch.setattr(helpers, "_library_folders", lambda names: [str(broken), *folders(names)])
    plain = project.jailed(["env"], profile())
    assert plain.ok and "_proxy=" not in plain.stdout.lower()
    assert "proxy" not in project.receipts()[0]["layers"]
    failed = project.jailed(["env"], profile(serve().address))
    assert (failed.error, failed.stdout) == ("jail_unavailable", "")
    assert failed.detail == "`hosts` needs the h11 package; run `pip install h11`"


def proxies():
    """The proxies' parents beneath this process, and the proxies."""
    found = [child for child in psutil.Process().children(recursive=True) if is_proxy(child)]
    parents = [child for child in found if child.parent() not in found]
    return parents, [child for child in found if child not in parents]


def is_proxy(process):
    try:
        return any(word.endswith("proxy/__main__.py") for word in process.cmdline())
    except psutil.Error:
        return False


@pytest.mark.parametrize("way", ["exit", "timeout", "stopped", "warden killed", "parent killed"])
def test_the_proxy_is_confined_and_goes_with_its_call(project, serve, way):
    binder, seen = project.binder(f"[profiles.fetch]\n{profile(serve().address)}"), []

    def look(*_):
        [parent], [proxy] = proxies()
        with open(f"/proc/{proxy.pid}/status") as status:
            seen.extend([proxy, dict(line.split(":", 1) for line in status)])
        if way == "stopped":
            proxy.suspend()
        elif way == "parent killed":
            parent.kill()
        elif way == "warden killed":
            next(p for p in psutil.Process().children(recursive=True) if p.name() == "sh").parent().kill()

    script = f"echo ready; sleep {9 if way in ('timeout', 'warden killed') else 0.3}; true"
    binder.execute("fetch", ["sh", "-c", script], on_output=look, timeout=1 if way == "timeout" else 20)
    proxy, status = seen
    assert [status[key].strip() for key in ("Seccomp", "NoNewPrivs", "CapEff")] == ["2", "1", "0" * 16]
    assert not proxy.is_running() if way in ("exit", "timeout") else wait_until(lambda: not is_proxy(proxy))
    assert binder.execute("fetch", ["true"]).ok
    binder.close()
    assert proxies() == ([], [])


def test_the_proxy_goes_when_the_agent_is_killed(project, serve):
    policy = project.policy(f"[profiles.fetch]\n{profile(serve().address)}")
    words = ["exec", "--policy", policy, "--profile", "fetch", "--", "sh", "-c", "echo ready; sleep 60"]
    with subprocess.Popen(
        [*JAILBIND, *words], cwd=project.root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as agent:
        agent.stdout.readline()
        [parent], [proxy] = proxies()
        agent.kill()
    wait_until(lambda: not is_proxy(parent) and not is_proxy(proxy))


def test_what_a_proxy_cannot_do(project):
    """Its confinement, entered by a process that then tries each thing on files and sockets of this test's."""
    code = """
        import os, socket, sys
        from jailbind.planning.egress.proxies import _compile
        from jailbind.proxy.confinement import Confinement

        def fork():
            os.fork() or os._exit(0)

        tries = {
            "read": lambda: open(sys.argv[2]).close(),
            "write": lambda: open(sys.argv[2] + ".new", "w").close(),
            "unix": lambda: socket.socket(socket.AF_UNIX).close(),
            "listen": lambda: socket.create_server(("127.0.0.1", 0)).close(),
            "fork": fork,
            "signal": lambda: os.kill(os.getppid(), 0),
            "resolve": lambda: socket.getaddrinfo(b"localhost", None),
        }
        if sys.argv[1] == "confined":
            Confinement(_compile()).enter()
        for name, attempt in tries.items():
            try:
                attempt()
                print(name, flush=True)
            except PermissionError:
                pass
    """
    argv, note = [sys.executable, "-c", textwrap.dedent(code)], str(project.write("note"))
    assert project.unjailed([*argv, "confined", note]).stdout.split() == ["resolve"]
    assert len(project.unjailed([*argv, "free", note]).stdout.split()) == 7


def test_the_call_needs_no_password_and_another_process_does(project, serve):
    server, outside = serve(), []
    script = f"curl -q -fsS -x ${{http_proxy#*@}} {server.url}/hello >&2; echo ${{http_proxy#*@}}; sleep 0.5"

    def try_from_outside(stream, data):
        if stream == 1:
            outside.append(project.unjailed([*CURL, "-x", data.decode().strip(), f"{server.url}/hello"]).stderr)

    result = project.jailed(["sh", "-c", script], profile(server.address), on_output=try_from_outside)
    assert (result.stderr, "407" in outside[0], len(server.requests)) == ("hello", True, 1)


@both_schemes
def test_nodes_fetch_uses_the_proxy_and_the_operators_authority(project, serve, scheme, monkeypatch):
    server = serve(scheme)
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(project.root / "ca.crt"))
    code = f"fetch('{server.url}/hello').then((reply) => reply.text()).then(console.log)"
    assert fetch(project, server, ["node", "-e", code], "node") == "hello\n"


def test_only_the_certificates_of_the_operators_bundle_reach_the_jail(project, serve, monkeypatch):
    server, bundle = serve("https"), project.outside / "bundle"
    both = b"\xef\xbb\xbf" + (project.root / "ca.crt").read_bytes() + (project.outside / "key").read_bytes()
    bundle.write_bytes(both.replace(b"\n", b"\r\n"))
    argv = ["sh", "-c", f"curl -q -fsS {server.url}/hello && ! grep PRIVATE $SSL_CERT_FILE"]
    assert project.jailed(argv, profile(server.address)).exit_code == 60
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    assert fetch(project, server, argv) == "hello"
    bundle.write_text("no certificate")
    assert "holds no certificates" in project.jailed(argv, profile(server.address)).detail
