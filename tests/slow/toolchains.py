"""Run third-party suites jailed and unjailed, and compare their counts and their times.

    python tests/slow/toolchains.py [SUITE ...] [--rounds N] [--downloads DIR]

It fails if any counts differ. Times are only printed: they are too noisy on a shared machine to be a gate.
"""

import argparse
import collections
import fcntl
import os
import random
import re
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from toolchains_suites import SUITES

from jailbind import Binder

TARGETS = {"direct": 1.03, "copy": 1.10}
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# Root in a jail has no capabilities. With them, the unjailed run would fail the tests of file permissions.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
# The unjailed run gets no more of this shell than these, so that neither side has settings that the other lacks.
PASSED = ("PATH", "HOME", "VIRTUAL_ENV", "MAVEN_OPTS", "JAVA_HOME", "CARGO_HOME", "RUSTUP_HOME", "XDG_CACHE_HOME")


def parse():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: all of {', '.join(SUITES)}")
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds after the first, which warms the caches")
    parser.add_argument("--downloads", type=Path, default=Path("/var/tmp/jailbind-toolchains"))
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.suites) - SUITES.keys():
        parser.error(f"unknown suite {unknown.pop()!r}; use {', '.join(SUITES)}")
    args.suites, args.downloads = args.suites or list(SUITES), args.downloads.resolve()
    return args


def fetch(name, base):
    if not (base / "fetched").exists():
        print(f"fetching {name}", flush=True)
        shutil.rmtree(base, ignore_errors=True)
        base.mkdir(parents=True)
        SUITES[name].fetch(base)
        (base / "fetched").touch()


def raise_loopback():
    if [name for _, name in socket.if_nameindex() if not re.fullmatch(r"lo|(tunl|sit|gre|ip6|erspan|ip_).*", name)]:
        raise SystemExit("this network namespace has more than loopback")
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def count(suite, output):
    counts = collections.Counter()
    for found in re.finditer(suite.counts, re.sub(r"\x1b\[[\d;]*m", "", output)):
        counts[found["word"]] += int(found.groupdict().get("count") or 1)
    return dict(sorted((+counts).items()))


def operator_environment(base):
    """The shell of someone who works on this project."""
    env = {name: os.environ[name] for name in PASSED if name in os.environ and name != "VIRTUAL_ENV"}
    if (base / "active").exists():
        env["VIRTUAL_ENV"] = str(base / "active")
    if (base / "home/.m2").exists():
        env["MAVEN_OPTS"] = f"-Dmaven.repo.local={base}/home/.m2/repository"
    return env | {"LANG": "C.UTF-8"}


def contenders(suite, base, binder, denied):
    env = dict(os.environ)
    for folder in ("active", "project/.venv"):
        env["PATH"] = f"{base / folder}/bin:{env['PATH']}"

    def unjailed():
        done = subprocess.run(
            [*UNPRIVILEGED, *suite.argv],
            cwd=base / "project",
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=900,
        )
        return done.returncode, (done.stdout + done.stderr).decode(errors="replace")

    def jailed(profile):
        result = binder.execute(profile, suite.argv, timeout=900)
        denied.update(result.receipt.get("denied_syscalls") or {})
        return result.exit_code, result.stdout + result.stderr + (result.detail or "")

    found = {"unjailed": unjailed, "copy": lambda: jailed("copy")}
    return found | {"direct": lambda: jailed("direct")} if suite.direct else found


def measure(name, base, rounds, temp):
    """Whether every run gave the unjailed run's status and counts."""
    suite, policy, denied = SUITES[name], temp / f"{name}.toml", set()
    profiles = (f'[profiles.{mode}]\nextends = "{suite.profile}"\nworkspace = "{mode}"\n' for mode in TARGETS)
    policy.write_text("version = 1\n" + "".join(profiles))
    # The jail's workspace is the unjailed run's folder too, so it holds what a developer's own builds leave.
    with Binder(base / "project", policy) as binder:
        runs, times, expected, same = contenders(suite, base, binder, denied), collections.defaultdict(list), None, True
        order, shuffle = list(runs), random.Random(0).shuffle
        for _ in range(rounds + 1):
            for mode in order:
                began = time.perf_counter()
                status, output = runs[mode]()
                times[mode].append(time.perf_counter() - began)
                seen = status, count(suite, output)
                expected = expected or seen
                if seen != expected or not seen[1]:
                    print(f"{name}, {mode}: {seen}, where unjailed gave {expected}\n{output[-3000:]}")
                    same = False
            shuffle(order)
    print(f"{name} ({suite.profile}): {'same' if same else 'DIFFERENT'}, exit {expected[0]}, {expected[1]}")
    print(f"  denied syscalls: {', '.join(sorted(denied)) or 'none'}")
    report(times)
    return same


def report(times):
    warm = {mode: statistics.median(seconds[1:]) for mode, seconds in times.items() if seconds[1:]}
    for mode, seconds in times.items():
        line = f"  {mode:9} first {seconds[0]:6.2f} s"
        if warm:
            line += f"  warm {warm[mode]:6.2f} s"
        if warm and mode in TARGETS:
            ratio = warm[mode] / warm["unjailed"]
            verdict = f"{'within' if ratio <= TARGETS[mode] else 'OVER'} {TARGETS[mode]:.2f}x"
            line += f"  {ratio:.3f}x  {verdict if warm['unjailed'] > 2 else '(under 2 s: no target)'}"
        print(line, flush=True)


def compare(args):
    raise_loopback()
    different = []
    with tempfile.TemporaryDirectory(prefix="toolchains") as temp:
        shell = os.environ | {"XDG_CACHE_HOME": f"{temp}/cache"}
        for name in args.suites:
            os.environ.update(shell)
            env = operator_environment(args.downloads / name)
            os.environ.clear()
            os.environ.update(env, XDG_STATE_HOME=f"{temp}/state")
            if not measure(name, args.downloads / name, args.rounds, Path(temp)):
                different.append(name)
            os.environ.clear()
    print(f"{len(args.suites) - len(different)} of {len(args.suites)} suites gave the same counts")
    return bool(different)


def main():
    args = parse()
    if args.isolated:
        return compare(args)
    os.environ["PATH"] += f":{args.downloads}/go/bin"
    for name in args.suites:
        fetch(name, args.downloads / name)
    isolate = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    return subprocess.call([*isolate, sys.executable, __file__, *sys.argv[1:], "--isolated"])


if __name__ == "__main__":
    sys.exit(main())
