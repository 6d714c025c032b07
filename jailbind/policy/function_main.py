# The program of a function tool. It is passed to `python -c` in the jail, and never imported.
import json
import os
import sys

target, location = sys.argv[1:]
module, _, name = target.partition(":")
arguments = json.loads(sys.stdin.buffer.read())
result = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
if location:
    from importlib import util

    spec = util.spec_from_file_location(module.partition(".")[0], location)
    assert spec and spec.loader
    sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
__import__(module)
value = sys.modules[module]
for part in name.split("."):
    value = getattr(value, part)
answer = getattr(value, "jailbind_call", value)(**arguments)  # type: ignore[operator]
if hasattr(answer, "__await__"):
    answer = __import__("asyncio").run(answer)
print(json.dumps(answer, allow_nan=False, ensure_ascii=False), file=result, flush=True)
