"""A coding task, replayed call by call at an agent's pace, in two real repositories. Name one to run only that."""

import contextlib
import functools
import os
import random
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from anyio.from_thread import start_blocking_portal
from harness import in_own_process, run_parts, sandboxes
from mcp import Client, StdioServerParameters

from jailbind import Binder
from jailbind.policy.sources import default_path

SOURCES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jailbind-tests" / "sources"
# Before each contender's turn, so each waits about a second for its next. Every tenth call follows a longer think.
PAUSE, THINK = 0.15, 6
TEST = "test_replay.py"


class Step(NamedTuple):
    intent: str
    args: dict
    # The same work as a command, and a text that both outputs must hold.
    argv: list
    expected: str = ""


def fetch(name, version, base):
    if not (found := list(SOURCES.glob(f"[{name[0]}{name[0].upper()}]{name[1:]}-{version}.tar.gz"))):
        options = ["-q", "--no-deps", "--no-binary", name, "-d", SOURCES]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"{name}=={version}"], check=True)
        return fetch(name, version, base)
    with tarfile.open(found[0]) as archive:
        archive.extractall(base / "source", filter="data")
    return next((base / "source").iterdir())


def task(root, package):
    """Six rounds of looking around, editing and testing, over files that a seed picks."""
    rng = random.Random(0)
    files = sorted(path for path in (root / package).rglob("*.py") if 2000 < path.stat().st_size < 30_000)
    files = [str(path.relative_to(root)) for path in files if "\ndef " in path.read_text()]
    for number in range(6):
        first, *others = rng.sample(files, 4)
        folder, name = os.path.split(first)
        word = (root / first).read_text().partition("\ndef ")[2].partition("(")[0]
        yield Step("search_repo", {"pattern": f"def {word}\\("}, ["git", "grep", "-nP", f"def {word}\\("], first)
        if number % 2:
            yield Step("list_repo_dir", {"path": folder}, ["ls", "-1Ap", folder], name)
        else:
            listing = ["git", "ls-files", "-co", "--exclude-standard", f"**/{name}"]
            yield Step("find_repo_files", {"pattern": f"**/{name}"}, listing, first)
        for path in (first, *others):
            yield Step("read_repo_file", {"path": path}, ["cat", path], "\ndef ")
        old, new = f"ROUND = {number}", f"ROUND = {number + 1}"
        yield Step("edit_repo_file", {"path": TEST, "old": old, "new": new}, ["sed", "-i", f"s/{old}/{new}/", TEST])
        yield Step("run_unit_tests", {"selector": TEST}, [sys.executable, "-m", "pytest", "-q", TEST], "1 passed")
        yield Step("git_status", {}, ["git", "status", "--short", "--branch"], TEST)
        yield Step("git_diff", {}, ["git", "diff", "HEAD"], f"+{new}")


def through_python(root):
    binder = functools.cache(lambda: Binder(root, default_path(), draft="replay"))
    return lambda step: binder().dispatch(step.intent, step.args).for_model()


def through_mcp(root):
    @functools.cache
    def connected():
        words = ["-I", "-m", "jailbind", "mcp", "--policy", default_path(), "--draft", "replay"]
        server = StdioServerParameters(command=sys.executable, args=words, cwd=root, env=dict(os.environ))
        portal = (stack := contextlib.ExitStack()).enter_context(start_blocking_portal())
        return portal, stack.enter_context(portal.wrap_async_context_manager(Client(server))), stack

    return lambda step: connected()[0].call(connected()[1].call_tool, step.intent, step.args).content[0].text


def as_commands(name, root):
    env = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": str(root), "TMPDIR": str(root / ".git")}
    run = sandboxes([sys.prefix, sys.base_prefix, "/etc", "/dev/urandom"], root, env, [root], ["/dev/null"])[name]
    return lambda step: run([shutil.which(step.argv[0], path=env["PATH"]), *step.argv[1:]]).decode()


def timed(contender):
    def turn(step):
        began = time.perf_counter()
        output = contender(step)
        spent = (time.perf_counter() - began) * 1000
        return spent if step.expected in output and "refused" not in output[:8] else f"{step}: {output!r:.500}"

    return turn


def report(title, times):
    sums = {name: sum(map(sum, by_tool.values())) for name, by_tool in times.items()}
    print(f"\n{title}\n{'median and p99, in ms':22}{''.join(f'{name:>24}' for name in times)}")
    for intent in times["jailbind"]:
        cells = (f"{statistics.median(each[intent]):.2f}, {max(each[intent]):.2f}" for each in times.values())
        print(f"{intent:18}{len(times['jailbind'][intent]):4}{''.join(f'{cell:>24}' for cell in cells)}")
    totals = (f"{total:.0f} ({total / sums['jailbind']:.2f}x)" for total in sums.values())
    print(f"{'sum':22}{''.join(f'{total:>24}' for total in totals)}", flush=True)


def replay(base, name, version, package):
    source = fetch(name, version, base)
    (source / TEST).write_text("ROUND = 0\n\n\ndef test_round():\n    assert ROUND >= 0\n")
    (source / ".gitignore").write_text("__pycache__/\n.pytest_cache/\n")
    os.environ["VIRTUAL_ENV"] = sys.prefix
    makers = {"jailbind": through_python, "jailbind over MCP": through_mcp}
    makers |= {peer: functools.partial(as_commands, peer) for peer in sandboxes([], source, {})}
    steps, shuffle = list(task(source, package)), random.Random(0).shuffle
    times = {contender: defaultdict(list) for contender in makers}
    with contextlib.ExitStack() as stack:
        turns = {}
        for number, (contender, make) in enumerate(makers.items()):
            root = shutil.copytree(source, base / str(number) / name, symlinks=True)
            for words in (["init", "-q"], ["add", "."], ["-c", "gc.auto=0", "commit", "-qm", "First"]):
                subprocess.run(
                    ["git", "-c", "user.name=b", "-c", "user.email=b@example.invalid", *words], cwd=root, check=True
                )
            turns[contender] = stack.enter_context(in_own_process(timed(make(root))))
        os.sync()
        # Starting up is reported apart: the first copy, and each tool's first call. It changes nothing.
        opening = {step.intent: step._replace(expected="") for step in steps if step.intent != "edit_repo_file"}
        started = {contender: sum(map(turn, opening.values())) for contender, turn in turns.items()}
        order = list(turns)
        for number, step in enumerate(steps):
            time.sleep(THINK if number % 10 == 2 else 0)
            shuffle(order)
            for contender in order:
                time.sleep(PAUSE)
                if isinstance(spent := turns[contender](step), str):
                    raise SystemExit(f"wrong output from {contender}: {spent}")
                times[contender][step.intent].append(spent)
    count = sum(len(names) for _, _, names in os.walk(source))
    report(f"{name} {version}, {count:,} files, {len(steps)} calls", times)
    print(f"{'start-up, not in it':22}{''.join(f'{spent:24.0f}' for spent in started.values())}")


def click(base):
    replay(base, "click", "8.1.8", "src/click")


def django(base):
    replay(base, "django", "5.1.4", "django")


if __name__ == "__main__":
    run_parts(click, django)
