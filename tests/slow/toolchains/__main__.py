"""Try projects as a new user would: `jailbind init`, then `jailbind call run_unit_tests`, beside the unjailed run.

    python tests/slow/toolchains [SETUP ...] [--rounds N] [--downloads DIR]

Each set-up is a table in one of the TOML files here. It is prepared as root, with the network, and then runs as an
ordinary user in a network namespace of its own. The session fails if any results differ. Times are only printed: they
are too noisy on a shared machine to be a gate.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
USER = "nobody:nogroup"
# With process ids of its own too, so that no daemon of an unjailed run is left behind.
NAMESPACES = ["--net", "--pid", "--mount-proc", "--kill-child"]
ISOLATED = 'ip link set lo up && exec setpriv --reuid=nobody --regid=nogroup --clear-groups /bin/sh -c "$0"'
REGISTRY = "127.0.0.1:4873"
SERVING = f"""python3 -m http.server -b {REGISTRY.replace(":", " ")} -d ~/registry >/dev/null 2>&1 &
until python3 -c 'import urllib.request as u; u.urlopen("http://{REGISTRY}")' 2>/dev/null; do sleep 0.1; done
"""
# The lines that state each test's result, for runners that several set-ups use.
RESULTS = {
    "pytest": r"^RESULT .*",
    "unittest": r"^Ran \d+ tests?|^(?:OK|FAILED|FAIL:|ERROR:).*",
    "tap": r"^\s*(?:not )?ok \d+.*|^# (?:pass|fail) +\d+",
    "jest": r"^\s*(?:Tests:?|FAIL) +[^(\n]*",
    "go": r"--- (?:PASS|FAIL|SKIP): \S+",
}


class Setup(NamedTuple):
    # A shell script that fills the project's folder, with the functions in fetching.sh. `files` are written first.
    prepare: str = ""
    files: Mapping = MappingProxyType({})
    # What its developer types, in a shell where the project's .venv is active.
    run: str = "python -m pytest -q"
    # A key of RESULTS, or a pattern.
    results: str = "pytest"
    # conda-forge packages whose programs are on the developer's PATH, and further variables of theirs.
    tools: Sequence = ()
    env: Mapping = MappingProxyType({})
    # The workspace, if it is a subfolder of the repository.
    folder: str = "."
    # Whether dependencies come from `install_dependencies`, and the other tools that must succeed.
    install: bool = False
    calls: Sequence = ()
    # Whether ~/registry is served on loopback for the install, and listed under `hosts`.
    registry: bool = False
    # The unjailed run's exit status.
    status: int = 0


SETUPS = {
    name: Setup(**table)
    for file in sorted(HERE.glob("*.toml"))
    for name, table in tomllib.loads(file.read_text()).items()
}


def parse():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("setups", nargs="*", metavar="SETUP", help=f"default: all of {', '.join(SETUPS)}")
    parser.add_argument("--rounds", type=int, default=1, help="timed rounds after the first, which warms the caches")
    parser.add_argument("--downloads", type=Path, default=Path("/var/tmp/jailbind-toolchains"))
    parser.add_argument("--prepare-only", action="store_true", help="fetch the set-ups, and run nothing")
    args = parser.parse_args()
    if unknown := set(args.setups) - SETUPS.keys():
        parser.error(f"unknown set-up {unknown.pop()!r}; use {', '.join(SETUPS)}")
    if os.geteuid():
        parser.error("this needs root, to install packages and to become another user")
    args.setups, args.downloads = args.setups or list(SETUPS), args.downloads.resolve()
    return args


class Failed(Exception):
    pass


def shell_environment(name, downloads):
    setup, home = SETUPS[name], downloads / name / "home"
    tools = [downloads / "tools" / tool.partition("=")[0] / "bin" for tool in setup.tools]
    path = ":".join(map(str, [home / ".local/bin", *tools, "/usr/local/bin", "/usr/bin", "/bin"]))
    env = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "USER": "nobody"}
    return env | {key: value.format(tools=downloads / "tools", **env) for key, value in setup.env.items()}


def as_root(script, folder, downloads, env=()):
    known = {"DOWNLOADS": str(downloads), "HERE": str(HERE), "UV": shutil.which("uv") or "uv"}
    argv = ["bash", "-ec", f'. "$HERE/fetching.sh"\n{script}']
    done = subprocess.run(argv, cwd=folder, env=os.environ | dict(env) | known, capture_output=True, text=True)
    if done.returncode:
        raise Failed(f"could not be prepared:\n{done.stdout[-1500:]}{done.stderr[-1500:]}")


def prepare(name, downloads):
    setup, base = SETUPS[name], downloads / name
    stamp, recipe = base / "prepared", repr((setup.prepare, dict(setup.files), list(setup.tools)))
    if stamp.exists() and stamp.read_text() == recipe:
        return
    shutil.rmtree(base, ignore_errors=True)
    (project := base / "home/project").mkdir(parents=True)
    for file, text in setup.files.items():
        (project / file).parent.mkdir(parents=True, exist_ok=True)
        (project / file).write_text(text)
    as_root("".join(f"conda_tool {tool}\n" for tool in setup.tools), project, downloads)
    as_root(f"{setup.prepare}\ncommit\nchown -hR {USER} ~", project, downloads, shell_environment(name, downloads))
    stamp.write_text(recipe)


class Trial:
    def __init__(self, name, downloads):
        self.setup, self.env = SETUPS[name], shell_environment(name, downloads)
        self.workspace = downloads / name / "home/project" / self.setup.folder
        self.jailbind = downloads / "tools/jailbind/bin/jailbind"

    def run(self, command):
        """The exit status, the output and the seconds that it took."""
        unshare = [shutil.which("unshare"), *NAMESPACES, "sh", "-c", ISOLATED, command]
        began = time.perf_counter()
        done = subprocess.run(
            unshare,
            cwd=self.workspace,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=900,
        )
        output = re.sub(r"\x1b\[[\d;]*m", "", done.stdout.decode(errors="replace"))
        return done.returncode, output, time.perf_counter() - began

    def must(self, words):
        status, output, _ = self.run(f"{SERVING if self.setup.registry else ''}{self.jailbind} {words}")
        if status:
            raise Failed(f"`jailbind {words}` failed:\n{output[-3000:]}")

    def call(self, intent):
        """With a pin, if it needs one."""
        status, output, _ = self.run(f"{self.jailbind} call {intent}")
        if pin := re.search(r"jailbind approve (\w+)", output):
            self.must(f"approve {pin[1]} --yes --run")
        elif status:
            raise Failed(f"{intent} failed:\n{output[-3000:]}")

    def outcome(self, command):
        status, output, seconds = self.run(command)
        pattern = RESULTS.get(self.setup.results, self.setup.results)
        lines = sorted(found[0].strip() for found in re.finditer(pattern, output, re.MULTILINE))
        return (status, lines), output, seconds

    def compare(self, rounds):
        """Both sides' times for each round. Raises Failed if results differ."""
        self.run("chmod -R u+rwX ~/.cache/jailbind; rm -rf ~/.cache/jailbind ~/.local/state/jailbind jailbind.toml")
        self.must("init")
        if self.setup.registry:
            policy = self.workspace / "jailbind.toml"
            policy.write_text(policy.read_text().replace("hosts = []", f'hosts = ["{REGISTRY}"]'))
            self.must("trust --yes")
        if self.setup.install:
            self.call("install_dependencies")
        times = []
        for _ in range(rounds + 1):
            expected, plain, unjailed = self.outcome(f'PATH="$PWD/.venv/bin:$PATH"; {self.setup.run}')
            if expected[0] != self.setup.status or not expected[1]:
                raise Failed(f"the unjailed run is broken, with status {expected[0]}:\n{plain[-3000:]}")
            seen, output, jailed = self.outcome(f"{self.jailbind} call run_unit_tests")
            # `call` exits with 1 for any failure of the tool's.
            if (bool(seen[0]), seen[1]) != (bool(expected[0]), expected[1]):
                lacking = [line for line in expected[1] if line not in seen[1]][:10]
                raise Failed(f"status {seen[0]}, without the unjailed run's {lacking}:\n{output[-3000:]}")
            times.append((unjailed, jailed))
        for intent in self.setup.calls:
            self.call(intent)
        return times


def report(times):
    line = f"first {times[0][0]:6.2f} s unjailed, {times[0][1]:6.2f} s jailed"
    if times[1:]:
        unjailed, jailed = map(statistics.median, zip(*times[1:], strict=True))
        line += f"; warm {unjailed:6.2f} s, {jailed:6.2f} s, {jailed / unjailed:.2f}x"
        line += " OVER 1.05x" if unjailed > 2 and jailed > 1.05 * unjailed else ""
    return line


def main():
    args, failed = parse(), []
    args.downloads.mkdir(parents=True, exist_ok=True)
    if not args.prepare_only:
        as_root("install_jailbind", HERE.parents[2], args.downloads)
    for name in args.setups:
        try:
            prepare(name, args.downloads)
            if not args.prepare_only:
                print(f"{name:18} same    {report(Trial(name, args.downloads).compare(args.rounds))}", flush=True)
        except (Failed, subprocess.TimeoutExpired) as failure:
            print(f"{name:18} FAILED  {failure}", flush=True)
            failed.append(name)
    print(f"{len(args.setups) - len(failed)} of {len(args.setups)} set-ups passed", *failed, sep="\n  failed: ")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
