"""The built-in tool `find`."""

from jailbind.result import few
from jailbind.tools import globs
from jailbind.tools.call import Answer, Call
from jailbind.tools.git import files
from jailbind.workspace.spelling import shown


def _near_misses(glob: str, path: str, names: list[str]) -> list[str]:
    steps = (name.split("/") for name in names)
    folders = sorted({"/".join(parts[:end]) for parts in steps for end in range(1, len(parts))})
    if found := list(filter(globs.matcher(glob, path), folders)):
        return [f"folders match, and `NAME/**` gives their files: {few(map(shown, found))}"]
    found = list(filter(globs.matcher(glob, path, ignore_case=True), names))
    return [f"these match in another case: {few(map(shown, found))}"] if found else []


def answer(call: Call) -> Answer:
    glob, path = call.values["pattern"], call.values["path"]
    matches = globs.matcher(glob, path)
    scope = files.scope(call, fresh=True)
    lines = [f"{shown(name)}\n" for name in scope.names if matches(name)]
    if not lines:
        call.notes += ["no file matches", *_near_misses(glob, path, scope.names), *scope.caveats]
    return Answer(call.page(lines))
