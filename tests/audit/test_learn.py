import dataclasses
import re
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jailbind.audit import baseline
from jailbind.audit.baseline import text as baseline_text
from jailbind.cli.audit import subject as audit_subject
from jailbind.jail import syscalls
from jailbind.jail.places import WORKSPACE
from jailbind.jail.spec import Limits, Profile
from jailbind.policy.building import build_profile
from jailbind.policy.sources import shipped_profiles


@pytest.fixture
def out(project):
    return project.base / "learned.toml"


def listed(path):
    return set(tomllib.loads(path.read_text())["syscalls"])


def test_a_tool_runs_under_what_it_taught_and_gets_no_more(project, jb, job, out):
    summary = jb("audit", "learn", *job("echo a | cat"), "--out", out, "--json").json()
    assert summary["processes"]["execve"] == ["sh"]
    assert summary["syscalls"]["execve"] == 1
    assert build_profile(str(out))[0].syscalls == listed(out) > set(summary["syscalls"]) | syscalls.FORKS
    assert not {"mkdir", "chmod", "kill", "uname", "socket"} & listed(out)
    assert project.cli("call", *job("echo a | cat", str(out))).stdout == "a\n"
    more = project.cli("call", *job("mkdir $TMPDIR/x", str(out)), "--json")
    assert re.search(r'"denied_syscalls": \{[^}]*"mkdir(at)?": 1', more.stdout)


def test_one_process_learns_no_fork(project, jb, out):
    project.write("a.txt", "text")
    assert jb("audit", "learn", "--profile", "process", "--out", out, "--", "cat", "a.txt").status == 0
    assert not listed(out) & {"execve", "wait4", *syscalls.FORKS}
    assert project.cli("exec", "--profile", out, "--", "cat", "a.txt", input="").stdout == "text"


def test_the_rest_of_the_profile_is_kept_but_not_an_unused_network(jb, job, out):
    own = 'extends = "process"\nnetwork = "loopback"\nhosts = ["example.org:443"]\nhide = ["private/**"]\n'
    own += 'env = { A = "{{braces}} {scratch} ${B}" }\nlimits = { open_files = 99 }'
    words = job("true", own)
    assert jb("audit", "learn", *words, "--out", out).status == 0
    learned = build_profile(str(out))[0]
    assert (learned.network, learned.hosts, learned.hide) == ("none", (), ("private/**",))
    assert (dict(learned.env)["A"], learned.limits.open_files) == ("{{braces}} {scratch} ${B}", 99)
    assert learned.system == build_profile("process")[0].system


@pytest.mark.parametrize("name", shipped_profiles())
def test_every_shipped_profile_can_be_written_out(name, out):
    profile = build_profile(name)[0]
    out.write_text(baseline_text.render(baseline.Baseline(profile, baseline.Record())))
    again = build_profile(str(out))[0]
    assert again.syscalls - syscalls.FLOOR == profile.syscalls - syscalls.FLOOR
    assert dataclasses.replace(again, name=name, syscalls=profile.syscalls) == profile


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_text_stays_inside_its_value(text):
    profile = Profile(name="p", description=text, env=(("A", text + WORKSPACE),), limits=Limits(processes=2))
    record = baseline.Record(programs=(text, "x"), suggestions=(text,))
    assert baseline_text.read("p", baseline_text.render(baseline.Baseline(profile, record)), profile).record == record


def test_denials_are_suggested_and_never_applied(project, jb, job, out):
    (project.outside / "fixture").write_text("data")
    hostile = project.outside / 'a"\nwrite = ["\x1b[2J'
    hostile.write_text("data")
    done = jb("audit", "learn", *job(f"sync; cat {project.outside}/*"), "--out", out)
    assert done.status == 0
    assert "exit status 1" in done.err
    for text in (done.out, out.read_text().replace('\\"', '"')):
        assert f'read = ["{project.outside}"]' in text
        assert 'syscalls = ["sync"]' in text
        assert "\x1b" not in text
    learned = build_profile(str(out))[0]
    assert (learned.read, learned.write, "sync" in learned.syscalls) == ((WORKSPACE,), (), False)


def test_learning_twice_gives_the_same_file(jb, job, out):
    words = ["audit", "learn", *job("ls | cat >$TMPDIR/$$"), "--out", out, "--force"]
    jb(*words)
    first = out.read_text()
    jb(*words, "--runs", "2")
    assert out.read_text() == first


def test_merge_adds_a_run_and_keeps_edits(jb, job, out):
    jb("audit", "learn", *job("uname"), "--out", out, "--merge")
    out.write_text('# Reviewed in May.\npass_env = ["CI"]\n' + out.read_text())
    assert jb("audit", "learn", *job("nice"), "--out", out, "--merge").status == 0
    assert {"uname", "getpriority"} < listed(out)
    text = out.read_text()
    assert (text.count("# Reviewed in May."), text.count("# Written by")) == (1, 1)
    assert build_profile(str(out))[0].pass_env == ("CI",)
    assert jb("audit", "check", *job("uname; nice"), "--baseline", out).status == 0


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("mine.toml", [], "exists; --merge adds to it"),
        ("mine.toml", ["--merge"], "was not written by `audit learn`"),
        ("link.toml", ["--force"], "is not a regular file"),
        ("nowhere/new.toml", [], "its folder does not exist"),
        ("new.txt", [], "must end in .toml"),
        ("new.toml", ["--runs", "0"], "--runs must be"),
    ],
)
def test_a_bad_target_is_refused_before_anything_runs(project, jb, name, flags, message):
    mine = project.write("mine.toml", 'extends = "reader"\n')
    (project.root / "link.toml").symlink_to(mine)
    done = jb("audit", "learn", "list_repo_dir", "--out", name, "--receipts", project.log, *flags)
    assert (done.status, mine.read_text(), project.log.exists()) == (2, 'extends = "reader"\n', False)
    assert message in done.err


def test_nothing_is_written_without_a_whole_run(jb, job, out):
    assert jb("audit", "learn", "no_such_tool", "--out", out).status == 126
    assert jb("audit", "learn", "list_repo_dir", "--allow", "1", "--out", out).status == 126
    assert jb("audit", "learn", *job("sleep 30", keys="timeout = 0.1"), "--out", out).status == 124
    assert not out.exists()


def test_a_mutating_tool_is_learned_only_through_its_pin(project, jb, job, out):
    words = job("echo text > out/new", 'extends = "process"\nwrite = ["out"]', "mutating = true")
    refused = jb(*(words := ["audit", "learn", *words, "--out", out, "--json"]))
    assert (refused.status, out.exists(), (project.root / "out/new").exists()) == (126, False, False)
    assert jb("approve", refused.json()["approval"], "--yes").status == 0
    assert jb(*words).json()["syscalls"]["write"] == 1
    assert (project.root / "out/new").read_text() == "text\n"


def test_a_change_that_jailbind_makes_itself_is_not_made_for_an_audit(project, jb, out):
    done = jb("audit", "learn", "write_repo_file", "path=new.txt", "content=text", "--out", out)
    assert (done.status, "runs no program" in done.err, (project.root / "new.txt").exists()) == (2, True, False)


def test_a_staged_tool_is_learned_and_not_the_write_that_follows(project, jb, job, out):
    words = job("uname > made", 'extends = "process"\nworkspace = "copy"', 'mutating = true\ngate = "open"')
    summary = jb("audit", "learn", *words, "--out", out, "--json").json()
    assert (summary["runs"], summary["syscalls"]["uname"]) == (1, 1)
    assert (project.root / "made").read_text() == "Linux\n"


def test_a_built_in_tool_is_learned_from_all_of_its_commands(project, jb, out):
    project.write("a.txt", "one\n")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        project.git(*words)
    project.write("a.txt", "two\n")
    summary = jb("audit", "learn", "git_diff", "--out", out, "--json", "--receipts", project.log).json()
    commands = next(receipt["commands"] for receipt in project.receipts() if receipt.get("trace"))
    assert summary["syscalls"]["set_tid_address"] >= len(commands) > 1
    policy = f'tools.diff = {{ id = 1, builtin = "git_diff", profile = "{out}" }}'
    assert "+two" in project.binder(policy).dispatch("diff").stdout


def test_a_cold_cache_is_learned_too(project, jb, job, out):
    own = 'extends = "process"\ncache = true\nenv = { BUILT = "{cache}/built" }'
    words = job('[ -d "$BUILT" ] || mkdir "$BUILT"', own)
    assert project.cli("call", *words).returncode == 0
    assert jb("audit", "learn", *words, "--out", out, "--json").json()["runs"] == 2
    assert listed(out) & {"mkdir", "mkdirat"}
    assert build_profile(str(out))[0].cache


def test_a_long_run_shows_progress(jb, job, out, monkeypatch):
    monkeypatch.setattr(audit_subject, "PACE_IN_LOG", (0.05, 30))
    assert re.search(r"jailbind: tracing job: \d+ s\n", jb("audit", "learn", *job("sleep 0.2"), "--out", out).err)
