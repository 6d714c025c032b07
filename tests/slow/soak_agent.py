"""The agent of soak.py. It notes each answer that it gets, for comparison with the receipts."""

import faulthandler
import json
import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from jailbind import Binder
from jailbind.planning.prepared import Cancel

THREADS = 16
TALK = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).send(b"hello")
print(server.accept()[0].recv(5).decode())
"""
PROFILES = """
[profiles.copy]
extends = "process"
workspace = "copy"
[profiles.out]
extends = "process"
write = ["out"]
[profiles.few]
extends = "process"
limits = { processes = 2 }
# Its process has to ask the warden even for its own set-up.
[profiles.tight]
extends = "reader"
deny_syscalls = ["setsid", "dup3", "close_range"]
"""


def shell(script):
    return ["sh", "-c", script]


# Each intent's share of the calls, profile, argv and other keys; then its outcome and its output.
TOOLS = {
    "read": (30, "reader", ["cat", "{path}"], 'args.path = { type = "path", access = "read" }', "exited", "dummy\n"),
    "tight": (15, "tight", ["echo"], "", "exited", "\n"),
    "pipeline": (10, "process", shell("cat .env 2>/dev/null || echo a | tr a b"), "", "exited", "b\n"),
    "scratch": (10, "process", shell("cd; mkdir -p a/b; echo a > a/b/c; ls -A"), "", "exited", "a\n"),
    "orphan": (10, "process", shell("setsid sleep 300 & echo a"), "", "exited", "a\n"),
    "copy": (6, "copy", shell("echo b > src/new; cat src/*"), "", "exited", "dummy\nb\n"),
    "talk": (3, "python", ["python", "-I", "-S", "-c", TALK], "", "exited", "hello\n"),
    "timeout": (3, "process", shell("sleep 300 & sleep 300"), "timeout = 0.05", "timeout", ""),
    "cancel": (3, "process", shell("sleep 300 & sleep 300"), "", "cancelled", ""),
    "limit": (2, "few", shell("sleep 300 | sleep 300 | sleep 300"), "", "limit", ""),
    "mark": (
        3,
        "out",
        [*shell(': > "out/$0"'), "{name}"],
        'mutating = true\ngate = "open"\nargs.name = { type = "string" }',
        "exited",
        "",
    ),
}
POLICY = f"version = 1\n{PROFILES}" + "".join(
    f'[tools.{intent}]\nid = {number}\ndescription = "A call."\nprofile = "{profile}"\nargv = {json.dumps(argv)}\n'
    f"{keys}\n{'' if 'timeout' in keys else 'timeout = 120'}\n"
    for number, (intent, (_, profile, argv, keys, _, _)) in enumerate(TOOLS.items(), 1)
)


def call(binder, answers, intent):
    arguments = {"read": {"path": "src/copied.txt"}, "mark": {"name": os.urandom(8).hex()}}.get(intent)
    cancel = Cancel()
    if intent == "cancel":
        threading.Timer(random.uniform(0, 0.05), cancel.cancel).start()
    result = binder.dispatch(intent, arguments, cancel=cancel)
    found = result.outcome or result.error, result.stdout
    expected = TOOLS[intent][4:] if intent in TOOLS else ("unknown_intent", "")
    answer = {"run": result.receipt["run"], "call": result.receipt["call"], "intent": intent}
    answer |= {"as_expected": found in (expected, ("lost", "")), "found": [*found, result.detail, result.stderr]}
    os.write(answers, json.dumps(answer).encode() + b"\n")


def main(base, calls, seed):
    faulthandler.dump_traceback_later(1800, exit=True)
    shares = [tool[0] for tool in TOOLS.values()]
    intents = random.Random(seed).choices([*TOOLS, "unknown"], [*shares, 5], k=calls)
    answers = os.open(base / "answers.jsonl", os.O_WRONLY | os.O_APPEND)
    before = psutil.Process().num_fds()
    with Binder(base / "work", base / "policy.toml", base / "receipts.jsonl") as binder:
        print(binder.dispatch("unknown").receipt["run"], flush=True)
        with ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(lambda intent: call(binder, answers, intent), intents))
        for keeper in psutil.Process().children():
            # Three for each warden, of which there can be one in use and one idle for each thread.
            assert keeper.num_fds() <= 10 + 3 * 2 * THREADS, "the keeper leaks descriptors"
    assert psutil.Process().num_fds() == before, "the agent leaks descriptors"


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
