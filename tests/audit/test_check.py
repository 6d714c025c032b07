import shutil

import pytest

from jailbind.audit import drift, occasional, surface
from jailbind.audit.baseline import Baseline, Record
from jailbind.audit.usage import Places
from jailbind.jail import syscalls
from jailbind.jail.spec import Profile

SCRIPT = "echo a | cat\n"


@pytest.fixture
def learned(project, jb, job):
    path = project.base / "baseline.toml"
    assert jb("audit", "learn", *job(SCRIPT), "--out", path).status == 0
    return path


def test_an_unchanged_tool_passes_with_its_calls_left_in_the_kernel(project, jb, job, learned):
    done = jb("audit", "check", *job(SCRIPT), "--baseline", learned, "--receipts", project.log)
    assert (done.status, done.out) == (0, f"ok: job stayed within {learned}\n")
    # The warden sees these two in any call.
    assert project.receipts()[-1]["trace"]["syscalls"].keys() == {"execve", "openat"}
    assert project.receipts()[-1]["denied_paths"] is None


def test_a_new_syscall_and_program_are_named_with_their_process(jb, job, learned):
    done = jb("audit", "check", *job(SCRIPT + "uname"), "--baseline", learned)
    assert done.status == 1
    assert done.out == "new syscall: uname, by uname (x1)\nnew program: /usr/bin/uname, by sh\n"


def test_a_new_program_is_drift_without_a_new_syscall(jb, job, learned):
    done = jb("audit", "check", *job("/usr/bin/true"), "--baseline", learned, "--json")
    assert done.json()["new"] == [{"kind": "program", "name": "/usr/bin/true", "processes": ["sh"], "calls": None}]


def test_drift_shows_under_the_learned_profile_itself(jb, job, learned):
    assert jb("audit", "check", *job(SCRIPT, str(learned)), "--baseline", learned).status == 0
    done = jb("audit", "check", *job("kill -0 $$ 2>&-; true", str(learned)), "--baseline", learned)
    assert (done.status, done.out) == (1, "new denied syscall: kill, by sh (x1)\n")


def test_a_first_child_is_drift(project, jb, job):
    path = project.base / "alone.toml"
    jb("audit", "learn", *job("true"), "--out", path)
    done = jb("audit", "check", *job("(umask)"), "--baseline", path)
    assert "new syscall: fork, by sh\n" in done.out


def test_a_run_that_ends_early_does_not_pass(jb, job, learned):
    done = jb("audit", "check", *job("exit 3"), "--baseline", learned)
    assert done.status == 3
    assert "the check is not whole" in done.err


def test_a_status_that_was_learned_passes(project, jb, job):
    path = project.base / "three.toml"
    jb("audit", "learn", *job("exit 3"), "--out", path)
    done = jb("audit", "check", *job("exit 3"), "--baseline", path)
    assert (done.status, "ended with exit status 3" in done.out) == (0, True)


def test_merging_a_denial_does_not_let_the_broken_tool_pass(jb, job, learned):
    words = job("kill -0 $$", str(learned))
    assert "jailbind why" in jb("audit", "check", *words, "--baseline", learned).err
    assert "a denial may be the cause" in jb("audit", "learn", *words, "--out", learned, "--merge").err
    done = jb("audit", "check", *words, "--baseline", learned)
    assert (done.status, "the check is not whole" in done.err) == (1, True)


def test_a_baseline_holds_in_another_checkout_and_for_programs_made_in_scratch(project, jb, job):
    project.write("helper", "#!/bin/sh\n").chmod(0o755)
    words = job("./helper; cp helper $TMPDIR/t$$; $TMPDIR/t$$")
    jb("audit", "learn", *words, "--out", project.base / "b.toml")
    elsewhere = shutil.copytree(project.root, project.base / "elsewhere")
    assert jb("audit", "check", *words, "--baseline", project.base / "b.toml", "--workspace", elsewhere).status == 0


@pytest.mark.parametrize(
    ("path", "on_path", "known"),
    [
        ("/opt/python/bin/git", True, True),
        ("/opt/python/bin/git", False, False),
        ("/repo/.venv/bin/git", True, False),
        ("/usr/bin/gitk", True, False),
        ("/repo/build/test-1f", False, True),
        ("{scratch}/git", False, False),
    ],
)
def test_which_programs_are_the_same(path, on_path, known):
    trace = {"syscalls": {}, "children": False, "incomplete": []}
    trace["programs"] = [{"path": path, "process": "sh", "on_path": on_path}]
    base = Baseline(Profile(name="p"), Record(programs=("/usr/bin/git", "{workspace}/build/test-*")))
    assert known == (not list(drift.find({"trace": trace, "denied_syscalls": {}}, base, Places("/repo", "/cache"))))


def test_occasional_calls_follow_only_from_what_brings_them_on():
    assert occasional.expected({"read"}, False, False) == {"gettimeofday", "time", "clock_getres", "getcpu"}
    assert "rt_sigsuspend" in occasional.expected(set(), threads=False, children=True)
    assert syscalls.grantable() > occasional.ALL
    assert {name for name in occasional.ALL if surface.risk_of(surface.group_of(name)) != "low"} == {
        "tgkill",
        "rt_sigsuspend",
        "wait4",
    }


def test_a_profile_without_a_record_checks_syscalls_and_says_so(project, jb, job):
    path = project.write("hand.toml", 'extends = "process"\ndeny_syscalls = ["uname"]')
    done = jb("audit", "check", *job("uname"), "--baseline", path)
    assert (done.status, done.out) == (1, "new syscall: uname, by uname (x1)\n")
    assert "programs were not checked" in done.err


@pytest.mark.parametrize("damage", ['#: programz = ["x"]\n', "#: [[\n", 'syscallz = ["x"]\n'])
def test_a_damaged_baseline_is_an_error(jb, job, learned, damage):
    learned.write_text(damage + learned.read_text())
    done = jb("audit", "check", *job(SCRIPT), "--baseline", learned)
    assert done.status == 2
    assert str(learned) in done.err


def test_a_mutating_tool_needs_its_pin(project, jb, job):
    words = job("touch out/a", 'extends = "process"\nwrite = ["out"]', "mutating = true")
    done = jb("audit", "check", *words, "--baseline", project.write("base.toml", 'extends = "process"'))
    assert (done.status, (project.root / "out/a").exists()) == (126, False)
