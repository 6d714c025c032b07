"""The built-in tools that change nothing: their commands, and how their output is put to a model."""

import importlib

from jailbind.errors import Refusal
from jailbind.jail.handle import OnOutput
from jailbind.result import Result
from jailbind.tools.call import Call, Failed

# Imported on first use, so that a read does not wait for the git tools.
_MODULES = {
    "read": "jailbind.tools.read",
    "list": "jailbind.tools.list",
    "search": "jailbind.tools.search",
    "find": "jailbind.tools.find",
    "git_status": "jailbind.tools.git.status",
    "git_diff": "jailbind.tools.git.diff",
    "git_log": "jailbind.tools.git.log",
}


def answer(call: Call, on_output: OnOutput | None) -> Result:
    """`on_output` gets the whole answer, and never git's own output, which can have parts that are withheld."""
    call.on_output = on_output
    try:
        ending = importlib.import_module(_MODULES[call.bound.tool.builtin or ""]).answer(call)
    except (Failed, Refusal) as cause:
        ending = cause
    except OSError as error:
        ending = Refusal("jail_unavailable", f"git's data could not be read: {error.strerror}")
    except BaseException:
        call.abandon()
        raise
    result = ending if isinstance(ending, Result) else call.finish(ending)
    if call.on_output:
        for stream, content in enumerate((call.unchanged or result.stdout.encode(), result.stderr.encode()), 1):
            if content:
                call.on_output(stream, content)
    return result
