"""Real MCP servers, databases and HTTP clients. services.py installs them, and runs this without a network."""

import hashlib
import os
import re
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import zipfile
from pathlib import Path

import pytest
import sites
from support import REPOSITORY, wait_until
from warden.test_proxy_credentials import (  # noqa: F401
    TOKEN,
    run,
    serve,
    test_a_client_is_let_in_with_the_placeholder,
)

HOME = Path(os.environ["JAILBIND_SERVICES"])
POSTGRES = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(autouse=True)
def no_network():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this through tests/slow/services.py"


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(HOME / "python"))
    monkeypatch.setenv("PATH", f"{HOME}/python/bin:{HOME}/node/node_modules/.bin:{POSTGRES}:{os.environ['PATH']}")


def wrap(project, profile, *command, reading=(), head=""):
    """What `wrap` prints, as an operator would then set it: the tools that only read are opened."""
    done = project.cli("wrap", "it", "--profile", profile, "--policy", project.policy(head), "--", *command)
    assert done.returncode == 0, done.stderr
    blocks = done.stdout.split("\n\n")
    for at, block in enumerate(blocks):
        if any(f'call = "{name}"' in block for name in reading):
            blocks[at] = block.replace("mutating = true", "mutating = false").replace('"human"', '"open"')
    text = head + "\n\n".join(blocks)
    doctor = project.cli("doctor", "--policy", project.policy(text))
    assert doctor.returncode == 0, doctor.stdout
    return text


def said(result):
    assert result.ok, result.for_model()
    return result.stdout


def test_the_filesystem_server(project, installed):
    project.write("src/a.py", "one\n")
    project.write(".env", "KEY=secret")
    text = wrap(project, "node", "mcp-server-filesystem", project.root, reading=("read_text_file", "list_directory"))
    binder, write = project.binder(text), {"path": "NEW.md", "content": "new"}
    assert said(binder.dispatch("read_text_file", {"path": "src/a.py"})) == "one\n"
    assert "secret" not in binder.dispatch("read_text_file", {"path": ".env"}).stdout
    assert binder.dispatch("write_file", write).error == "approval_required"
    assert not (project.root / "NEW.md").exists()
    binder.approver = lambda _: True
    said(binder.dispatch("write_file", write))
    said(binder.dispatch("edit_file", {"path": "src/a.py", "edits": [{"oldText": "one", "newText": "two"}]}))
    assert [(project.root / name).read_text() for name in ("NEW.md", "src/a.py")] == ["new", "two\n"]
    assert sum(line["event"] == "started" and line["intent"] is None for line in project.receipts()) == 1
    drafting = project.binder(text, draft="d")
    said(drafting.dispatch("move_file", {"source": "NEW.md", "destination": "MOVED.md"}))
    assert "MOVED.md" in said(drafting.dispatch("list_directory", {"path": "."}))
    assert (sorted(drafting.draft.paths()), (project.root / "NEW.md").exists()) == (["MOVED.md", "NEW.md"], True)


def test_the_git_server(project, installed):
    project.write("a", "one\n")
    project.git("init")
    project.git("add", "a")
    project.git("commit", "-m", "the first")
    binder = project.binder(wrap(project, "python", "mcp-server-git", reading=("git_log", "git_diff_unstaged")))
    assert "the first" in said(binder.dispatch("git_log", {"repo_path": "."}))
    project.write("a", "two\n")
    assert "+two" in said(binder.dispatch("git_diff_unstaged", {"repo_path": "."}))
    assert binder.dispatch("git_add", {"repo_path": ".", "files": ["a"]}).error == "approval_required"
    added = binder.dispatch("git_add", {"repo_path": ".", "files": ["a"]}, approver=lambda _: True)
    assert project.git("status", "--short") == " M a\n" and "git" in added.for_model().partition("[jailbind:")[2]


def test_the_memory_server_takes_nested_arguments(project, installed):
    head = '[profiles.memory]\nextends = "node"\nenv.MEMORY_FILE_PATH = "{scratch}/memory.jsonl"\n'
    binder = project.binder(wrap(project, "memory", "mcp-server-memory", reading=("read_graph",), head=head))
    entity = {"name": "Ada", "entityType": "person", "observations": ["writes programs"]}
    said(binder.dispatch("create_entities", {"entities": [entity]}, approver=lambda _: True))
    assert "writes programs" in said(binder.dispatch("read_graph"))
    assert binder.dispatch("create_entities", {"entities": [{"name": 7}]}).error == "invalid_arguments"


POSTGRES_SCRIPT = """initdb -D "$TMPDIR/data" -U test -A trust -E UTF8 --no-sync >/dev/null &&
    exec postgres -D "$TMPDIR/data" -p 5432 -k "" -c fsync=off"""
DATABASES = {
    "redis": (
        6379,
        ["sh", "-c", 'exec redis-server --port 6379 --dir "$TMPDIR"'],
        [f"tests/test_{name}.py" for name in ("commands", "pipeline", "pubsub", "lock", "scripting")],
    ),
    "psycopg2": (
        5432,
        ["sh", "-c", POSTGRES_SCRIPT],
        [f"tests/test_{name}.py" for name in ("cursor", "transaction", "types_basic", "copy", "lobject", "dates")],
    ),
}
SETTINGS = {
    "PSYCOPG2_TESTDB": "postgres",
    "PSYCOPG2_TESTDB_HOST": "localhost",
    "PSYCOPG2_TESTDB_USER": "test",
    "PSYCOPG2_TEST_FAST": "1",
}


def counts(output):
    return {
        word: int(count) for count, word in re.findall(r"(\d+) (passed|failed|skipped|error)", output.splitlines()[-1])
    }


def listens(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("name", DATABASES)
def test_a_drivers_suite_gives_the_same_counts_with_a_service_and_with_a_host_port(project, installed, name):
    port, server, files = DATABASES[name]
    shutil.copytree(next((HOME / "suites").glob(f"{name}-*/tests")), project.root / "tests")
    argv = ["python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=line", *files]
    variables = "\n".join(f'env.{key} = "{value}"' for key, value in SETTINGS.items())
    binder = project.binder(f"""
[services.db]
argv = [{", ".join(f"'''{word}'''" for word in server)}]
profile = "database"
port = {port}
start_timeout = 120
[profiles.database]
extends = "process"
shm = true
[profiles.suite]
extends = "python"
{variables}
[profiles.direct]
extends = "suite"
ports = [{port}]
[tools.with_service]
id = 30
profile = "suite"
argv = {argv}
uses = ["db"]
timeout = 900
[tools.with_port]
id = 31
profile = "direct"
argv = {argv}
timeout = 900
""")

    def on_the_host(action):
        folder = project.outside / action.__name__
        folder.mkdir()
        env = os.environ | {"TMPDIR": str(folder)}
        with subprocess.Popen(server, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: listens(port), 120)
                return action()
            finally:
                process.terminate()

    def unjailed():
        return subprocess.run(argv, cwd=project.root, env=os.environ | SETTINGS, capture_output=True, text=True)

    def with_port():
        return binder.dispatch("with_port")

    expected = counts(on_the_host(unjailed).stdout)
    print(f"\n{name}, unjailed: {expected}")
    assert expected["passed"] > 100
    for result in (on_the_host(with_port), binder.dispatch("with_service")):
        assert result.stdout and counts(result.stdout) == expected, result.for_model()
        assert any(to["allowed"] and to["address"].endswith(f":{port}") for to in result.receipt["destinations"])


def add_artifact(server):
    """A parent POM, which Maven fetches with no plugin, and a jar beside it for Gradle."""
    folder = server.site / "org/demo/demo/1"
    folder.mkdir(parents=True)
    about = "<groupId>org.demo</groupId><artifactId>demo</artifactId><version>1</version>"
    (folder / "demo-1.pom").write_text(
        f"<project><modelVersion>4.0.0</modelVersion>{about}<packaging>pom</packaging></project>"
    )
    zipfile.ZipFile(folder / "demo-1.jar", "w").close()
    for file in list(folder.iterdir()):
        Path(f"{file}.sha1").write_text(hashlib.sha1(file.read_bytes()).hexdigest())
    return about


def fetched(project, server, argv, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(project.root / "ca.crt"))
    result = project.jailed(argv, f'extends = "jvm"\nhosts = ["{server.address}"]', timeout=600)
    said(result)
    assert server.requests and (server.address, True) in [
        (to["address"], to["allowed"]) for to in result.receipt["destinations"]
    ]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_maven_uses_the_proxy_and_the_operators_authority_unaided(project, serve, scheme, monkeypatch):  # noqa: F811
    server = serve(scheme)
    parent = f"<parent>{add_artifact(server)}<relativePath/></parent>"
    repository = f"<repositories><repository><id>central</id><url>{server.url}</url></repository></repositories>"
    project.write(
        "pom.xml",
        f"<project><modelVersion>4.0.0</modelVersion>{parent}<artifactId>app</artifactId>{repository}</project>",
    )
    fetched(project, server, ["mvn", "-B", "-Dmaven.repo.local=fetched", "validate"], monkeypatch)


@pytest.mark.skipif(not shutil.which("gradle"), reason="Gradle is not on PATH")
def test_gradle_uses_the_proxy_and_the_operators_authority_unaided(project, serve, monkeypatch):  # noqa: F811
    server = serve("https")
    add_artifact(server)
    project.write("settings.gradle")
    project.write(
        "build.gradle",
        f"""
        repositories {{ maven {{ url = "{server.url}" }} }}
        configurations {{ wanted }}
        dependencies {{ wanted "org.demo:demo:1@jar" }}
        tasks.register("fetch") {{ def found = configurations.wanted; doLast {{ println found.singleFile }} }}
        """,
    )
    fetched(project, server, ["gradle", "--no-daemon", "fetch"], monkeypatch)


def test_npm_installs_with_an_injected_token(serve, run):  # noqa: F811
    server = serve("https", token=TOKEN)
    sites.add_npm_package(server)
    script = f"""npm install --prefix ~/app --registry {server.url} --//{server.address}/:_authToken=$API_TOKEN \
        --no-audit --no-fund --no-update-notifier --fetch-retries 0 demo >&2 && node ~/app/node_modules/demo"""
    assert said(run(script, server, extends="node")) == "from npm\n"


def test_a_credential_goes_through_the_companys_proxy_and_its_authority(serve, run, monkeypatch):  # noqa: F811
    """The name resolves nowhere in this namespace. Only the upstream proxy knows where it leads."""
    server, asked = serve("https", token=TOKEN), []

    class Upstream(socketserver.StreamRequestHandler):
        def handle(self):
            asked.extend(iter(self.rfile.readline, b"\r\n"))
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(server.server_address) as far:
                other = {far: self.request, self.request: far}
                while data := (source := select.select(other, (), ())[0][0]).recv(65536):
                    other[source].sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Upstream) as upstream:
        threading.Thread(target=upstream.handle_request, daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:upstream-password@127.0.0.1:{upstream.server_address[1]}")
        script = 'env; curl -q -sS -H "Authorization: Bearer $API_TOKEN" https://api.example.org/hello'
        printed = said(run(script, "api.example.org:443"))
    assert printed.endswith("hello") and "upstream-password" not in printed
    assert asked[0] == b"CONNECT api.example.org:443 HTTP/1.1\r\n"


def test_the_manuals_postgresql_answers_the_first_query(project, installed):
    examples = re.findall(r"```toml\n(.*?)```", (REPOSITORY / "docs/services.md").read_text(), re.DOTALL)
    query = ["psql", "-h", "localhost", "-U", "test", "-Atc", "select 6 * 7", "postgres"]
    text = next(example for example in examples if "[services.postgres]" in example)
    text += f'[tools.query]\nid = 30\nprofile = "process"\nargv = {query}\nuses = ["postgres"]\n'
    for _ in range(5):
        with project.binder(text) as binder:
            assert said(binder.dispatch("query")) == "42\n"
