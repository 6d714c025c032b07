"""The built-in tool `git_status`."""

import os
from collections.abc import Iterator

from jailbind.result import Result
from jailbind.tools import paging
from jailbind.tools.call import Call
from jailbind.tools.git.session import Git, literal
from jailbind.workspace.spelling import shown

_UNDER_WAY = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}


def _under_way(git: Git) -> Iterator[str]:
    yield from (what for name, what in _UNDER_WAY.items() if name.encode() in git.snapshot.refs)
    if any(os.path.isdir(f"{git.repository.own}/rebase-{kind}") for kind in ("merge", "apply")):
        yield "rebase"


def answer(call: Call) -> Result:
    git, path = Git.around(call, call.values["path"])
    git.require_repository()
    prefix = git.repository.prefix
    only = [literal(path)] if prefix or path != "." else []
    output = git.compare("status", ["--short", "--branch", "-z", "--", *only]).output
    branch, *rest = os.fsdecode(output).split("\0")[:-1]
    lines, withheld, records = [f"{shown(branch)}\n"], [], iter(rest)
    withholds = call.workspace.restrictions(call.secrecy).withholds
    for record in records:
        state = record[:2]
        # With -z, names are from the repository's top, and a rename's old name follows its new one.
        names = [next(records, ""), record[3:]] if set(state) & set("RC") else [record[3:]]
        names = [git.folder + name.removeprefix(prefix) or "./" for name in names]
        lines.append(f"{state} {' -> '.join(map(shown, names))}\n")
        if state[1] == "M" and withholds(names[-1]):
            withheld.append(names[-1])
    if withheld:
        call.notes.append("a withheld file counts as modified once its time has changed")
    call.notes += [f"a {what} is in progress" for what in _under_way(git)]
    return call.result(paging.page(lines, call.values["offset"], call.notes), withheld)
