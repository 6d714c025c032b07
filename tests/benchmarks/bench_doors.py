"""What the broker's doors cost: each kind of brokered call, and a suite that opens many files."""

import os
import subprocess
import sys

from harness import interleave, report, run_parts

from jailbind import Binder

POLICY = """version = 1
[profiles.seen]
extends = "python"
[profiles.unseen]
extends = "python"
every_open = false
"""
LOOP = """
import os, socket, sys, tempfile, time
tcp, udp = socket.create_server(("127.0.0.1", 0)), socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("127.0.0.1", 0))
def touch(path):
    os.close(os.open(path, os.O_RDONLY))
with tempfile.NamedTemporaryFile(dir="/tmp") as own:
    for name, action in {
        "open, absolute": lambda: touch(own_script),
        "open, relative": lambda: touch("loop.py"),
        "open /proc/self/stat": lambda: touch("/proc/self/stat"),
        "open in a literal /tmp": lambda: touch(own.name),
        "UDP send and receive": lambda: (udp.sendto(b"x", udp.getsockname()), udp.recv(1)),
        "TCP connect, accept": lambda: (socket.create_connection(tcp.getsockname()).close(), tcp.accept()[0].close()),
    }.items():
        own_script, times = os.path.abspath("loop.py"), []
        for _ in range(2000):
            began = time.perf_counter()
            action()
            times.append(time.perf_counter() - began)
        print(f"{name}:{sorted(times)[1000] * 1e6:.1f}")
"""
TEST = """
import json, pytest
@pytest.mark.parametrize("number", range(25))
def test_round_trip(tmp_path, number):
    (tmp_path / "file").write_text(json.dumps(list(range(20000))))
    assert json.loads((tmp_path / "file").read_text())[number] == number
"""


def _binder(base):
    (base / "work").mkdir()
    (base / "policy.toml").write_text(POLICY)
    return Binder(base / "work", policy=base / "policy.toml", receipts=base / "receipts.jsonl")


def calls(base):
    with _binder(base) as binder:
        (base / "work/loop.py").write_text(LOOP)
        argv = [sys.executable, "loop.py"]
        plain = subprocess.run(argv, cwd=base / "work", capture_output=True, text=True, check=True).stdout
        jailed = binder.execute("seen", argv, timeout=600).stdout
    print("\nmedian microseconds: no jail, jailbind")
    for one, other in zip(plain.splitlines(), jailed.splitlines(), strict=True):
        print("  {:28} {:>7} {:>7}".format(*one.split(":"), other.split(":")[1]))


def suite(base):
    """Each test makes a folder and a file, so it is heavier on the broker than most."""
    with _binder(base) as binder:
        for number in range(24):
            (base / f"work/test_{number}.py").write_text(TEST)
        argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--disable-plugin-autoload"]
        env = {**os.environ, "PYTHONPYCACHEPREFIX": str(base / "pycache"), "TMPDIR": str(base)}
        env.pop("PYTHONDONTWRITEBYTECODE", None)

        def jailed(profile):
            if not (result := binder.execute(profile, argv, timeout=600)).ok:
                raise SystemExit(result.for_model())

        contenders = {
            "no jail": lambda: subprocess.run(argv, cwd=base / "work", env=env, capture_output=True, check=True),
            "jailbind": lambda: jailed("seen"),
            "jailbind, every_open = false": lambda: jailed("unseen"),
        }
        report("600 tests under pytest", interleave(contenders, rounds=7), subject="no jail")


if __name__ == "__main__":
    run_parts(calls, suite)
