"""Mixed calls from 16 threads, in the workspace and in a draft, with wardens and the agent killed at random.

Nothing may be left, or lost. Usage: soak.py [--calls 10000] [--seed 1]
"""

import argparse
import collections
import hashlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from soak_agent import POLICY, THREADS

from jailbind.kernel import libc

# The last agent is spared for this share of the calls, so that a leak of descriptors has time to show.
SPARED = 0.25


class Soak:
    def __init__(self, base, seed):
        self.base = base
        self.chance = random.Random(seed)
        self.log, self.answers = base / "receipts.jsonl", base / "answers.jsonl"
        self.kills = collections.Counter()
        self.killed_runs = set()
        self.problems = []
        for name in ("work/out", "work/src", "tmp"):
            (base / name).mkdir(parents=True)
        for name in ("work/.env", "work/src/copied.txt"):
            (base / name).write_text("dummy\n")
        (base / "policy.toml").write_text(POLICY)
        (base / "work/doubling.py").write_text("def double(text):\n    return text * 2\n")
        shutil.copy(Path(__file__).parents[1] / "fixtures/mcp_server.py", base / "work")
        self.answers.touch()

    def answered(self):
        return self.answers.read_bytes().count(b"\n")

    def _kill_a_warden(self, agent):
        """psutil checks that a pid still names the process that was found beneath our own agent."""
        try:
            wardens = [warden for keeper in psutil.Process(agent.pid).children() for warden in keeper.children()]
            if wardens := [warden for warden in wardens if "-Xutf8" in warden.cmdline()]:
                self.chance.choice(wardens).kill()
                self.kills["wardens"] += 1
        except psutil.Error:
            pass

    def run_agent(self, calls, lifetime):
        env = {"TMPDIR": "tmp", "XDG_STATE_HOME": "state", "XDG_CACHE_HOME": "cache"}
        env = {**os.environ, **{name: str(self.base / folder) for name, folder in env.items()}}
        script = Path(__file__).with_name("soak_agent.py")
        command = [sys.executable, script, self.base, str(calls), str(self.chance.random())]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as agent:
            runs, began = agent.stdout.readline().split(), time.monotonic()
            while agent.poll() is None:
                time.sleep(self.chance.uniform(0, 0.2))
                self._kill_a_warden(agent)
                if time.monotonic() - began > lifetime:
                    agent.kill()
                    self.kills["agents"] += 1
                    self.killed_runs.update(runs)
                    return
            if agent.returncode:
                sys.exit(f"the agent ended with {agent.returncode}")

    def check_leftovers(self):
        deadline = time.monotonic() + 60
        while (left := psutil.Process().children()) and time.monotonic() < deadline:
            psutil.wait_procs(left, timeout=0.1)
        for process in psutil.Process().children(recursive=True):
            self.problems.append(f"a process is left: {process.cmdline()}")
            process.kill()
        self.problems += [f"scratch is left: {path}" for path in (self.base / "tmp").iterdir()]
        self.problems += [f"the draft reached the workspace: {path}" for path in (self.base / "work").glob("*.txt")]
        # Copies are kept for later calls: for each of the two binders, at most one for each call that runs at once.
        if (copies := len(list((self.base / "cache").rglob("copied.txt")))) > 2 * THREADS:
            self.problems.append(f"{copies} copies are left")

    def check_receipts(self):
        raw = self.log.read_bytes().splitlines()
        lines = [json.loads(line) for line in raw]
        if [line["prev"] for line in lines[1:]] != [hashlib.sha256(line).hexdigest() for line in raw[:-1]]:
            self.problems.append("the chain is broken")
        calls = collections.defaultdict(list)
        for line in lines:
            calls[line["run"], line["call"]].append(line["event"])
        answers = [json.loads(line) for line in self.answers.read_bytes().splitlines()]
        for intent in {answer["intent"] for answer in answers}:
            if (right := statistics.mean(answer["right"] for answer in answers if answer["intent"] == intent)) < 0.5:
                self.problems.append(f"only {right:.0%} of the calls of {intent} worked")
        for answer in answers:
            if calls[answer["run"], answer["call"]] not in (["refused"], ["started", "finished"]):
                self.problems.append(f"a call that was answered lacks a receipt: {answer}")
            if not answer["as_expected"]:
                self.problems.append(f"a call came to something else: {answer}")
        unfinished = collections.Counter(run for (run, _), events in calls.items() if events == ["started"])
        if unfinished.keys() - self.killed_runs or max(unfinished.values(), default=0) > THREADS + 2:
            self.problems.append(f"calls never finished: {unfinished}")
        marks = {line["argv"][-1] for line in lines if line["event"] == "started" and line["argv"]}
        self.problems += [f"{name} ran with no receipt" for name in set(os.listdir(self.base / "work/out")) - marks]
        ends = collections.Counter(line.get("outcome") or line.get("error") for line in lines)
        print(f"{len(lines)} receipts; {unfinished.total()} calls were cut short with their agent")
        print(", ".join(f"{count} {end}" for end, count in ends.most_common() if end))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    # Whatever a killed agent leaves then comes to us, where it can be seen.
    libc.become_subreaper()
    with tempfile.TemporaryDirectory(prefix="soak") as name:
        soak = Soak(Path(name).resolve(), options.seed)
        while (left := int(options.calls * (1 - SPARED)) - soak.answered()) > 0:
            soak.run_agent(left, lifetime=soak.chance.uniform(0, 5))
        soak.run_agent(options.calls - soak.answered(), lifetime=float("inf"))
        print(f"{soak.answered()} calls answered; killed {dict(soak.kills)}")
        soak.check_leftovers()
        soak.check_receipts()
    sys.exit("\n".join(soak.problems[:40]) or 0)


if __name__ == "__main__":
    main()
