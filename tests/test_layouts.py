"""The default tools, in the surroundings that people really have."""

import sys

import pytest

PASSING = "def test_it():\n    assert True\n"


@pytest.mark.parametrize("mode", ["direct", "copy"])
@pytest.mark.parametrize("own", ["", "[tool.pytest.ini_options]\npython_files = ['test_*.py', 'check_*.py']\n"])
def test_a_project_file_above_stops_nothing(project, monkeypatch, mode, own):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.base / "cache"))
    (project.base / "pyproject.toml").write_text("[tool.other]\n")
    project.write("pyproject.toml", own or "[project]\nname = 'x'\n")
    project.write("test_a.py", PASSING)
    project.write("check_b.py", PASSING)
    result = project.jailed(["python", "-m", "pytest", "-q"], f'extends = "python"\nworkspace = "{mode}"')
    assert f"{2 if own else 1} passed" in result.stdout, result.stderr


def test_the_cache_in_the_workspace_and_a_space_in_tmpdir(project, monkeypatch):
    (temp := project.base / "t m").mkdir()
    monkeypatch.setenv("TMPDIR", str(temp))
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.root / ".cache"))
    project.write("src/module.py")
    project.write(
        "test_a.py",
        """
        import os, subprocess, sys

        def test_it():
            path = os.path.abspath("src") + ":" + os.environ.get("PYTHONPATH", "")
            subprocess.run([sys.executable, "-c", "import module"], check=True, env={**os.environ, "PYTHONPATH": path})
        """,
    )
    assert "1 passed" in project.binder().dispatch("run_unit_tests").stdout


def test_one_call_cannot_spoil_the_copy_for_the_next(project):
    project.write("node_modules/x/index.js", "content")
    profile = 'extends = "process"\nworkspace = "copy"\ncache = true'
    assert project.jailed(["sh", "-c", "mv node_modules gone && mkfifo node_modules"], profile).ok
    assert project.jailed(["cat", "node_modules/x/index.js"], profile).stdout == "content"


def test_a_large_write_does_not_show_in_later_calls(project):
    project.write("a", "content")
    binder = project.binder(approver=lambda _: True)
    assert binder.dispatch("write_repo_file", {"path": "large", "content": "x" * 15_000_000}).ok
    assert all(binder.dispatch("read_repo_file", {"path": "a"}).receipt["max_rss_kb"] < 30_000 for _ in range(4))


def test_a_tool_that_never_started_ran_no_program(project):
    result = project.binder('tools.t = { id = 1, profile = "reader", argv = ["true"], cwd = "gone" }').dispatch("t")
    assert (result.outcome, result.receipt["programs"]) == ("setup_failed", [])


@pytest.mark.parametrize("grant", ['write = ["out"]', 'workspace = "copy"'])
def test_a_folder_that_cannot_be_listed_is_not_taken_for_deleted(project, grant):
    kept = project.write("out/d/kept", "content")
    policy = project.policy(f"""
        profiles.p = {{ extends = "process", {grant} }}
        tools.t = {{ id = 1, profile = "p", argv = ["chmod", "300", "out/d"], mutating = true, gate = "open" }}
    """)
    script = """if True:
        import sys, jailbind, jailbind.kernel.libc
        jailbind.kernel.libc.drop_privileges()  # File modes now bind root too.
        with jailbind.Binder(".", sys.argv[1]) as binder:
            result = binder.dispatch("t")
        print(result.exit_code, result.error, (result.receipt["changed"] or {}).get("deleted", []))
    """
    done = project.unjailed([sys.executable, "-c", script, policy])
    kept.parent.chmod(0o700)
    assert (done.stdout, kept.read_text()) == ("0 None []\n", "content"), done.stderr
