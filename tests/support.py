"""A throw-away workspace, with ways to run things in it inside and outside the jail."""

import json
import os
import subprocess
import sys
import sysconfig
import textwrap
import time
from pathlib import Path

from jailbind import Binder

REPOSITORY = Path(__file__).resolve().parent.parent
SHARED_DATA = REPOSITORY.parent / "shared" / "data"
JAILBIND = [sys.executable, "-I", "-m", "jailbind"]
SITE_PACKAGES = sysconfig.get_path("purelib", "venv", {"base": ".venv"})


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return found


class Project:
    """`root` is the workspace. `outside` is a folder beside it that no profile grants."""

    def __init__(self, base):
        self.base = Path(os.path.realpath(base))
        self.root = self.base / "work"
        self.outside = self.base / "outside"
        self.log = self.base / "receipts.jsonl"
        self.root.mkdir()
        self.outside.mkdir()
        self._binders = []

    def write(self, name, content=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def policy(self, text):
        """Write a policy outside the workspace, and return its path."""
        path = self.base / f"policy{len(list(self.base.glob('policy*.toml')))}.toml"
        path.write_text("version = 1\n" + textwrap.dedent(text))
        return path

    def binder(self, policy=None, **options):
        """Under the embedded policy, or under this TOML text."""
        options.setdefault("receipts", self.log)
        self._binders.append(Binder(self.root, policy=policy and self.policy(policy), **options))
        return self._binders[-1]

    def jailed(self, argv, profile='extends = "process"', **options):
        """Run a command under a profile that is given as TOML text."""
        with self.binder(f"[profiles.probe]\n{textwrap.dedent(profile)}") as binder:
            return binder.execute("probe", [str(word) for word in argv], **{"timeout": 120, **options})

    def unjailed(self, argv, **options):
        return subprocess.run(argv, cwd=self.root, capture_output=True, text=True, timeout=120, **options)

    def git(self, *words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return self.unjailed(["git", *identity, *words], check=True).stdout

    def cli(self, *words, **options):
        return self.unjailed([*JAILBIND, *map(str, words)], **options)

    def receipts(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def close(self):
        for binder in self._binders:
            binder.close()
