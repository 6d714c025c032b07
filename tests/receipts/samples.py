"""Receipts as the binder writes them, for tests and the benchmark."""

import hashlib
import itertools
import json

from jailbind.receipts.log import Log


def digest(data):
    return hashlib.sha256(data).hexdigest()


POLICY = digest(b"policy")
STARTED = {
    "argv": ["cat", "--", "README.md"],
    "cwd": "/srv/repo",
    "workspace": "/srv/repo",
    "profile": "reader",
    "policy_sha256": POLICY,
    "profile_sha256": digest(b"profile"),
    "filter_sha256": digest(b"filter"),
    "executable": "/usr/bin/cat",
    "executable_sha256": digest(b"cat"),
    "stdin_sha256": None,
    "layers": ["seccomp", "landlock", "rlimits"],
    "pin": None,
}
FINISHED = {
    "outcome": "exited",
    "exit_code": 0,
    "signal": None,
    "limit": None,
    "detail": None,
    "wall_ms": 1.25,
    "cpu_ms": 0.75,
    "max_rss_kb": 1800,
    "stdout": {"bytes": 6, "sha256": digest(b"hello\n"), "truncated": False},
    "stderr": {"bytes": 0, "sha256": digest(b""), "truncated": False},
    "denied_syscalls": {},
    "denied_paths": None,
    "programs": ["/usr/bin/cat"],
    "destinations": None,
    "changed": None,
    "approval": None,
    "trace": None,
}
REFUSED = {"error": "intent_not_allowed", "detail": "", "approval": None}


class Run:
    """Writes whole calls to a log."""

    def __init__(self, path):
        self.log = Log(path)
        self._numbers = itertools.count(1)

    def start(self, intent="read_repo_file", tool_id=1, mutating=False, **fields):
        return self.log.append("started", next(self._numbers), intent, tool_id, mutating, STARTED | fields)

    def finish(self, start, **fields):
        identity = [start[name] for name in ("call", "intent", "tool_id", "mutating")]
        return self.log.append("finished", *identity, FINISHED | fields)

    def call(self, intent="read_repo_file", tool_id=1, mutating=False, **fields):
        return self.finish(self.start(intent, tool_id, mutating), **fields)

    def refuse(self, intent="write_repo_file", **fields):
        return self.log.append("refused", next(self._numbers), intent, None, False, REFUSED | fields)


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def rechain(path, receipts):
    """Write `receipts` with a valid chain, as anyone who can write to the file could."""
    prev, lines = "0" * 64, []
    for seq, receipt in enumerate(receipts, 1):
        lines.append(json.dumps(receipt | {"seq": seq, "prev": prev}, separators=(",", ":")).encode())
        prev = digest(lines[-1])
    path.write_bytes(b"".join(line + b"\n" for line in lines))
