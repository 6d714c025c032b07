import sys

import pytest
from support import REPOSITORY

from jailbind.cli import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_is_in_the_manual(capsys, name):
    with pytest.raises(SystemExit) as stop:
        main([name, "--help"])
    assert stop.value.code == 0
    assert capsys.readouterr().out.startswith(f"usage: jailbind {name} ")
    assert f"`{name}" in (REPOSITORY / "docs/command-line.md").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "make one call"),
        (("cal",), "invalid choice: 'cal'"),
        (("--json", "table"), "the command comes first"),
        (("table", "--\x1b[2J"), r"unrecognized arguments: --\x1b[2J"),
        (("table", "--allow", ""), "expected tool ids such as 1,2,3"),
        (("table", "--policy", "absent.toml"), "absent.toml: No such file"),
        (("table", "--workspace", "/"), "cannot be a workspace"),
        (("call", "read_repo_file", "README.md"), "is not NAME=VALUE"),
        (("call", "read_repo_file", "path=a", "path=b"), "path is given twice"),
        (("run", "absent.jsonl"), "absent.jsonl: No such file"),
        (("run", "."), "Is a directory"),
        (("trust",), "has no jailbind.toml"),
        (("doctor", "--workspace", "absent"), "is not a folder"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(project, words, message):
    done = project.cli(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_repeated_call_imports_no_library(project):
    command = [sys.executable, "-I", "-X", "importtime", "-m", "jailbind", "call", "list_repo_dir"]
    project.unjailed(command, check=True)
    imported = {line.rpartition("|")[2].strip() for line in project.unjailed(command).stderr.splitlines()}
    assert "jailbind.binder" in imported
    assert not imported & {"cattrs", "psutil", "pyseccomp", "asyncio", "subprocess", "shutil"}
