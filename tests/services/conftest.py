import pytest
from support import REPOSITORY

TOOLS = """
[tools.echo]
id = 30
service = "s"
call = "their_echo"
args.text = {}

[tools.act]
id = 31
service = "s"
call = "their_act"
timeout = 2
args.how = {}

[tools.read]
id = 32
service = "s"
call = "their_read"
args.path = {}
"""


@pytest.fixture
def wrapped(project):
    """The text of a policy with the test's MCP server as the service `s`, under the profile `p`."""
    project.write("server.py", (REPOSITORY / "tests/fixtures/mcp_server.py").read_bytes())

    def policy(tools="", profile="", service=""):
        head = '[services.s]\nargv = ["python", "-S", "server.py"]\nprofile = "p"\nprotocol = "mcp"'
        return f'{head}\n{service}\n[profiles.p]\nextends = "python"\n{profile}\n{TOOLS}\n{tools}'

    return policy
