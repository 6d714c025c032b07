"""The agent of soak.py. It notes each answer that it gets, for comparison with the receipts."""

import faulthandler
import gc
import json
import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from jailbind import Binder, Cancel
from jailbind.kernel import procfs

THREADS = 16
TALK = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).send(b"hello")
print(server.accept()[0].recv(5).decode())
"""
SERVE = """
import socket
server = socket.create_server(("127.0.0.1", 6399))
while True:
    with server.accept()[0] as client:
        client.send(b"served")
"""
ASK = 'import socket; print(socket.create_connection(("localhost", 6399)).recv(6).decode())'
OTHERS = f"""
tools.builtin_read = {{ id = 30, builtin = "read" }}
tools.write = {{ id = 31, builtin = "write" }}
tools.double = {{ id = 32, profile = "python", function = "doubling:double", args.text.type = "string" }}
services.db = {{ argv = {json.dumps(["python", "-ISc", SERVE])}, profile = "python", port = 6399 }}
services.wrapped = {{ argv = ["python", "-S", "mcp_server.py"], profile = "python", protocol = "mcp" }}
tools.echo = {{ id = 33, service = "wrapped", call = "their_echo", args.text = {{}} }}
"""
PROFILES = """
[profiles.copy]
extends = "process"
workspace = "copy"
[profiles.out]
extends = "process"
write = ["out"]
[profiles.online]
extends = "process"
network = "loopback"
hosts = ["example.invalid:443"]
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
    "ask": (3, "python", ["python", "-ISc", ASK], 'uses = ["db"]', "exited", "served\n"),
    # It starts a proxy, and contacts nothing.
    "online": (1, "online", ["true"], "", "exited", ""),
    "show": (0, "copy", ["cat", "{path}"], 'args.path = { type = "path", access = "read" }', "exited", None),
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
POLICY = f"version = 1\n{OTHERS}{PROFILES}" + "".join(
    f'[tools.{intent}]\nid = {number}\ndescription = "A call."\nprofile = "{profile}"\nargv = {json.dumps(argv)}\n'
    f"{keys}\n{'' if 'timeout' in keys else 'timeout = 120'}\n"
    for number, (intent, (_, profile, argv, keys, _, _)) in enumerate(TOOLS.items(), 1)
)


def call(binder, answers, intent, arguments, expected):
    """Returns whether the call came to what was expected. A call whose warden was killed may come to nothing."""
    cancel = Cancel()
    if intent == "cancel":
        threading.Timer(random.uniform(0, 0.05), cancel.cancel).start()
    result = binder.dispatch(intent, arguments, cancel=cancel)
    found = result.outcome or result.error, result.stdout
    is_right = result.ok if expected is None else found == expected
    # The service's warden can be killed too, and its users then fail.
    is_lost = found[0] in ("lost", "service_unavailable") or (intent == "ask" and found[1].strip() == "")
    answer = {"run": result.receipt["run"], "call": result.receipt["call"], "intent": intent}
    answer |= {"as_expected": is_right or is_lost, "right": is_right, "found": [*found, result.detail, result.stderr]}
    os.write(answers, json.dumps(answer).encode() + b"\n")
    return is_right


def step(direct, drafting, answers, intent):
    word = os.urandom(8).hex()
    if intent == "draft":
        # Few names, so that the draft stays small; each is one thread's, so that no other changes it meanwhile.
        path = {"path": f"{threading.current_thread().name}.txt"}
        if call(drafting, answers, "write", {**path, "content": word}, None):
            call(drafting, answers, random.choice(["builtin_read", "show"]), path, ("exited", word))
    elif intent == "double":
        call(direct, answers, intent, {"text": word}, ("exited", f'"{word * 2}"\n'))
    elif intent == "echo":
        call(direct, answers, intent, {"text": word}, ("exited", word))
    elif intent == "builtin_read":
        call(direct, answers, intent, {"path": "src/copied.txt"}, ("exited", "dummy\n"))
    else:
        arguments = {"read": {"path": "src/copied.txt"}, "mark": {"name": word}}.get(intent)
        call(direct, answers, intent, arguments, TOOLS[intent][4:] if intent in TOOLS else ("unknown_intent", ""))


def descriptors():
    return sorted(procfs.descriptors(os.getpid()).values())


def main(base, calls, seed):
    faulthandler.dump_traceback_later(1800, exit=True)
    shares = {intent: tool[0] for intent, tool in TOOLS.items()}
    shares |= {"unknown": 5, "builtin_read": 20, "double": 4, "echo": 4, "draft": 5}
    intents = random.Random(seed).choices([*shares], shares.values(), k=calls)
    answers = os.open(base / "answers.jsonl", os.O_WRONLY | os.O_APPEND)
    before = descriptors()
    places = base / "work", base / "policy.toml", base / "receipts.jsonl"
    with Binder(*places) as direct, Binder(*places, draft="soak") as drafting:
        print(*(binder.dispatch("unknown").receipt["run"] for binder in (direct, drafting)), flush=True)
        with ThreadPoolExecutor(THREADS) as threads:
            list(threads.map(lambda intent: step(direct, drafting, answers, intent), intents))
        for keeper in psutil.Process().children():
            # Three for each warden, of which there can be one in use and one idle for each thread.
            assert keeper.num_fds() <= 16 + 3 * 2 * THREADS, "the keeper leaks descriptors"
    # A draft keeps its list open for as long as it can be asked about it.
    direct = drafting = None
    gc.collect()
    assert descriptors() == before, f"the agent leaks descriptors: {descriptors()}"


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
