"""One small call through each interface, beside the peers. Name parts to run only those."""

import asyncio
import functools
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
from harness import expecting, interleave, peers, report, run_parts

from jailbind import Binder

TEXT = "A line of an ordinary small file.\n" * 30
READ = ("read_repo_file", {"path": "src/a.txt"})
JAILBIND = os.path.join(os.path.dirname(sys.executable), "jailbind")
POLICY = """
version = 1
tools.cat = { id = 1, profile = "process", argv = ["cat", "--", "{path}"], args.path.type = "path" }
tools.add = { id = 2, profile = "python", function = "adding:add", args = { a.type = "integer", b.type = "integer" } }
"""
AGENT = """
import sys, threading, time, jailbind
binder = jailbind.Binder(sys.argv[1])
if sys.argv[2] == "large":
    ballast = b"x" * (2 << 30)
    def tick():
        while True:
            time.sleep(0.1)
    for _ in range(50):
        threading.Thread(target=tick, daemon=True).start()
for _ in sys.stdin:
    print(binder.dispatch("read_repo_file", {"path": "src/a.txt"}).ok, flush=True)
"""


def workspace(base):
    root = base / "work"
    (root / "src").mkdir(parents=True)
    (root / "src/a.txt").write_text(TEXT)
    (root / "adding.py").write_text("def add(a, b):\n    return a + b\n")
    (root / ".env").write_text("KEY=1\n")
    (base / "policy.toml").write_text(POLICY)
    return root


def reading(binder, call=READ):
    return expecting(TEXT, lambda: binder.dispatch(*call).stdout)


def cat_peers(root):
    return peers(["cat", "--", "src/a.txt"], root / "src/a.txt", root, TEXT.encode())


def paced_and_back_to_back(title, contenders):
    report(f"{title}, back to back", interleave(contenders, 50, burst=20, apart=True))
    report(f"{title}, 10 ms apart", interleave(contenders, 300, pause=0.01, apart=True))


def warm(base):
    root = workspace(base)
    with Binder(root) as binder:
        paced_and_back_to_back("cat under reader", {"jailbind": reading(binder), **cat_peers(root)})
    (scratch := base / "scratch").mkdir()
    others = peers(["cat", "--", "src/a.txt"], root, root, TEXT.encode(), scratch, {"LANG": "C.UTF-8"})
    with Binder(root, base / "policy.toml") as binder:
        paced_and_back_to_back("cat under process", {"jailbind": reading(binder, ("cat", READ[1])), **others})


def threads(base):
    root = workspace(base)
    with Binder(root) as binder, ThreadPoolExecutor(8) as pool:
        # A sandlock Sandbox runs one command at a time, so each thread has its own peers.
        sets = [{"jailbind": reading(binder), **cat_peers(root)} for _ in range(8)]

        def batch(name):
            return lambda: list(pool.map(lambda calls: [calls[name]() for _ in range(25)], sets))

        report("200 calls from 8 threads", interleave({name: batch(name) for name in sets[0]}, 10, apart=True))


def asking(command, request):
    """A process that answers each line with a line."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask():
        os.write(process.stdin.fileno(), request)
        return process.stdout.readline()

    return process, ask


def large_agent(base):
    root = workspace(base)
    agents = {size: asking([sys.executable, "-c", AGENT, root, size], b"\n") for size in ("small", "large")}
    times = interleave({size: expecting(b"True\n", ask) for size, (_, ask) in agents.items()}, 50, burst=20)
    report("a call from a small agent, and from one with 2 GB and 50 threads", times, "small")
    for process, _ in agents.values():
        process.communicate()


def interfaces(base):
    root = workspace(base)
    request = json.dumps({"intent": READ[0], "args": READ[1]}).encode() + b"\n"
    process, ask = asking([JAILBIND, "run", "-", "--json", "--workspace", root], request)
    loop = functools.cache(asyncio.new_event_loop)

    def run(work):
        return loop().run_until_complete(work)

    with Binder(root) as binder:
        others = cat_peers(root)
        contenders = {
            "jailbind": reading(binder),
            "adispatch": expecting(TEXT, lambda: run(binder.adispatch(*READ)).stdout),
            "nono-py in a thread": lambda: run(asyncio.to_thread(others["nono-py"])),
            "jailbind run -": expecting(TEXT, lambda: json.loads(ask())["stdout"]),
            "a refusal": expecting("unknown_intent", lambda: binder.dispatch("run_shell").error),
            "a refused path": expecting("path_not_allowed", lambda: binder.dispatch(READ[0], {"path": ".env"}).error),
            **others,
        }
        report("each interface, back to back", interleave(contenders, 50, burst=20, apart=True))
    process.communicate()


def function(base):
    root = workspace(base)
    code = "import json, sys, adding; print(json.dumps(adding.add(**json.load(sys.stdin))))"
    os.environ["VIRTUAL_ENV"] = sys.prefix
    bare = {"input": b'{"a": 1, "b": 2}', "cwd": root, "env": {"LANG": "C.UTF-8"}, "capture_output": True}
    with Binder(root, base / "policy.toml") as binder:
        contenders = {
            "jailbind": expecting("3\n", lambda: binder.dispatch("add", {"a": 1, "b": 2}).stdout),
            "python -c": expecting(b"3\n", lambda: subprocess.run([sys.executable, "-c", code], **bare).stdout),
        }
        report("a function tool", interleave(contenders, 100), "python -c")


def cold(base):
    root = workspace(base)
    (settings := base / "srt.json").write_text(
        json.dumps(
            {
                "network": {"allowedDomains": [], "deniedDomains": []},
                "filesystem": {"denyRead": [".env"], "allowWrite": [], "denyWrite": []},
            }
        )
    )
    commands = {
        "jailbind": [JAILBIND, "call", "read_repo_file", "path=src/a.txt"],
        "srt": [shutil.which("srt"), "--settings", settings, "cat", "src/a.txt"],
        "python -c": [sys.executable, "-c", "print(open('src/a.txt').read(), end='')"],
    }

    def running(command):
        return expecting(TEXT.encode(), lambda: subprocess.run(command, cwd=root, capture_output=True).stdout)

    report("a cold command", interleave({name: running(command) for name, command in commands.items()}, 30))


def idle(base):
    with Binder(workspace(base)) as binder:
        before = set(psutil.Process().children())
        reading(binder)()
        (keeper,) = set(psutil.Process().children()) - before
        processes = {"keeper": keeper, "warden": keeper.children()[0]}
        time.sleep(0.5)
        switches = {name: sum(process.num_ctx_switches()) for name, process in processes.items()}
        time.sleep(3)
        print("\nidle for 3 s")
        for name, process in processes.items():
            woken = sum(process.num_ctx_switches()) - switches[name]
            print(f"  {name:28} {process.memory_info().rss / 1e6:9.1f} MB resident, woken {woken} times")


if __name__ == "__main__":
    run_parts(warm, threads, large_agent, interfaces, function, cold, idle)
