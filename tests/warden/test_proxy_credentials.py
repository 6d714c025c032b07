"""Real programs in a jail, which hold a placeholder and call this test's servers with the real token."""

import pytest
import sites

TOKEN = "tok_4f9aQx72LmZ0real"
serve = pytest.fixture(sites.servers)


@pytest.fixture
def run(project, serve, monkeypatch):
    monkeypatch.setenv("API_TOKEN", f"{TOKEN}\n")
    monkeypatch.setenv("SSL_CERT_FILE", str(project.root / "ca.crt"))

    def run(script, server, *others, extends="process", limits=""):
        address = getattr(server, "address", server)
        policy = f"""
            [credentials.api]
            env = "API_TOKEN"
            hosts = ["{address}"]
            {limits}
            [profiles.online]
            extends = "{extends}"
            hosts = {[address, *(other.address for other in others)]}
            credentials = ["api"]
        """
        with project.binder(policy) as binder:
            result = binder.execute("online", ["sh", "-c", script], timeout=120)
        assert TOKEN not in result.stdout + result.stderr + project.log.read_text()
        return result

    return run


BEARER = 'curl -q -sS -H "Authorization: Bearer $API_TOKEN"'
PYTHON = """python -c 'import os, urllib.request as r
fields = {"Authorization": "Bearer " + os.environ["API_TOKEN"]}
print(r.urlopen(r.Request("URL/hello", headers=fields)).read().decode())'"""
NODE = """node -e 'fetch("URL/hello", {headers: {authorization: "Bearer " + process.env.API_TOKEN}})
.then((reply) => reply.text()).then(console.log)'"""
PIP = f"{sites.PIP_INSTALL} --index-url LOGIN --target ~/lib demo && python ~/lib/demo.py"


@pytest.mark.parametrize(
    ("scheme", "extends", "script", "printed"),
    [
        ("http", "process", f"{BEARER} URL/hello", "hello"),
        ("http", "process", f"{BEARER} --proxytunnel URL/hello", "hello"),
        ("https", "process", f"{BEARER} URL/hello", "hello"),
        ("https", "process", "curl -q -sS -u me:$API_TOKEN URL/hello", "hello"),
        ("https", "python", PYTHON, "hello"),
        ("https", "node", NODE, "hello"),
        ("https", "python", PIP, "from the wheel"),
        ("https", "git", "git clone -q LOGIN/demo.git ~/demo && cat ~/demo/note", "from git"),
    ],
    ids=["http", "http in a tunnel", "bearer", "basic", "python", "node", "pip", "git"],
)
def test_a_client_is_let_in_with_the_placeholder(project, serve, run, scheme, extends, script, printed):
    server = serve(scheme, token=TOKEN)
    sites.add_wheel(server)
    sites.add_repository(project, server)
    script = script.replace("URL", server.url).replace("LOGIN", f"{scheme}://me:$API_TOKEN@{server.address}")
    result = run(script, server, extends=extends)
    assert (result.ok, result.stdout.strip()) == (True, printed), result.for_model()


def test_the_value_is_nowhere_in_the_jail_and_in_no_echo(serve, run):
    server = serve("https", token=TOKEN)
    result = run(f"env; cat /proc/self/environ $SSL_CERT_FILE >/dev/null; {BEARER} -v {server.url}/echo", server)
    assert "\nAuthorization: Bearer jailbind-placeholder-" in result.stdout
    assert server.requests[0]["Authorization"] == f"Bearer {TOKEN}"


def test_a_redirect_carries_no_value_and_the_other_host_stays_unopened(serve, run):
    server, other = serve("https", token=TOKEN), serve("https")
    result = run(f"{BEARER} -v --location-trusted {server.url}/redirect?{other.url}/hello?TOKEN", server, other)
    assert result.stdout == "hello" and "/hello?jailbind-placeholder-" in result.stderr
    assert other.requests[0]["Authorization"].startswith("Bearer jailbind-placeholder-")
    issuers = [line.partition("CN=")[2].split()[0] for line in result.stderr.splitlines() if "issuer:" in line]
    assert issuers == ["jailbind", "test"]


def test_each_call_trusts_an_authority_of_its_own(serve, run):
    server = serve("https")
    first, second = (run("sed /END/q $SSL_CERT_FILE; dirname $SSL_CERT_FILE", server).stdout for _ in range(2))
    assert first.partition("END")[0] != second.partition("END")[0]
    assert not run(f"ls {first.split()[-1]}", server).ok


def test_a_server_that_cannot_be_verified_gets_nothing(serve, run, monkeypatch):
    server = serve("https", token=TOKEN)
    misnamed = serve("https", "127.0.0.3", token=TOKEN)
    assert "its certificate is not trusted" in run(f"{BEARER} {misnamed.url}/hello", misnamed).stdout
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "its certificate is not trusted" in run(f"{BEARER} {server.url}/hello", server).stdout
    assert server.requests == misnamed.requests == []


def test_limits_hold_inside_tls_and_the_refusal_is_recorded(serve, run):
    server, limits = serve("https", token=TOKEN), 'paths = ["/hello"]'
    result = run(f"{BEARER} {server.url}/hello {server.url}/echo", server, limits=limits)
    assert result.stdout == "hellojailbind: the credential api is only for paths under /hello\n"
    assert [entry["allowed"] for entry in result.receipt["destinations"]] == [True, False]


def test_a_tool_that_listens_on_the_credentials_port_gets_nothing(serve, run):
    gone = serve()
    gone.shutdown()
    gone.server_close()
    script = f"""python -m http.server -b 127.0.0.1 {gone.server_port} >&2 &
        until curl -q -fs {gone.url}/ >/dev/null; do sleep 0.1; done; {BEARER} {gone.url}/"""
    assert "is served from a jail, where no credential goes" in run(script, gone, extends="python").stdout


def test_a_credential_that_is_not_set_is_named(serve, run, monkeypatch):
    monkeypatch.delenv("API_TOKEN")
    result = run("true", serve())
    assert (result.error, result.detail) == (
        "jail_unavailable",
        "the credential api is read from $API_TOKEN, which is not set",
    )


PASSING = 'extends = "process"\npass_env = ["NAME"]\n'


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("API_TOKEN", "plain-words-only", "plain-words-only"),
        ("THING", "ghp_abcdefghijklmnop1234", "ghp_abcdefghijklmnop1234"),
        ("DATABASE_URL", "postgres://me:hunter2@db/app", "hunter2"),
        ("DATABASE_URL", "postgres://db/app", None),
        ("TOKEN_FILE", "/run/secrets/token", None),
        ("USE_TOKEN", "1", None),
        ("GITHUB_SHA", "911d76c" * 5, None),
    ],
)
def test_a_passed_value_is_masked_if_it_looks_like_a_secret(project, monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value)
    result = project.jailed(["sh", "-c", f"echo ${name}; echo ${name} >&2"], PASSING.replace("NAME", name))
    assert result.stdout == result.stderr and len(result.stdout) == len(value) + 1
    assert (secret not in result.stdout and "masked" in result.stdout) if secret else result.stdout == f"{value}\n"


def test_live_output_is_masked_when_a_secret_comes_in_pieces(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    script, chunks = 'printf "a %.5s" $API_TOKEN; sleep 0.1; printf "${API_TOKEN#?????} tok"', []
    profile = PASSING.replace("NAME", "API_TOKEN")
    result = project.jailed(["sh", "-c", script], profile, on_output=lambda _, data: chunks.append(data))
    assert b"".join(chunks).decode() == result.stdout == "a [masked $API_TOKEN]* tok"


def test_a_secret_is_masked_where_output_is_cut_and_in_the_receipt(project, serve, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    profile = PASSING.replace("NAME", "API_TOKEN") + f'hosts = ["{serve().address}"]\nlimits.output_kb = 1'
    script = 'curl -q -s http://$API_TOKEN.invalid/ >/dev/null; printf "%500s$API_TOKEN%999s$API_TOKEN%500s"; exit 1'
    result = project.jailed(["sh", "-c", script], profile)
    assert result.stdout.split()[::6] == ["*" * 12, "*" * 12]
    assert result.receipt["destinations"][0]["address"] == "[masked $API_TOKEN]*.invalid:80"
    assert TOKEN.lower() not in project.log.read_text().lower()


def test_a_baseline_can_be_learned_under_a_profile_with_a_credential(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    hosts = 'hosts = ["example.invalid:443"]'
    profile = f'[profiles.p]\nextends = "process"\n{hosts}\ncredentials = ["api"]'
    policy, out = project.policy(f'[credentials.api]\nenv = "API_TOKEN"\n{hosts}\n{profile}'), project.base / "b.toml"
    done = project.cli("audit", "learn", "--policy", policy, "--profile", "p", "--out", out, "--", "true", input="")
    assert done.returncode == 0, done.stderr
