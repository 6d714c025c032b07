"""docs/audit.md says what the commands do."""

import re
import shlex

from support import REPOSITORY

from jailbind.audit import occasional

GUIDE = (REPOSITORY / "docs" / "audit.md").read_text()


def test_the_examples_run_as_shown(project, jb):
    project.write("README.md", "one\ntwo\n")
    project.write(".env", "A=1\n")
    blocks = "".join(re.findall(r"```console\n(.*?)```", GUIDE, re.DOTALL))
    examples = re.findall(r"^\$ jailbind (.*)\n((?:[^$].*\n|\n)*?)(?=\$|\Z)", blocks, re.MULTILINE)
    assert len(examples) == GUIDE.count("\n$ ")
    for command, shown in examples:
        done = jb(*shlex.split(command))
        expected, _, status = shown.partition("[exit ")
        # Which probes a program makes depends on the host's libc.
        printed = re.sub(r"(?m)^harmless .*\n", "", done.out).replace(str(project.root), "/repo")
        assert done.status == int(status[:1] or 0), (command, done.err)
        assert re.fullmatch(".*".join(map(re.escape, expected.strip().split("..."))), printed.strip(), re.DOTALL), (
            command
        )


def test_the_varying_syscalls_are_all_listed():
    section = GUIDE.partition("### Syscalls that vary between runs")[2].partition("\nFor a path")[0]
    assert set(re.findall(r"`(\w+)`", section)) == occasional.ALL
