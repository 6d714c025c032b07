import json
import sys
import venv

import pytest
from support import JAILBIND

from jailbind.cli import main
from jailbind.cli.doctor import host as doctor_host
from jailbind.cli.doctor.jail import file_system
from jailbind.fs.paths import beneath
from jailbind.jail import plan
from jailbind.kernel import rights
from jailbind.protocol import Host

WITHOUT_LANDLOCK = """\
import errno, os, sys, pyseccomp
program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
program.add_rule(pyseccomp.ERRNO(errno.ENOSYS), 444)
program.load()
os.execv(sys.argv[1], sys.argv[1:])
"""


def by_name(output):
    return {check["check"]: check for check in json.loads(output)["checks"]}


def tool(name, number, argv, extra='profile = "process"'):
    return f'[tools.{name}]\nid = {number}\ndescription = "x"\nargv = {json.dumps(argv)}\n{extra}\n'


def test_a_healthy_host(project):
    project.write(".env", "secret")
    project.write("src/a.py", "x")
    done = project.cli("doctor", "--json", "--receipts", project.log)
    checks = by_name(done.stdout)
    assert done.returncode == 0, done.stdout
    assert {checks[name]["status"] for name in ("workspace", "denial", "libseccomp", "tool run_unit_tests")} == {"ok"}
    assert "a jail read src/a.py" in checks["workspace"]["detail"]
    assert "with pytest" in checks["tool run_unit_tests"]["detail"]
    assert [line["exit_code"] for line in project.receipts()[1:4:2]] == [0, 1]


def test_missing_pytest_is_found_in_the_workspaces_own_python(project):
    venv.create(project.root / ".venv", symlinks=True)
    done = project.cli("doctor", "--allow", "3")
    assert done.returncode == 0
    assert f"{project.root}/.venv/bin/python has no pytest" in done.stdout
    assert f"-> {project.root}/.venv/bin/python -m pip install pytest" in done.stdout


def test_a_policys_tools_are_checked_and_nothing_changes(project):
    policy = project.policy(
        tool("absent", 1, ["no-such-program"])
        + tool("lost", 2, ["ls"], 'profile = "process"\ncwd = "nowhere"')
        + tool("builds", 3, ["python", "-m", "pytest"], 'profile = "builder"\nmutating = true')
        + '[profiles.builder]\nextends = "python"\nwrite = ["build"]'
    )
    before = project.root.stat().st_ctime_ns
    done = project.cli("doctor", "--json", "--policy", policy)
    checks = by_name(done.stdout)
    assert done.returncode == 1
    assert checks["tool absent"]["detail"] == "no-such-program was not found"
    assert [checks[f"tool {name}"]["status"] for name in ("absent", "lost", "builds")] == ["fail", "fail", "ok"]
    assert (list(project.root.iterdir()), project.root.stat().st_ctime_ns) == ([], before)


def test_an_untrusted_policy_does_not_stop_the_other_checks(project):
    project.write("jailbind.toml", "version = 1")
    checks = by_name(project.cli("doctor", "--json").stdout)
    assert "jailbind trust" in checks["policy"]["detail"]
    assert (checks["policy"]["status"], checks["workspace"]["status"]) == ("fail", "ok")


def test_a_host_without_landlock(project):
    jailbind = [sys.executable, "-c", WITHOUT_LANDLOCK, *JAILBIND]
    done = project.unjailed([*jailbind, "doctor", "--json"])
    assert done.returncode == 1
    assert "no Landlock" in by_name(done.stdout)["jail"]["detail"]
    done = project.unjailed([*jailbind, "call", "list_repo_dir", "--receipts", project.log])
    assert (done.returncode, "no Landlock" in done.stderr) == (125, True)
    assert [line["error"] for line in project.receipts()] == ["jail_unavailable"]


def _with_rules(project, monkeypatch, capsys, change):
    project.write("a", "x")
    rules = plan._rules
    monkeypatch.setattr(plan, "_rules", lambda *facts: change(rules(*facts)))
    assert main(["doctor", "--json", "--allow", "1", "--workspace", str(project.root)]) == 1
    return by_name(capsys.readouterr().out)


def test_a_grant_that_does_not_hold_names_the_file_system(project, monkeypatch, capsys):
    """On 9p the kernel takes the workspace's rule, and then acts as if there were none."""

    def without_workspace(rules):
        return {path: access for path, access in rules.items() if not beneath(path, str(project.root))}

    check = _with_rules(project, monkeypatch, capsys, without_workspace)["workspace"]
    kind = project.unjailed(["df", "--output=fstype", "."]).stdout.split()[-1]
    assert (check["status"], file_system("/proc/self")) == ("fail", "proc")
    assert f"on {kind}: " in check["detail"]


def test_a_jail_that_denies_nothing_fails(project, monkeypatch, capsys, tmp_path_factory):
    opened = {str(tmp_path_factory.getbasetemp().resolve()): rights.READ}
    check = _with_rules(project, monkeypatch, capsys, lambda rules: rules | opened)["denial"]
    assert check["status"] == "fail"
    assert "read a file that it was not granted" in check["detail"]


@pytest.mark.parametrize(("scope", "status"), [("1", "ok"), ("2", "warn"), ("3", "warn")])
def test_yama(tmp_path, monkeypatch, scope, status):
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(doctor_host, "YAMA", str(tmp_path / "scope"))
    assert doctor_host.yama().status == status


def test_what_is_missing_comes_with_its_remedy(monkeypatch):
    for module in ("pyseccomp", "h11"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "apt install libseccomp2" in doctor_host.libseccomp().remedy
    assert ("fail", "extra hosts") in [finding[:2] for finding in doctor_host.extras(needs_hosts=True)]
    old = Host(landlock=((1 << 14) - 1, 0, 0), listener=False)
    assert "signal scope (Linux 6.12)" in doctor_host.landlock(old).remedy
    assert doctor_host.listener(old).status == "warn"


def test_function_tools_are_imported_in_a_jail(project):
    project.write("helpers.py", "import os\ndef words(): pass\n")
    targets = {"sound": "helpers:words", "module": "helper:words", "name": "helpers:word", "kind": "helpers:os"}
    table = 'tools.{} = {{ id = {}, profile = "python", function = "{}" }}\n'
    policy = project.policy("".join(table.format(name, n, targets[name]) for n, name in enumerate(targets, 1)))
    checks = by_name(project.cli("doctor", "--json", "--policy", policy).stdout)
    assert [checks[f"tool {name}"]["status"] for name in targets] == ["ok", "fail", "fail", "fail"]
    assert not (project.root / "__pycache__").exists()


def test_the_read_only_tools_really_run_and_hidden_files_are_listed(project):
    project.write("a.txt", "x")
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "First")
    project.write(".env", "secret")
    checks = by_name(project.cli("doctor", "--json").stdout)
    assert {checks[f"tool {name}"]["detail"] for name in ("git_status", "git_log")} == {"ran under git"}
    assert checks["hidden"]["detail"] == ".env: its name is that of a secret"
    project.write(".git/index", "damaged")
    assert by_name(project.cli("doctor", "--json").stdout)["tool git_status"]["status"] == "warn"
