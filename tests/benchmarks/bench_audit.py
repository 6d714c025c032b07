"""`audit learn` beside `strace -f -c`, and `audit check` beside a plain call, as whole commands."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import expecting, interleave, report

JAILBIND = [sys.executable, "-I", "-m", "jailbind"]
COPY = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "status=none"]
# This opens many files. `learn` resolves each path, where strace -c reads none.
SEARCH = ["grep", "-rq", "absent", "."]
TOOL = '[tools.{}]\nid = {}\ndescription = "Work."\nprofile = "process"\nargv = {}\ntimeout = 600\n'
TOOLS = {"copy": [*COPY, "count=200000"], "search": SEARCH, "long_copy": [*COPY, "count=10000000"]}


def command(argv, cwd, status=0):
    return expecting(status, lambda: subprocess.run(argv, cwd=cwd, capture_output=True).returncode)


def main():
    # On busy cores strace shares one with its program, and is then up to three times as fast as on idle ones.
    print(f"load average {os.getloadavg()[0]:.2f} on {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        base = Path(folder)
        os.environ.update(XDG_STATE_HOME=str(base / "state"), XDG_CACHE_HOME=str(base / "cache"))
        work, empty = base / "work", base / "empty"
        empty.mkdir()
        for number in range(30_000):
            path = work / str(number % 100) / str(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("text\n")
        policy = base / "policy.toml"
        policy.write_text("version = 1\n" + "".join(TOOL.format(k, n, TOOLS[k]) for n, k in enumerate(TOOLS, 1)))

        def jailbind(cwd, *words):
            return command([*JAILBIND, *map(str, words), "--policy", str(policy)], cwd)

        for name, title, cwd, status in (
            ("copy", "400,000 reads and writes; the target is 2x", empty, 0),
            ("search", "grep -r of 30,000 files", work, 1),
        ):
            contenders = {
                "audit learn": jailbind(cwd, "audit", "learn", name, "--out", base / f"{name}.toml", "--force"),
                "strace -f -c": command(
                    [shutil.which("strace"), "-f", "-c", "-o", os.devnull, *TOOLS[name]], cwd, status
                ),
            }
            report(title, interleave(contenders, rounds=3), subject="audit learn")
        contenders = {
            "call": jailbind(empty, "call", "long_copy"),
            "audit check": jailbind(empty, "audit", "check", "long_copy", "--baseline", base / "copy.toml"),
        }
        report("20 million reads and writes; the target is 1.05x", interleave(contenders, rounds=9), subject="call")


if __name__ == "__main__":
    main()
