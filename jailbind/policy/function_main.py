# The program of a function tool. It is passed to `python -c` in the jail, and never imported.
# ruff: noqa: E402
import sys

# Python would look in the workspace first, where a json.py could take the tool's place and its variables.
sys.path[:] = [entry for entry in sys.path if entry]

import gc
import json
import os
from importlib import machinery, util

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

target, *locations = sys.argv[1:]
libraries = ("<frozen ", os.path.dirname(os.__file__), *(entry for entry in sys.path if entry.endswith("-packages")))


class Workspace:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "Any":
        # Last of all, and not for a library: those try modules that may be absent, such as msvcrt.
        frame: Any = sys._getframe(1)
        while frame.f_globals.get("__name__", "").lstrip("_").startswith(("importlib", "frozen_importlib")):
            frame = frame.f_back
        if path is None and not frame.f_code.co_filename.startswith(libraries):
            return machinery.PathFinder.find_spec(name, [os.getcwd()])
        return None


def plain(value: "Any") -> "Any":
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(type(value), "__members__"):
        return value.value
    return os.fspath(value) if isinstance(value, os.PathLike) else json.JSONEncoder().default(value)


# A short call would spend half its time collecting these modules as it exits.
gc.freeze()
# Nothing of the workspace is read before this: the interpreter may have been started ahead of its call.
arguments = json.loads(sys.stdin.buffer.read())
result = os.fdopen(os.dup(1), "w", encoding="utf-8")
os.dup2(2, 1)
sys.meta_path.append(Workspace)
for top, _, location in (entry.partition("=") for entry in locations):
    spec: "Any" = util.spec_from_file_location(top, location)
    sys.modules[top] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[top])
module, _, name = target.partition(":")
__import__(module)
value: "Any" = sys.modules[module]
for part in name.split("."):
    value = getattr(value, part)
answer = getattr(value, "jailbind_call", value)(**arguments)
if hasattr(answer, "__await__"):
    answer = __import__("asyncio").run(answer)
print(json.dumps(answer, allow_nan=False, ensure_ascii=False, default=plain), file=result, flush=True)
