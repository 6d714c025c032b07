"""HTTP and HTTPS servers on loopback, for real clients in a jail to fetch from."""

import base64
import datetime
import functools
import io
import json
import ssl
import tarfile
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler
from ipaddress import ip_address
from socketserver import ThreadingTCPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

# pip lists every folder on `sys.path`. `-S` keeps this checkout off it, which is installed as editable and not granted.
PIP_INSTALL = """PIP_CONFIG_FILE=/dev/null python -S \
    "$(python -c 'import pip; print(*pip.__path__)')/__pip-runner__.py" install -q --disable-pip-version-check"""


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append(self.headers)
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        token = base64.b64decode(given).decode().partition(":")[2] if scheme == "Basic" else given
        if self.server.token and token != self.server.token:
            return self.reply(401, "who?", **{"WWW-Authenticate": 'Basic realm="test"'})
        if self.path == "/echo":
            return self.reply(200, str(self.headers))
        if not self.path.startswith("/redirect?"):
            return super().do_GET()
        return self.reply(302, "", Location=self.path.partition("?")[2].replace("TOKEN", token))

    def reply(self, status, text, **fields):
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **fields}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def certify(project):
    """A self-signed certificate in the workspace, and a server's context that presents it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    names = [
        x509.DNSName("localhost"),
        x509.DNSName("api.example.org"),
        *(x509.IPAddress(ip_address(f"127.0.0.{last}")) for last in (1, 2)),
    ]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    pem, private = serialization.Encoding.PEM, project.outside / "key"
    certificate = project.write("ca.crt", builder.sign(key, hashes.SHA256()).public_bytes(pem))
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, private)
    return context


def servers(project):
    """A fixture's body. Starts servers of `project.outside / "site"`, a folder that no jail can read."""
    site, context, started = project.outside / "site", certify(project), []
    site.mkdir()
    (site / "hello").write_text("hello")

    def start(scheme="http", host="127.0.0.1", port=0, token=None):
        # Not HTTPServer, which asks the resolver for its address's name.
        server = ThreadingTCPServer((host, port), functools.partial(Handler, directory=site))
        server.daemon_threads, server.server_port = True, server.server_address[1]
        if scheme == "https":
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.site, server.requests, server.address = site, [], f"{host}:{server.server_port}"
        server.token, server.url = token, f"{scheme}://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


def add_wheel(server):
    (server.site / "demo").mkdir()
    with zipfile.ZipFile(server.site / "demo" / "demo-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "print('from the wheel')")
        wheel.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        wheel.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("demo-1.0.dist-info/RECORD", "")


def add_npm_package(server):
    manifest = {"name": "demo", "version": "1.0.0"}
    with tarfile.open(server.site / "demo.tgz", "w:gz") as archive:
        for name, text in {"package.json": json.dumps(manifest), "index.js": "console.log('from npm')"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{server.url}/demo.tgz"}}}
    (server.site / "demo").write_text(
        json.dumps({"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )


def add_repository(project, server):
    source = project.outside / "source"
    project.git("init", source)
    (source / "note").write_text("from git")
    project.git("-C", source, "add", "note")
    project.git("-C", source, "commit", "-m", "note")
    project.git("clone", "--bare", source, server.site / "demo.git")
    project.git("-C", server.site / "demo.git", "update-server-info")
