"""Real toolchains under the shipped profiles. tests/slow/toolchains.py runs whole suites."""

import os
import shutil
import subprocess
import sys

import pytest
from support import SITE_PACKAGES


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
    profile = 'extends = "python"\nenv = { PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1" }'
    assert "1 passed" in output(project.jailed([*argv, "-q"], profile))


def test_python_lists_its_descriptors_but_reads_no_other_process(project):
    script = f"ls /dev/fd; cat /proc/{os.getpid()}/cmdline; readlink /proc/{os.getpid()}/cwd"
    assert os.getcwd() in project.unjailed(["sh", "-c", script]).stdout
    assert project.jailed(["sh", "-c", script], 'extends = "python"').stdout == "0\n1\n2\n3\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can hide /usr/bin")
def test_children_find_programs_on_a_host_with_nothing_in_usr_bin(project):
    # As on NixOS, which has only /bin/sh and /usr/bin/env.
    script = f"""
    cd {project.outside}; mkdir -p store/bin; cp /usr/bin/dash /usr/bin/env /usr/bin/ln /usr/bin/seq store/bin
    mount -t tmpfs none /usr/bin; export PATH=$PWD/store/bin; ln -s $PATH/dash /usr/bin/sh; ln -s $PATH/env /usr/bin
    cd {project.root}; exec {sys.executable} -m jailbind exec --profile process -- sh -c 'env seq 2'
    """
    done = project.unjailed(["unshare", "--mount", "sh", "-ec", script])
    assert done.stdout == "1\n2\n", done.stderr


def test_pytest_runs_as_it_would_unjailed_under_a_strict_configuration(project):
    project.write("pytest.ini", "[pytest]\naddopts = --strict-config -p no:cacheprovider\n")
    project.write("test_a.py", "def test_a(): pass")
    assert "1 passed" in output(project.binder().dispatch("run_unit_tests"))


def test_pytest_does_not_warn_of_a_workspace_that_is_read_only(project):
    project.write("test_a.py", "def test_a(): pass")
    assert "1 passed in" in output(project.binder().execute("python", ["python", "-m", "pytest", "-q", "-Werror"]))


@pytest.mark.parametrize("workspace", ["direct", "copy"])
def test_pytest_takes_its_configuration_from_above_the_workspace(project, workspace):
    (project.base / "pyproject.toml").write_text('[tool.pytest.ini_options]\npython_files = "check_*.py"\n')
    project.write("check_a.py", "def test_a(): pass")
    argv = [sys.executable, "-m", "pytest", "-q"]
    assert "1 passed" in project.unjailed(argv).stdout
    assert "1 passed" in output(project.jailed(argv, f'extends = "python"\nworkspace = "{workspace}"'))


@pytest.mark.parametrize("profile", ["python", "node", "jvm"])
def test_no_option_is_injected_into_an_interpreter(project, profile):
    project.unjailed([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    listed = output(project.jailed(["env"], f'extends = "{profile}"\nworkspace = "copy"'))
    injected = {"PYTEST_ADDOPTS", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "NODE_OPTIONS", "JAVA_TOOL_OPTIONS"}
    assert not injected & {line.partition("=")[0] for line in listed.splitlines()}


@pytest.mark.parametrize("record", ["own.pth", "__editable___own_finder.py"])
def test_a_python_with_no_environment_imports_an_editable_install_from_the_copy(project, record):
    project.unjailed([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    source = project.write("src/own.py", "print(1)")
    project.write(f"{SITE_PACKAGES}/own.pth", "import __editable___own_finder")
    line = str(source.parent) if record == "own.pth" else f"import sys; sys.path.append({str(source.parent)!r})"
    project.write(f"{SITE_PACKAGES}/{record}", line)
    assert project.unjailed([".venv/bin/python", "-I", "-c", "import own"]).stdout == "1\n"
    script = "echo 'print(22)' >src/own.py; echo ${PYTHONPATH-unset}; env -i $VIRTUAL_ENV/bin/python -Ic 'import own'"
    assert output(project.jailed(["sh", "-c", script], 'extends = "python"\nworkspace = "copy"')) == "unset\n22\n"


def test_a_path_file_that_is_a_link_shows_nothing_of_its_target(project):
    project.unjailed([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (project.outside / "notes").write_text(f"{project.root}/src\nhunter2")
    link = project.root / f"{SITE_PACKAGES}/own.pth"
    link.symlink_to(project.outside / "notes")
    assert "hunter2" in project.unjailed(["cat", link]).stdout
    assert "Permission denied" in project.jailed(["cat", link], 'extends = "python"').stderr


@pytest.mark.parametrize("workspace", ["direct", "copy"])
def test_workspace_code_cannot_write_a_toolchains_bytecode(project, workspace):
    code = "import json, os, pytest\nfor module in json, pytest:\n"
    code += "  try: os.makedirs(os.path.dirname(module.__cached__), exist_ok=True); open(module.__cached__, 'ab')\n"
    code += "  except OSError: print('unwritable')"
    result = project.jailed(["python", "-c", code], f'extends = "python"\nworkspace = "{workspace}"')
    assert output(result) == "unwritable\n" * 2


@needs("cc")
@pytest.mark.parametrize(("profile", "argv"), [("process", ["sh", "-c", "greet"]), ("reader", ["greet"])])
def test_a_program_on_path_runs_with_its_libraries(project, monkeypatch, profile, argv):
    (project.outside / "w.c").write_text('const char *word(void) { return "hello"; }')
    (project.outside / "g.c").write_text("int puts(const char *); char *word(void); int main(void) { puts(word()); }")
    build = "mkdir tools libs; cc -shared -fPIC w.c -o libs/libw.so; cc g.c -o tools/greet -Llibs -lw "
    subprocess.run(["sh", "-ec", build + "'-Wl,-rpath,$ORIGIN/../libs'"], cwd=project.outside, check=True)
    monkeypatch.setenv("PATH", f"{project.outside}/tools:{os.environ['PATH']}")
    assert output(project.binder().execute(profile, argv)) == "hello\n"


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


@needs("node")
def test_settings_that_hold_a_token_read_as_empty(project):
    for name in (".npmrc", ".yarnrc.yml"):
        (project.base / name).write_text("npmAuthToken: hunter2")
    argv = ["cat", project.base / ".npmrc", project.base / ".yarnrc.yml"]
    assert "hunter2" in project.unjailed(argv).stdout
    assert output(project.jailed(argv, 'extends = "node"')) == ""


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
    result = project.binder().execute("jvm", ["java", "A.java"])
    assert (output(result), result.stderr) == ("true\n", "")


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


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
def test_git_reads_another_users_repository(project):
    commit(project)
    subprocess.run(["chown", "-R", "4321", project.root], check=True)
    plain = project.unjailed(["git", "log"], env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"})
    assert "dubious ownership" in plain.stderr
    assert output(project.binder().execute("git", ["git", "log", "--format=%s"])) == "first\n"


def test_a_write_grant_on_jailbinds_own_installation_is_refused(project):
    assert project.jailed(["touch", "out/a"], 'extends = "process"\nwrite = ["out"]').ok
    result = project.jailed(["true"], f'extends = "process"\nwrite = ["{sys.prefix}"]')
    assert result.error == "jail_unavailable" and "Install jailbind outside" in result.detail
    assert sys.prefix not in result.detail and os.listdir(project.root) == ["out"]
