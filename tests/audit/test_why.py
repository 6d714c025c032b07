import os
import socket

import pytest

from jailbind.audit.explain.paths import Surroundings, remedy_for
from jailbind.jail.places import WORKSPACE
from jailbind.jail.spec import Profile


def serious(done):
    return [found for found in done.json()["denied"] if not found["harmless"]]


def test_only_what_was_observed_is_a_denial(project, jb, job):
    words = job("echo 'cat: /etc/x: Permission denied' >&2; exit 1")
    liar = jb("why", *words)
    assert liar.out == "job, under the profile own: exit status 1\nNothing was seen to be denied.\n"
    jb("call", *words, "--receipts", project.log)
    assert (project.receipts()[-1]["denied_syscalls"], project.receipts()[-1]["denied_paths"]) == ({}, None)
    quiet = jb("why", *job("sync 2>/dev/null; exit 0"), "--json")
    assert quiet.json()["exit_code"] == 0
    assert [(f["action"], f["processes"], f["lines"]) for f in serious(quiet)] == [
        ("sync", ["sync"], ['syscalls = ["sync"]'])
    ]


def test_the_proposal_is_small_works_and_is_not_applied(project, jb, job):
    for name in ("a", "b"):
        (project.outside / name).write_text(name)
    script = f"cat {project.outside}/a {project.outside}/b"
    words = job(script)
    before = words[-1].read_text()
    proposal = jb("why", *words, "--json").json()["proposal"]
    assert proposal == [f'read = ["{project.outside}"]']
    assert (words[-1].read_text(), jb("call", *words).status) == (before, 1)
    assert jb("call", *job(script, "\n".join(['extends = "process"', *proposal]))).out == "ab"


@pytest.mark.parametrize("script", ["cat .env", "touch made", "chmod 600 job.sh", "cat /sys/kernel/fscaps", "ionice"])
def test_each_line_permits_what_it_is_for(project, jb, job, script):
    project.write(".env", "A=1")
    failed = jb("why", *job(script), "--json")
    (found,) = serious(failed)
    again = jb("why", *job(script, "\n".join(['extends = "process"', *found["lines"]])), "--json")
    assert (failed.json()["exit_code"], again.json()["exit_code"], serious(again)) == (1, 0, [])


def test_a_dangerous_line_is_marked_and_left_out_of_the_proposal(project, jb):
    project.write(".env", "TOKEN=hunter2")
    done = jb("why", "--profile", "process", "--", "cat", ".env")
    assert '  permit  reveal = ["/.env"]\n' in done.out and "  DANGER  " in done.out
    assert "Nothing has been changed" not in done.out


def test_a_routine_probe_is_harmless_until_it_is_the_fatal_one(project, jb, job):
    probe = "mkdir __pycache__"
    passed = jb("why", *job(f"{probe}; exit 0"))
    assert f"harmless  create {project.root}/__pycache__, by mkdir" in passed.out
    assert "Only routine probes were denied." in passed.out
    unrelated = jb("why", *job(f"{probe} 2>/dev/null; echo 1 is not 2; exit 1"))
    assert "the cause may lie outside the jail" in unrelated.out
    fatal = jb("why", *job(probe), "--json").json()
    assert (fatal["cause"]["target"], fatal["proposal"]) == (f"{project.root}/__pycache__", ['workspace = "copy"'])


@pytest.mark.parametrize("fatal", ["a.conf", "b.conf"])
def test_the_denial_that_the_error_names_comes_first(project, jb, job, fatal):
    files = [project.outside / name / name for name in ("a.conf", "b.conf", "c.conf")]
    for file in files:
        file.parent.mkdir()
        file.touch()
    script = "".join(f"cat {file} {'2>/dev/null' * (file.name != fatal)}\n" for file in files) + "exit 1"
    found = jb("why", *job(script), "--json").json()
    assert found["cause"] == found["denied"][0] and found["cause"]["target"].endswith(fatal)


def test_a_folder_is_not_blamed_because_a_traceback_passes_through_it(project, jb, job):
    for name in ("lib/.hidden/a.py", "data/a.txt"):
        (project.outside / name).parent.mkdir(parents=True)
        (project.outside / name).touch()
    lib, data = project.outside / "lib", project.outside / "data/a.txt"
    script = f"ls {lib} 2>/dev/null; echo {lib}/.hidden/a.py; cat {data}"
    found = jb("why", *job(script), "--json").json()
    assert [each["target"] for each in found["denied"] if not each["harmless"]] == [str(data), str(lib)]
    assert found["proposal"] == [f'read = ["{data}"]']


def test_the_last_denial_comes_first_if_the_tool_says_nothing(project, jb, job):
    for name in "ab":
        (project.outside / name).touch()
    for order in ("ab", "ba"):
        script = f"cd {project.outside}; exec cat {' '.join(order)} 2>/dev/null"
        assert jb("why", *job(script), "--json").json()["cause"]["target"] == f"{project.outside}/{order[-1]}"


def test_a_hidden_file_that_was_missed_in_a_copy_is_named(project, jb, job):
    for name in ("certs/test [1].pem", ".env"):
        project.write(name, "dummy")
    script, copy = "cat 'certs/test [1].pem' 2>/dev/null || { echo No such file; exit 1; }", 'workspace = "copy"'
    found = jb("why", *job(script, f'extends = "process"\n{copy}'), "--json").json()
    assert (found["cause"]["kind"], found["cause"]["target"]) == ("hidden", f"{project.root}/certs/test [1].pem")
    assert found["caveats"] == ["These hidden files were absent from the tool's copy: .env."]
    mended = "\n".join(['extends = "process"', copy, *found["cause"]["lines"]])
    assert jb("why", *job(script, mended), "--json").json()["exit_code"] == 0


@pytest.mark.parametrize("start", ["", "$PWD/"])
def test_a_file_beside_the_workspace_is_named_although_a_copy_only_lacks_it(project, jb, job, start):
    (file := project.outside / "data.csv").touch()
    script, copy = (
        f"cat {start}{os.path.relpath(file, project.root)} ../none",
        'extends = "process"\nworkspace = "copy"',
    )
    proposal = jb("why", *job(script, copy), "--json").json()["proposal"]
    assert proposal == [f'read = ["{file}"]']
    assert jb("why", *job(script, f"{copy}\n{proposal[0]}"), "--json").json()["cause"] is None


def test_a_hidden_file_that_a_pattern_in_the_output_matches_is_named(project, jb, job):
    for name in ("certs/a.pem", "other/b.pem"):
        project.write(name, "dummy")
    words = job("echo \"nothing in 'certs' matches *.pem\"; exit 1", 'extends = "process"\nworkspace = "copy"')
    assert [found["target"] for found in serious(jb("why", *words, "--json"))] == [f"{project.root}/certs/a.pem"]


def test_a_limit_that_only_gives_an_error_is_named(jb, job):
    script = "trap '' XFSZ; head -c 1500000 /dev/zero > $TMPDIR/big"
    words = job(script, 'extends = "process"\nlimits = { file_size_mb = 1 }')
    assert jb("why", *words, "--json").json()["proposal"] == ["limits = { file_size_mb = 2 }"]


def test_a_syscall_is_the_cause_although_the_output_has_no_error(jb, job):
    assert jb("why", *job("sync 2>/dev/null; echo 1 is not 2; exit 1"), "--json").json()["cause"]["action"] == "sync"


def test_a_variable_that_the_tool_misses_is_named(jb, job, monkeypatch):
    monkeypatch.setenv("DATA_FOLDER", "dummy")
    done = jb("why", *job('set -u; echo "$DATA_FOLDER"'))
    assert 'permit  pass_env = ["DATA_FOLDER"]' in done.out and "dummy" not in done.out


def test_syscalls_that_go_together_are_granted_together(jb, job):
    script = 'python -ISc "import ctypes; c = ctypes.CDLL(None); b = ctypes.create_string_buffer(1); '
    script += 'raise SystemExit(c.mlock(b, 1) or c.munlock(b, 1))"'
    proposal = jb("why", *job(script, 'extends = "python"'), "--json").json()["proposal"]
    assert jb("why", *job(script, "\n".join(['extends = "python"', *proposal])), "--json").json()["exit_code"] == 0


def test_a_refused_local_port_suggests_ports(project, jb):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        command = ["--", "python", "-ISc", f"import _socket as s; s.socket().connect(('127.0.0.1', {port}))"]
        (found,) = serious(jb("why", "--profile", "python", "--json", *command))
        learned = jb("audit", "learn", "--profile", "python", "--out", project.base / "p.toml", *command)
    assert (found["target"], found["lines"]) == (f"127.0.0.1:{port}", [f"ports = [{port}]"])
    assert "a service on this machine" in found["warning"]
    assert found["lines"][0] in learned.out


def test_a_destination_that_the_proxy_refused_suggests_hosts(jb, job):
    with socket.create_server(("127.0.0.1", 0)) as listed, socket.create_server(("127.0.0.1", 0)) as other:
        entry, port = f"127.0.0.1:{listed.getsockname()[1]}", other.getsockname()[1]
        script = f"python -ISc \"import urllib.request as r; r.urlopen('http://localhost:{port}/')\""
        (found,) = serious(jb("why", *job(script, f'extends = "python"\nhosts = ["{entry}"]'), "--json"))
    assert found["lines"] == [f'hosts = ["localhost:{port}"]']


def test_a_timeout_is_explained(jb, job):
    assert "raise the tool's `timeout`, which is 0.1 seconds" in jb("why", *job("sleep 9", keys="timeout = 0.1")).out


def test_names_from_the_tool_stay_text(project, jb, job):
    done = jb("why", *job("touch \"$(printf 'a\\033[2J\\nb')\""))
    assert f"create {project.root}/a\\x1b[2J\\nb, by touch" in done.out


def test_a_mutating_tool_is_not_repeated(project, jb):
    done = jb("why", "write_repo_file", "path=a", "content=b", "--receipts", project.log)
    assert (done.status, project.log.exists()) == (2, False)
    writer = project.write("w.toml", 'extends = "process"\nwrite = ["out"]')
    assert jb("why", "--profile", writer, "--", "touch", "out/a").status == 2
    assert not (project.root / "out").exists()


def test_a_refusal_is_passed_on(jb):
    done = jb("why", "read_repo_file", "path=../x")
    assert done.status == 126
    assert "path_not_allowed" in done.err


HERE = Surroundings(
    profile=Profile(name="p", read=(WORKSPACE,)),
    workspace="/home/u/repo",
    home="/home/u",
    private=frozenset({"/home/u/.local/state/jailbind"}),
    hidden=frozenset({"/home/u/repo/.git/config"}),
    protected=frozenset({"/home/u/repo/.git"}),
)


@pytest.mark.parametrize(
    ("access", "path", "lines", "warned"),
    [
        ("read", "/opt/data/{a}", ['read = ["/opt/data/{{a}}"]'], False),
        ("read", "/opt/data/*", [], False),
        ("read", "/etc/app.conf", ['system = ["/etc/app.conf"]'], False),
        ("read", "/home/u/.aws/config", ['read = ["/home/u/.aws/config"]'], True),
        ("list", "/home/u", ['read = ["/home/u"]'], True),
        ("list", "/", ['read = ["/"]'], True),
        ("read", "/home/u/.local/state/jailbind/keys", [], False),
        ("read", "/home/u/repo/.git/config", [], False),
        ("create", "/home/u/repo/.git/index.lock", [], False),
        ("create", "/var/out/a", ['write = ["/var/out"]'], True),
        ("create", "/dev/shm/a", ["shm = true"], False),
        ("write", "/sys/power/state", [], False),
    ],
)
def test_remedies(access, path, lines, warned):
    remedy = remedy_for(path, access, HERE)
    assert (remedy.lines, bool(remedy.warning)) == (lines, warned)
    assert lines or remedy.note
