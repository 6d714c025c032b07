"""Real toolchains under the shipped profiles. tests/slow/toolchains.py runs whole suites."""

import os
import shutil
import subprocess
import sys

import pytest


def needs(*programs):
    absent = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(absent), reason=f"not installed: {', '.join(absent)}")


def output(result):
    assert result.ok, (result.detail, result.stdout, result.stderr)
    return result.stdout


@pytest.mark.parametrize("argv", [[sys.executable, "-m", "pytest"], ["pytest"]])
def test_python_runs_by_absolute_path_and_by_script(project, monkeypatch, argv):
    monkeypatch.delenv("VIRTUAL_ENV")
    project.write("test_a.py", f"import sys\ndef test_a(): assert sys.prefix == {sys.prefix!r}")
    profile = 'extends = "python"\nenv = { PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1", PYTHONPYCACHEPREFIX = "" }'
    assert "1 passed" in output(project.jailed([*argv, "-q"], profile))


def test_python_lists_its_descriptors_but_opens_nothing_in_proc(project):
    script = f"ls /dev/fd; cat /proc/{os.getpid()}/cmdline; readlink /proc/{os.getpid()}/cwd"
    assert os.getcwd() in project.unjailed(["sh", "-c", script]).stdout
    result = project.jailed(["sh", "-c", script], 'extends = "python"')
    assert result.stdout == "0\n1\n2\n3\n" and "cmdline: Permission denied" in result.stderr
    assert project.jailed(["ls", "/dev/fd"]).exit_code == 2


@needs("node")
def test_node_measures_its_memory_and_serves_itself(project):
    project.write(
        "a.js",
        """
        const server = require("http").createServer((_, reply) => reply.end("hello")).listen(0, "127.0.0.1", () =>
          require("http").get({ host: "127.0.0.1", port: server.address().port }, (got) => got.on("data", (text) => {
            console.log(`${text}`, process.memoryUsage().rss > 1e6, require("os").networkInterfaces().lo[0].address);
            process.exit();
          })));
        """,
    )
    profile = 'extends = "node"\nenv = { NODE_OPTIONS = "--no-warnings" }'
    assert output(project.jailed(["node", "a.js"], profile)) == "hello true 127.0.0.1\n"


@needs("cargo", "cc")
def test_a_second_cargo_build_compiles_nothing(project):
    project.write("Cargo.toml", '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n')
    project.write("src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 1, 2) }")
    binder = project.binder('[profiles.p]\nextends = "rust"\nworkspace = "copy"')
    first, second = (binder.execute("p", ["cargo", "test", "--lib"]) for _ in range(2))
    assert "1 passed" in output(first) and "1 passed" in output(second)
    assert "Compiling" in first.stderr and "Compiling" not in second.stderr
    assert sorted(os.listdir(project.root)) == ["Cargo.toml", "src"]


@needs("go")
def test_go_finds_its_standard_library(project):
    project.write("go.mod", "module a\n")
    project.write("a.go", 'package a\nimport _ "errors"\n')
    assert "errors\n" in output(project.binder().execute("go", ["go", "list", "-deps", "."]))


@needs("java", "javac")
def test_java_has_a_temporary_folder_and_a_home(project):
    project.write(
        "A.java",
        """
        class A { public static void main(String[] words) throws Exception {
          String folder = java.io.File.createTempFile("abc", "").getParent();
          System.out.println(folder.equals(System.getProperty("user.home")));
        } }
        """,
    )
    assert output(project.binder().execute("jvm", ["java", "A.java"])) == "true\n"


@needs("make", "cc")
def test_make_rebuilds_only_what_changed(project):
    project.write(
        "Makefile", "test: app\n\t@./app\napp: a.o b.o\n\t@echo link; cc -o $@ $^\n%.o: %.c\n\t@echo $<; cc -c $<\n"
    )
    project.write("a.c", "int b(void); int main(void) { return b(); }")
    project.write("b.c", "int b(void) { return 0; }")
    binder = project.binder()
    assert output(binder.execute("cc", ["make"])) == "a.c\nb.c\nlink\n"
    assert output(binder.execute("cc", ["make"])) == ""
    project.write("b.c", "int b(void) { return 7; }")
    result = binder.execute("cc", ["make"])
    assert result.stdout == "b.c\nlink\n" and "Error 7" in result.stderr


def commit(project):
    project.write("a.txt", "a")
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "first")


@pytest.mark.parametrize("profile", ["git", "python", "node", "cc"])
def test_git_works_under_every_profile(project, profile):
    commit(project)
    script = "git log --format=%s; git status --short; cd; git init -q; git -c user.name=a commit -q --allow-empty -m a"
    result = project.binder().execute(profile, ["sh", "-ec", script])
    assert output(result) == "first\n" and result.receipt["denied_syscalls"] == {}


def test_git_shows_templates_but_no_secret_that_only_its_history_has(project):
    templates = [".env.example", ".env.prod-a.sample", "example.env"]
    secrets = [".env.exam", ".env.example2", ".env.prod-a", ".env.local", "an_example2.env", "ample.env"]
    for name in templates + secrets:
        project.write(name, "old")
    commit(project)
    for name in templates:
        project.write(name, "new")
    for name in secrets:
        (project.root / name).unlink()
    assert len(project.git("status", "--short").splitlines()) == len(templates + secrets)
    assert output(project.binder().dispatch("git_status")).splitlines()[1:] == [f" M {name}" for name in templates]


def test_git_does_not_find_a_repository_around_the_workspace(project):
    subprocess.run(["git", "init", "-q", project.base], check=True)
    project.write("a.txt", "needle\n")
    assert project.git("rev-parse", "--show-toplevel").strip() == str(project.base)
    binder = project.binder()
    assert "not a git repository" in binder.execute("git", ["git", "status"]).stderr
    assert output(binder.execute("git", ["git", "grep", "--no-index", "needle"])) == "a.txt:needle\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
def test_git_reads_another_users_repository(project):
    commit(project)
    subprocess.run(["chown", "-R", "4321", project.root], check=True)
    plain = project.unjailed(["git", "log"], env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"})
    assert "dubious ownership" in plain.stderr
    assert output(project.binder().execute("git", ["git", "log", "--format=%s"])) == "first\n"


@pytest.mark.parametrize(
    ("grant", "words"),
    [(".git/hooks", "hidden or protected"), (".env", "hidden or protected"), (sys.prefix, "Install jailbind outside")],
)
def test_a_write_grant_that_is_protected_is_refused(project, grant, words):
    assert project.jailed(["touch", "out/a"], 'extends = "process"\nwrite = ["out"]').ok
    result = project.jailed(["true"], f'extends = "process"\nwrite = ["{grant}"]')
    assert result.error == "jail_unavailable" and words in result.detail
    assert sys.prefix not in result.detail and os.listdir(project.root) == ["out"]
