"""Interleaved timing, and the peers with grants like jailbind's."""

import math
import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import nono_py
import sandlock

SYSTEM = ["/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache"]


def run_parts(*parts):
    """Run the parts that the command line names, or all, each with a folder and a jailbind state of its own."""
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as base:
                os.environ.update(XDG_STATE_HOME=f"{base}/state", XDG_CACHE_HOME=f"{base}/cache")
                part(Path(base).resolve())


def _turn(call, pause, burst):
    times = []
    for _ in range(burst):
        if pause:
            time.sleep(pause)
        began = time.perf_counter()
        call()
        times.append((time.perf_counter() - began) * 1000)
    return times


@contextmanager
def in_own_process(turn):
    def serve():
        while (arguments := far.recv()) is not None:
            far.send(turn(*arguments))

    def ask(*arguments):
        near.send(arguments)
        return near.recv()

    near, far = multiprocessing.Pipe()
    (process := multiprocessing.get_context("fork").Process(target=serve)).start()
    far.close()
    try:
        yield ask
    finally:
        with suppress(BrokenPipeError):
            near.send(None)
        process.join()


def interleave(contenders, rounds, pause=0.0, burst=1, apart=False):
    """Milliseconds per call. The order is shuffled each round; a turn is `burst` calls in a row.

    `apart` gives each contender a process of its own. nono-py and sandlock fork their caller, and whatever
    ran next in that process would pay for some 300 copy-on-write faults.
    """
    order, times = list(contenders), {name: [] for name in contenders}
    shuffle = random.Random(0).shuffle
    with ExitStack() as stack:
        turns = {name: partial(_turn, call, pause, burst) for name, call in contenders.items()}
        if apart:
            turns = {name: stack.enter_context(in_own_process(turn)) for name, turn in turns.items()}
        for turn in turns.values():
            for _ in range(math.ceil(3 / burst)):
                turn()
        for _ in range(rounds):
            shuffle(order)
            for name in order:
                times[name] += turns[name]()
    return times


def report(title, times, subject="jailbind"):
    """Print each contender's median and 99th percentile, and their ratios to the subject's."""
    rows = {
        name: (statistics.median(all_ms), sorted(all_ms)[int(len(all_ms) * 0.99)]) for name, all_ms in times.items()
    }
    print(f"\n{title} ({len(times[subject])} calls each)")
    for name, (median, p99) in rows.items():
        ratios = f"{median / rows[subject][0]:6.2f}x  p99 {p99:9.3f} ms {p99 / rows[subject][1]:6.2f}x"
        print(f"  {name:28} {median:9.3f} ms {ratios}", flush=True)


def expecting(expected, run):
    """A contender that fails quickly must not win."""

    def call():
        if (output := run()) != expected:
            raise SystemExit(f"wrong output: {output!r:.300}")

    return call


def sandboxes(readable, cwd, env, writable=(), devices=()):
    """A bare spawn and each sandbox, as functions from a command to its output. Only `env` is set."""
    readable, writable = [*SYSTEM, *map(str, readable)], list(map(str, writable))
    kinds = (("--ro-bind", readable), ("--bind", writable), ("--dev-bind", devices))
    binds = [word for option, paths in kinds for path in paths for word in (option, path, path)]
    bwrap = [shutil.which("bwrap"), *binds, "--chdir", str(cwd)]
    capabilities = nono_py.CapabilitySet()
    for paths, mode in ((readable, nono_py.AccessMode.READ), ((*writable, *devices), nono_py.AccessMode.READ_WRITE)):
        for path in paths:
            (capabilities.allow_path if os.path.isdir(path) else capabilities.allow_file)(path, mode)
    capabilities.block_network()
    box = sandlock.Sandbox(
        fs_readable=readable, fs_writable=[*writable, *devices], cwd=str(cwd), clean_env=True, env=env
    )
    return {
        "subprocess.run, no jail": lambda argv: subprocess.run(argv, cwd=cwd, env=env, capture_output=True).stdout,
        "bubblewrap": lambda argv: subprocess.run([*bwrap, *argv], env=env, capture_output=True).stdout,
        "nono-py": lambda argv: nono_py.sandboxed_exec(capabilities, argv, cwd=str(cwd), env=list(env.items())).stdout,
        "sandlock": lambda argv: box.run(argv).stdout,
    }


def peers(argv, readable, cwd, expected, scratch=None, env=None, devices=()):
    """Each of those, running `argv` with `readable` granted."""
    argv = [shutil.which(argv[0], path="/usr/bin:/bin"), *argv[1:]]
    runs = sandboxes([readable], cwd, env or {}, [scratch] if scratch else [], devices)
    return {name: expecting(expected, partial(run, argv)) for name, run in runs.items()}
