"""Times `verify` beside a bare json.loads loop, and an append to an empty and to a huge log.

python tests/benchmarks/bench_receipts.py [--lines N] [--rounds N]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from receipts.samples import STARTED, Run

BARE = """
import json
with open(sys.argv[1]) as log:
    for line in log:
        json.loads(line)
"""
VERIFY = """
from jailbind.cli import main
assert main(["receipts", "verify", sys.argv[1], "--allow", "1,2,3"]) == 0
"""
# ru_maxrss would also count this script's memory, which the child has until it calls exec.
REPORT = """
import time
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print([time.process_time(), int(peak) / 1024])
"""


def measure(code, log):
    """Wall seconds, CPU seconds and peak MiB of a fresh process. Its progress line reaches the terminal."""
    began = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", f"import sys{code}{REPORT}", log])
    return time.perf_counter() - began, *json.loads(output.splitlines()[-1])


def fill(path, lines):
    run = Run(path)
    for _ in range(lines // 2):
        run.call()
    return path


def compare_verify(small, huge, lines, rounds):
    cases = {
        f"json.loads loop, {lines:,} lines": (BARE, huge),
        f"verify, {lines:,} lines": (VERIFY, huge),
        f"verify, {lines // 100:,} lines": (VERIFY, small),
    }
    samples = [[measure(*case) for case in cases.values()] for _ in range(rounds)]
    medians = [list(map(statistics.median, zip(*case, strict=True))) for case in zip(*samples, strict=True)]
    print(f"{f'median of {rounds}, interleaved':36}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}")
    for name, (wall, cpu, peak) in zip(cases, medians, strict=True):
        print(f"{name:36}{wall:8.2f}{cpu:8.2f}{peak:10.1f}")
    bare, verify, _ = medians
    print(f"verify / json.loads: {verify[0] / bare[0]:.2f}x wall, {verify[1] / bare[1]:.2f}x CPU (target: 2x)")


def time_append(log):
    began = time.perf_counter_ns()
    log.append("started", 1, "read_repo_file", 1, False, STARTED)
    return (time.perf_counter_ns() - began) / 1000


def compare_append(logs):
    first = [[time_append(Run(path).log) for path in logs.values()] for _ in range(200)]
    writers = [Run(path).log for path in logs.values()]
    later = [[time_append(log) for log in writers] for _ in range(2000)]
    print(f"\n{'median microseconds':36}{'append':>8}{'open and append':>18}")
    for column, name in enumerate(logs):
        warm, cold = (statistics.median(row[column] for row in rows) for rows in (later, first))
        print(f"{name:36}{warm:8.1f}{cold:18.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lines", type=int, default=1_000_000, help="each takes about 750 bytes of TMPDIR")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.lines < 200 or args.rounds < 1:
        parser.error("needs at least 200 lines and one round")
    with tempfile.TemporaryDirectory() as folder:
        small, huge = fill(Path(folder, "small"), args.lines // 100), fill(Path(folder, "huge"), args.lines)
        compare_verify(small, huge, args.lines, args.rounds)
        compare_append({"log that starts empty": Path(folder, "empty"), f"log of {args.lines:,} lines": huge})


if __name__ == "__main__":
    main()
