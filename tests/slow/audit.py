"""The audit commands against their real peers and consumers: strace, bubblewrap, runc, systemd and Chromium.

Usage: audit.py [PYTEST ARGUMENTS]. It installs what is missing with apt, as root or through sudo.
With --picture it only draws the report for the manual.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest

from jailbind.jail import syscalls
from jailbind.policy.sources import shipped_profiles

PACKAGES = {
    "strace": "strace",
    "bwrap": "bubblewrap",
    "runc": "runc",
    "systemd-analyze": "systemd",
    "chromium": "chromium fonts-dejavu-core",
    "gcc": "gcc libc6-dev",
    "make": "make",
    "node": "nodejs",
    "git": "git",
    "dash": "dash",
}
SUITE = """
import asyncio, concurrent.futures, multiprocessing, socket, sqlite3, subprocess

def test_files(tmp_path):
    with sqlite3.connect(tmp_path / "db") as db:
        db.execute("create table t (a)")

def test_pipelines():
    script = "for i in 1 2 3 4 5 6 7 8 9 10; do echo a | cat | wc -l & done; wait"
    assert subprocess.run(["sh", "-c", script], capture_output=True, timeout=60).stdout == b"1\\n" * 10

def test_threads():
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(abs, range(100))) == 4950

def test_processes():
    pool = multiprocessing.Pool(2)
    assert pool.map(abs, [-1, -2]) == [1, 2]
    pool.close(), pool.join()

def test_server():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.send(b"a")
        with server.accept()[0] as peer:
            assert peer.recv(1) == b"a"

def test_event_loop():
    asyncio.run(asyncio.sleep(0.001))
"""
NODE = "require('fs').promises.readFile('main.c').then(text => console.log(require('zlib').gzipSync(text).length > 0))"
# The profile, the command, and something that it prints when it works.
PROGRAMS = {
    # grep seeks in /proc/self/maps if it can open that, so only with /proc does it act as it does under strace.
    "grep": ("with-proc.toml", ["grep", "-rn", "puts", "--include=*.c", "."], "main.c:2:"),
    "git": ("git", ["git", "log", "-p", "--stat"], "+int main"),
    "tar": (
        "process",
        ["sh", "-c", "tar --numeric-owner -czf - main.c | tar -C $TMPDIR -xzvf - --numeric-owner --no-same-owner"],
        "main.c",
    ),
    "make and gcc": ("cc", ["make", "-s"], "hello"),
    "node": ("node", ["node", "-e", NODE], "true"),
    "pytest": ("python", ["python", "-m", "pytest", "-q"], "6 passed"),
}


@pytest.fixture
def repo(project):
    project.write("main.c", '#include <stdio.h>\nint main(void) { puts("hello"); }\n')
    project.write("Makefile", "all:\n\tgcc -o $(TMPDIR)/hello main.c\n\t$(TMPDIR)/hello\n")
    project.write("test_suite.py", SUITE)
    project.write("with-proc.toml", 'extends = "process"\nproc = true\n')
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "Start")
    return project


def succeed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def straced(repo, profile, argv):
    """What strace sees of the command outside the jail, in the environment that it has inside."""
    listing = succeed(repo.cli("exec", "--profile", profile, "--", "env", "-0", input=""))
    env = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)
    env = {name: value.replace(env["TMPDIR"], str(repo.outside)) for name, value in env.items()}
    log = repo.base / "strace.log"
    succeed(repo.unjailed([shutil.which("strace"), "-f", "-o", log, *argv], env=env, stdin=subprocess.DEVNULL))
    return set(re.findall(r"^\d+ +(\w+)\(", log.read_text(errors="replace"), re.MULTILINE))


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_learned_set_covers_strace_and_is_enough(repo, name):
    profile, argv, printed = PROGRAMS[name]
    out = repo.base / "learned.toml"
    summary = json.loads(succeed(repo.cli("audit", "learn", "--profile", profile, "--out", out, "--json", "--", *argv)))
    learned = set(tomllib.loads(out.read_text())["syscalls"])
    denied = {found["action"].partition("(")[0] for found in summary["denied"] if found["kind"] == "syscall"}
    seen = straced(repo, profile, argv)
    # The first execve and a thread's clone need no grant. Probes, and calls newer than the table, get ENOSYS.
    apart = {"execve", "clone"} | syscalls.PROBES | (seen - syscalls.known())
    print(
        f"\n{name}: strace {len(seen)}, learned {len(learned)} of {summary['granted_before']}, denied {sorted(denied)}"
    )
    assert seen - learned - denied - apart == set()
    assert printed in succeed(repo.cli("exec", "--profile", out, "--", *argv, input=""))
    succeed(repo.cli("audit", "check", "--profile", out, "--baseline", out, "--", *argv))


def test_fifty_checks_of_an_unchanged_suite_pass_and_a_change_fails(repo, monkeypatch):
    out = repo.base / "suite.toml"
    succeed(repo.cli("call", "run_unit_tests"))
    succeed(repo.cli("audit", "learn", "run_unit_tests", "--out", out))
    for number in range(50):
        if number % 10 == 0:
            # As on a new CI runner.
            monkeypatch.setenv("XDG_CACHE_HOME", str(repo.base / f"cache{number}"))
        succeed(repo.cli("audit", "check", "run_unit_tests", "--baseline", out))
    repo.write("test_new.py", "import os\ndef test_new():\n    os.getpriority(0, 0)\n    os.system('id -u')\n")
    changed = repo.cli("audit", "check", "run_unit_tests", "--baseline", out)
    assert changed.returncode == 1
    assert "new syscall: getpriority, by python" in changed.stdout
    assert "new program: /usr/bin/id, by sh" in changed.stdout


def test_five_hundred_pipelines_are_learned_checked_and_explained(repo):
    """Under each kind of tracing."""
    script = 'i=0; while [ $i -lt 500 ]; do [ "$(echo a | cat | wc -l)" = 1 ] || exit 9; i=$((i+1)); done'
    command, out = ["--profile", "process", "--json", "--", "dash", "-ec", script], repo.base / "sh.toml"
    summary = json.loads(succeed(repo.cli("audit", "learn", "--out", out, *command)))
    assert (summary["runs"], summary["exit_code"], summary["syscalls"]["execve"]) == (1, 0, 1000)
    succeed(repo.cli("audit", "check", "--baseline", out, *command))
    assert json.loads(succeed(repo.cli("why", *command)))["exit_code"] == 0


def bubblewrapped(repo, profile, argv):
    bpf = repo.base / "filter.bpf"
    succeed(repo.cli("audit", "export", profile, "--format", "bpf", "--out", bpf, "--force"))
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--bind", repo.outside, repo.outside]
    env = {"PATH": os.environ["PATH"], "TMPDIR": str(repo.outside), "HOME": str(repo.outside)}
    with bpf.open("rb") as file:
        walls = ["--unshare-all", "--as-pid-1", "--seccomp", str(file.fileno())]
        return repo.unjailed(["bwrap", *mounts, *walls, *argv], env=env, pass_fds=[file.fileno()])


def test_bubblewrap_loads_a_learned_filter(repo):
    out = repo.base / "cat.toml"
    succeed(repo.cli("audit", "learn", "read_repo_file", "path=main.c", "--out", out))
    assert "hello" in succeed(bubblewrapped(repo, out, ["cat", "main.c"]))
    make_folder = ["mkdir", str(repo.outside / "made")]
    assert "Operation not permitted" in bubblewrapped(repo, out, make_folder).stderr
    succeed(bubblewrapped(repo, "process", make_folder))


def test_bubblewrap_runs_a_suite_that_needs_brokered_calls(repo):
    argv = ["sh", "-c", "cp -p main.c $TMPDIR && python -m pytest -q -p no:cacheprovider"]
    assert "6 passed" in succeed(bubblewrapped(repo, "python", argv))


def contained(repo, profile, argv, no_new_privileges=True):
    """Under runc, which Docker starts its containers with, on this host's own /usr and with no network."""
    bundle = Path(tempfile.mkdtemp(dir=repo.base))
    succeed(repo.cli("audit", "export", profile, "--format", "oci", "--out", bundle / "seccomp.json"))
    runc = [shutil.which("runc", path="/usr/sbin:/usr/bin"), "--root", bundle / "state"]
    succeed(repo.unjailed([*runc, "spec", "--rootless", "--bundle", bundle]))
    config = json.loads((bundle / "config.json").read_text())
    (bundle / "rootfs").mkdir()
    shared = [path for path in ("/usr", "/bin", "/lib", "/lib64", str(repo.root)) if os.path.exists(path)]
    config["mounts"] = [mount for mount in config["mounts"] if mount["destination"] in ("/proc", "/dev", "/dev/pts")]
    config["mounts"] += [{"destination": path, "source": path, "options": ["rbind", "ro"]} for path in shared]
    config["process"] |= {"terminal": False, "args": argv, "cwd": str(repo.root), "noNewPrivileges": no_new_privileges}
    config["linux"]["namespaces"].append({"type": "network"})
    config["linux"]["seccomp"] = json.loads((bundle / "seccomp.json").read_text())
    (bundle / "config.json").write_text(json.dumps(config))
    return repo.unjailed([*runc, "--rootless=true", "run", "--bundle", bundle, bundle.name], input="")


@pytest.mark.parametrize("learned", [False, True])
def test_an_oci_runtime_starts_a_container_under_an_export(repo, learned):
    profile, argv = repo.base / "job.toml" if learned else "process", ["sh", "-c", "cat main.c"]
    if learned:
        succeed(repo.cli("audit", "learn", "--profile", "process", "--out", profile, "--", *argv))
    assert "hello" in succeed(contained(repo, profile, argv))
    assert "Operation not permitted" in contained(repo, profile, ["ionice"]).stderr
    assert contained(repo, profile, argv, no_new_privileges=False).returncode != 0


@pytest.mark.parametrize("profile", shipped_profiles())
def test_systemd_accepts_the_drop_in(project, profile):
    unit = project.write("tool.service", "[Service]\nExecStart=/bin/true\n")
    drop_in = project.write("tool.service.d/jailbind.conf")
    succeed(project.cli("audit", "export", profile, "--format", "systemd", "--out", drop_in, "--force"))

    def complaints():
        done = project.unjailed(["systemd-analyze", "verify", unit])
        # It exits 0 after a line that it ignores.
        return [line for line in (succeed(done) + done.stderr).splitlines() if "tool.service" in line]

    assert complaints() == []
    drop_in.write_text(drop_in.read_text() + "SystemCallFilter=no_such_call\n")
    assert "no_such_call" in complaints()[0]


def install():
    missing = [package for program, names in PACKAGES.items() if not shutil.which(program) for package in names.split()]
    if missing:
        apt = ["apt-get"] if os.geteuid() == 0 else ["sudo", "apt-get"]
        subprocess.run([*apt, "update", "-qq"], check=True)
        subprocess.run([*apt, "install", "-y", "-qq", "--no-install-recommends", *missing], check=True)


if __name__ == "__main__":
    install()
    if sys.argv[1:] == ["--picture"]:
        os.environ["SCREENSHOT"] = str(Path(__file__).resolve().parents[2] / "docs/images/audit-report.png")
        sys.argv[1:] = ["-k", "test_the_page_is_drawn"]
    files = [__file__, str(Path(__file__).with_name("report.py"))]
    sys.exit(pytest.main(["-q", "-rP", *files, *sys.argv[1:]]))
