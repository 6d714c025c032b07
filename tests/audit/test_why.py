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
    project.cli("call", *words, "--receipts", project.log)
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
    assert (words[-1].read_text(), project.cli("call", *words).returncode) == (before, 1)
    assert project.cli("call", *job(script, "\n".join(['extends = "process"', *proposal]))).stdout == "ab"


@pytest.mark.parametrize("script", ["cat .env", "touch made", "chmod 600 job.sh", "cat /proc/self/environ", "ionice"])
def test_each_line_permits_what_it_is_for(project, jb, job, script):
    project.write(".env", "A=1")
    failed = jb("why", *job(script), "--json")
    (found,) = serious(failed)
    again = jb("why", *job(script, "\n".join(['extends = "process"', *found["lines"]])), "--json")
    assert (failed.json()["exit_code"], again.json()["exit_code"], serious(again)) == (1, 0, [])


def test_a_dangerous_line_is_marked_and_left_out_of_the_proposal(project, jb):
    project.write(".env", "TOKEN=hunter2")
    done = jb("why", "--profile", "process", "--", "cat", ".env")
    assert f'denied    read {project.root}/.env, by cat\n  permit  reveal = ["/.env"]\n  DANGER  ' in done.out
    assert "Nothing has been changed" not in done.out


def test_probes_are_marked_harmless(jb):
    done = jb("why", "--profile", "process", "--", "cat", "/proc/self/maps")
    assert "harmless  read /proc/self/maps, by cat\n" in done.out
    assert "Only routine probes were denied." in done.out


def test_a_refused_destination_suggests_hosts(project, jb):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        command = ["--", "python", "-ISc", f"import _socket as s; s.socket().connect(('127.0.0.1', {port}))"]
        (found,) = serious(jb("why", "--profile", "python", "--json", *command))
        learned = jb("audit", "learn", "--profile", "python", "--out", project.base / "p.toml", *command)
    assert (found["target"], found["lines"]) == (f"127.0.0.1:{port}", [f'hosts = ["127.0.0.1:{port}"]'])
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
