"""Small calls at an agent's pace: each comes 6 s after the last call of its kind. It takes about two minutes."""

import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

from bench_calls import READ, TEXT, cat_peers, reading, workspace
from harness import _turn, expecting, in_own_process, peers, report, run_parts

from jailbind import Binder

SECONDS_APART = 6
ROUNDS = int(os.environ.get("ROUNDS", 20))
ADD = "import json, sys, adding; print(json.dumps(adding.add(**json.load(sys.stdin))))"
LEAN = """
profiles.lean = { extends = "process", every_open = false }
tools.lean = { id = 3, profile = "lean", argv = ["cat", "--", "{path}"], args.path.type = "path" }
"""


def pace(base):
    root = workspace(base)
    (scratch := base / "scratch").mkdir()
    (policy := base / "policy.toml").write_text(policy.read_text() + LEAN)
    os.environ["VIRTUAL_ENV"] = sys.prefix
    bare = {"input": b'{"a": 1, "b": 2}', "cwd": root, "env": {"LANG": "C.UTF-8"}, "capture_output": True}
    with Binder(root) as default, Binder(root, policy) as own, ExitStack() as stack:
        groups = {
            "a read": {"jailbind": reading(default), **cat_peers(root)},
            "cat under process": {
                "jailbind": reading(own, ("cat", READ[1])),
                "with every_open = false": reading(own, ("lean", READ[1])),
                **peers(["cat", "--", "src/a.txt"], root, root, TEXT.encode(), scratch, {"LANG": "C.UTF-8"}),
            },
            "a function tool": {
                "jailbind": expecting("3\n", lambda: own.dispatch("add", {"a": 1, "b": 2}).stdout),
                "python -c": expecting(b"3\n", lambda: subprocess.run([sys.executable, "-c", ADD], **bare).stdout),
            },
        }
        calls = {(title, name): call for title, group in groups.items() for name, call in group.items()}
        # All take turns in one fixed circle, so each waits the whole time, and the machine is idle before each.
        pause = SECONDS_APART / len(calls)
        turns = {
            key: stack.enter_context(in_own_process(partial(_turn, call, pause, 1))) for key, call in calls.items()
        }
        rounds = [{key: turn()[0] for key, turn in turns.items()} for _ in range(1 + ROUNDS)][1:]
    for title, group in groups.items():
        report(f"{title}, {SECONDS_APART} s apart", {name: [one[title, name] for one in rounds] for name in group})


if __name__ == "__main__":
    run_parts(pace)
