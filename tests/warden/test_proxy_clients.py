"""Real programs in a jail, fetching from servers that these tests run on loopback."""

import datetime
import functools
import io
import json
import os
import ssl
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler
from ipaddress import ip_address
from socketserver import ThreadingTCPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from jailbind.jail import pool

CURL = ["curl", "-q", "-fsSL"]
both_schemes = pytest.mark.parametrize("scheme", ["http", "https"])


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append(self.headers)
        if not self.path.startswith("/redirect?"):
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", self.path.partition("?")[2])
        self.send_header("Content-Length", "0")
        return self.end_headers()

    def log_message(self, *_):
        pass


def certify(project):
    """A self-signed certificate in the workspace, and a server's context that presents it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    names = [x509.DNSName("localhost"), *(x509.IPAddress(ip_address(f"127.0.0.{last}")) for last in (1, 2))]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    pem, private = serialization.Encoding.PEM, project.outside / "key"
    certificate = project.write("ca.crt", builder.sign(key, hashes.SHA256()).public_bytes(pem))
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, private)
    return context


@pytest.fixture
def serve(project):
    """Starts servers of `project.outside / "site"`, a folder that no jail can read."""
    site, context, servers = project.outside / "site", certify(project), []
    site.mkdir()
    (site / "hello").write_text("hello")

    def start(scheme="http", host="127.0.0.1", port=0):
        # Not HTTPServer, which asks the resolver for its address's name.
        server = ThreadingTCPServer((host, port), functools.partial(Handler, directory=site))
        server.daemon_threads, server.server_port = True, server.server_address[1]
        if scheme == "https":
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.site, server.requests, server.address = site, [], f"{host}:{server.server_port}"
        server.url = f"{scheme}://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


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
    (server.site / "demo").mkdir()
    with zipfile.ZipFile(server.site / "demo" / "demo-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "print('from the wheel')")
        wheel.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("demo-1.0.dist-info/RECORD", "")
    script = f"""PIP_CONFIG_FILE=/dev/null python -m pip install -q --disable-pip-version-check --cert ca.crt \
        --index-url {server.url} --target ~/lib demo && python ~/lib/demo.py"""
    assert fetch(project, server, ["sh", "-c", script], "python") == "from the wheel\n"


@both_schemes
def test_npm(project, serve, scheme):
    server, manifest = serve(scheme), {"name": "demo", "version": "1.0.0"}
    with tarfile.open(server.site / "demo.tgz", "w:gz") as archive:
        for name, text in {"package.json": json.dumps(manifest), "index.js": "console.log('from npm')"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{server.url}/demo.tgz"}}}
    (server.site / "demo").write_text(
        json.dumps({"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )
    script = f"""npm install --prefix ~/app --registry {server.url} --cafile ca.crt --no-audit --no-fund \
        --no-update-notifier --fetch-retries 0 demo >&2 && node ~/app/node_modules/demo"""
    assert fetch(project, server, ["sh", "-c", script], "node") == "from npm\n"


@both_schemes
def test_git(project, serve, scheme):
    server, source = serve(scheme), project.outside / "source"
    project.git("init", source)
    (source / "note").write_text("from git")
    project.git("-C", source, "add", "note")
    project.git("-C", source, "commit", "-m", "note")
    project.git("clone", "--bare", source, server.site / "demo.git")
    project.git("-C", server.site / "demo.git", "update-server-info")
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
    (broken / "h11.py").write_text("raise ModuleNotFoundError('h11')")
    folders = pool._library_folders()
    monkeypatch.setattr(pool, "_library_folders", lambda: [str(broken), *folders])
    plain = project.jailed(["env"], profile())
    assert plain.ok and "_proxy=" not in plain.stdout.lower()
    assert "proxy" not in project.receipts()[0]["layers"]
    failed = project.jailed(["env"], profile(serve().address))
    assert (failed.outcome, failed.stdout) == ("setup_failed", "")
    assert failed.detail == "`hosts` needs the h11 package; run `pip install h11`"


def test_a_warden_starts_without_the_proxys_imports():
    code = (
        "import sys, jailbind.warden.keeper; print([name for name in sys.modules if 'proxy' in name or name == 'h11'])"
    )
    assert subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, text=True).stdout == "[]\n"
