"""The built-in tool `find`."""

from jailbind.tools import globs
from jailbind.tools.call import Answer, Call
from jailbind.tools.git import files
from jailbind.workspace.spelling import shown


def answer(call: Call) -> Answer:
    glob, path = globs.from_workspace(call.values["pattern"], call.workspace.root), call.values["path"]
    matches = globs.matcher(glob, path)
    # Even where the list is kept, a call runs a command, so that it has its receipts.
    scope = files.scope(call, fresh=True)
    lines = [f"{shown(name)}\n" for name in scope.names if matches(name)]
    if not lines:
        call.notes += ["no file matches", *globs.hints(glob, path, scope.names), *files.caveats(call, scope)]
    return Answer(call.page(lines))
