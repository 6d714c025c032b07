"""What a policy may say of services and credentials."""

import pytest

from jailbind.errors import PolicyError
from jailbind.policy.load import load_text

SERVER = '[services.s]\nargv = ["server"]\nprofile = "process"\nprotocol = "mcp"\n'
DATABASE = '[services.db]\nargv = ["db"]\nprofile = "process"\nport = 6399\n'
TOOL = '[tools.t]\nid = 30\nservice = "s"\ncall = "theirs"\n'
USER = '[tools.t]\nid = 30\nprofile = "process"\nargv = ["true"]\n'
TOKEN = '[credentials.api]\nenv = "TOKEN"\nhosts = ["api.example.org:443"]\n'
ONLINE = '[profiles.p]\nextends = "process"\nhosts = ["*.example.org:443"]\ncredentials = ["api"]\n'


def load(text):
    return load_text("/policy.toml", f"version = 1\n{text}")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('[services.s]\nargv = ["a"]\nprofile = "process"', "services.s: cannot be reached"),
        ('[services.s]\nprofile = "process"\nport = 1', "services.s.argv: is missing"),
        ('[services.s]\nargv = ["a"]\nport = 1', "services.s.profile: is missing"),
        (DATABASE.replace("6399", "70000"), "70000 is no port"),
        (DATABASE.replace("process", "reader"), "services.db.port: needs sockets"),
        (DATABASE.replace('["db"]', '["db", "{name}"]'), "services.db.argv"),
        (DATABASE + 'uses = ["db"]', "leads back to this service"),
        (DATABASE + "start_timeout = 0", "start_timeout: must be more than 0"),
        (TOOL, "unknown service 's'"),
        (SERVER + TOOL.replace('call = "theirs"', ""), "tools.t.call: is missing"),
        (SERVER + TOOL + 'profile = "process"', "tools.t.profile: cannot go with service"),
        (SERVER + TOOL + 'schema_sha256 = "abc"', "must be 64 hexadecimal digits"),
        (SERVER + TOOL + "fixed_args = { a = 1 }\nargs.a = {}", "would send one name twice"),
        (SERVER + TOOL + "fixed_args = { a = 2020-01-01 }", "only what JSON can"),
        (SERVER + TOOL + 'rename_args = { a = "b" }', "'a' is not declared"),
        (DATABASE + TOOL.replace('"s"', '"db"'), "db has no tools to call"),
        (SERVER + USER + 'uses = ["s"]', "has no port to connect to"),
        (DATABASE + USER + 'uses = ["dbb"]', "did you mean 'db'?"),
        (DATABASE + DATABASE.replace(".db", ".b") + USER + 'uses = ["db", "b"]', "the same port"),
        (USER + 'call = "x"', "applies only to a tool with a service"),
        (ONLINE, "unknown credential 'api'"),
        (TOKEN.replace('env = "TOKEN"', ""), "credentials.api.env: must name the variable"),
        ('[credentials.api]\nenv = "TOKEN"', "credentials.api.hosts: is missing"),
        (TOKEN.replace(":443", ""), "has no port"),
        (TOKEN + "methods = []", "methods: is empty"),
        (TOKEN + 'paths = ["repos/*"]', "is not the start of a path"),
        (TOKEN + 'paths = ["/a/../b"]', "is not the start of a path"),
        (TOKEN + ONLINE + 'pass_env = ["TOKEN"]', "would give the tool the credential"),
        (TOKEN + ONLINE.replace("*.example.org", "example.net"), "has none of the hosts of the credential"),
    ],
)
def test_a_mistake_is_named_once(text, problem):
    with pytest.raises(PolicyError) as raised:
        load(text)
    [found] = raised.value.problems
    assert problem in found


def test_a_profile_inherits_credentials():
    policy = load(TOKEN + 'methods = ["get"]\n' + ONLINE + '[profiles.q]\nextends = "p"\n')
    assert [(held.name, held.methods) for held in policy.profiles[1].credentials] == [("api", ("GET",))]


def test_a_tool_leads_out_through_the_services_of_its_services():
    online = DATABASE.replace(".db", ".far").replace("6399", "1").replace("process", "p")
    assert not load(DATABASE + USER + 'uses = ["db"]').tools[0].leads_out
    assert load(TOKEN + ONLINE + online + DATABASE + 'uses = ["far"]\n' + USER + 'uses = ["db"]').tools[0].leads_out


def test_a_server_with_a_mutating_tool_works_in_a_copy_and_is_asked_first():
    assert load(SERVER + TOOL).services[0].profile.workspace == "direct"
    [tool] = load(SERVER + TOOL + "mutating = true").tools
    assert (tool.stages, tool.gate, tool.ask_first) == (True, "human", True)
    files = SERVER.replace("process", "c") + '[profiles.c]\nextends = "process"\nworkspace = "copy"\n'
    assert not load(files + TOOL + "mutating = true").tools[0].ask_first
