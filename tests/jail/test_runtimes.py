"""Ordinary programs that other sandboxes broke."""

import shutil
import sys

import pytest
from jail.probing import LISTENER, PYTHON, assert_denied, check, in_jail, needs_listener, python


def test_asyncio_wakes_for_a_thread_with_networking_off(project):
    script = "import asyncio, time; asyncio.run(asyncio.to_thread(time.sleep, 0.2)); print('woke')"
    result = project.jailed(python(script), 'extends = "process"\ntoolchains = ["python"]\nnetwork = "none"')
    assert result.stdout == "woke\n"
    assert_denied(result.receipt, {})


@needs_listener
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_process_pools_work(project, pools, method):
    script = f"""
        import multiprocessing
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            print(pool.map(abs, [-1, -2, -3]))
    """
    result = project.jailed(python(script), PYTHON)
    assert (result.stdout, result.stderr, result.receipt["denied_syscalls"]) == ("[1, 2, 3]\n", "", {})


def test_git_and_pytest_get_a_home_of_their_own(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.outside))
    (project.outside / ".gitconfig").write_text("[dummy]\nname = outside\n")
    (project.outside / ".cache").mkdir()
    project.write("test_a.py", "import pathlib\ndef test_a(): (pathlib.Path.home() / 'file').touch()\n")
    project.git("init", "-q")
    result = project.jailed(["sh", "-c", "git status --short; git config dummy.name"], 'extends = "git"')
    assert (result.stdout, result.stderr) == ("?? test_a.py\n", "")
    # -E, so that the run uses the bytecode that is installed.
    result = project.jailed([sys.executable, "-E", "-m", "pytest", "-q", "--disable-plugin-autoload"], PYTHON)
    assert (result.exit_code, "1 passed" in result.stdout) == (0, True)
    assert sorted(path.name for path in project.outside.rglob("*")) == [".cache", ".gitconfig"]


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_node_starts_and_reserves_memory_for_webassembly(project):
    script = "console.log(new WebAssembly.Memory({initial: 1}).buffer.byteLength)"
    result = project.jailed(["node", "-e", script], 'extends = "node"\nlimits = { memory_mb = 512 }')
    assert result.stdout == "65536\n"
    assert not {"clone3", "io_uring_setup"} & set(result.receipt["denied_syscalls"] or ())


def test_probes_get_enosys_and_are_no_violation(project):
    statements = ["raw('clone3', 0, 0)", "raw('io_uring_setup', 0, 0)", "raw('openat2', 0, 0, 0, 0)"]
    expected = dict.fromkeys(statements, "ENOSYS")
    expected["import threading; (thread := threading.Thread()).start(); thread.join()"] = "ok"
    results, receipt = in_jail(project, expected)
    assert results == expected
    assert_denied(receipt, {})


def test_the_usual_devices_work(project):
    statements = [
        "os.write(os.open('/dev/null', os.O_RDWR | os.O_TRUNC), b'x')",
        "assert len(os.read(os.open('/dev/urandom', 0), 8)) == 8",
        "write('/dev/stdout', ' ')",
    ]
    assert_denied(check(project, dict.fromkeys(statements, "ok")), {})


def test_a_grandchild_reads_its_own_proc_entry_and_never_the_marker(project, monkeypatch):
    monkeypatch.setenv("MARKER", "dummy")
    script = ["sh", "-c", 'sh -c "head -n 1 /proc/self/maps; cat /proc/self/environ /proc/$PPID/environ; true"; true']
    result = project.jailed(script, 'extends = "process"\nproc = true')
    assert ("/head" in result.stdout, "PATH=" in result.stdout, "MARKER" in result.stdout) == (True, True, False)
    assert result.stderr.count("Permission denied") == 1
    assert project.jailed(script, 'extends = "process"\nevery_open = false').stderr.count("Permission denied") == 3
    assert "MARKER=dummy" in project.unjailed(["sh", "-c", 'sh -c "cat /proc/self/environ"']).stdout


def test_500_dash_pipelines(project):
    script = "i=0; while [ $i -lt 500 ]; do echo a | cat | tr a b; i=$((i + 1)); done"
    result = project.jailed([shutil.which("dash") or "sh", "-c", script], timeout=1200)
    assert (result.exit_code, result.stdout, result.stderr) == (0, "b\n" * 500, "")
    assert_denied(result.receipt, {})
    assert len(result.receipt["programs"] or ()) == (3 if LISTENER else 0)


@pytest.mark.skipif(not shutil.which("rustc"), reason="not installed: rustc")
def test_a_rust_program_starts_under_the_tightest_profile(project):
    source = project.write("hello.rs", 'fn main() { println!("hello"); }')
    project.unjailed(["rustc", "-o", program := project.outside / "hello", source], check=True)
    result = project.jailed([program], 'extends = "reader"')
    assert result.stdout == "hello\n"
    assert_denied(result.receipt, {})
