"""The built-in tool `git_status`."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from jailbind.tools.call import Answer, Call
from jailbind.tools.git import files
from jailbind.tools.git.hidden import is_as_staged
from jailbind.tools.git.session import Git, literal
from jailbind.workspace.git import config
from jailbind.workspace.spelling import shown

_UNDER_WAY = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_MARKERS = {
    "rebase-merge": "rebase",
    "rebase-apply/rebasing": "rebase",
    "rebase-apply/applying": "`git am`",
    "BISECT_LOG": "bisection",
}


class Entry(NamedTuple):
    state: str
    # Two for a rename or a copy: the old name, then the new.
    names: list[str]


def _under_way(git: Git) -> Iterator[str]:
    yield from (what for name, what in _UNDER_WAY.items() if name.encode() in git.snapshot.refs)
    markers = (what for name, what in _MARKERS.items() if os.path.exists(f"{git.repository.own}/{name}"))
    yield from dict.fromkeys(markers)


def _entries(git: Git, path: str) -> tuple[str, list[Entry]]:
    prefix = git.repository.prefix
    only = [literal(path)] if prefix or path != "." else []
    ran = git.compare("status", ["--short", "--branch", "-z", "--", *only])
    git.call.main = git.call.main or ran
    branch, *rest = os.fsdecode(ran.output).split("\0")[:-1]
    entries, records = [], iter(rest)
    withholds = git.call.workspace.restrictions(git.call.secrecy).withholds
    for record in records:
        # With -z, names are from the repository's top, and a rename's old name follows its new one.
        names = [next(records, ""), record[3:]] if set(record[:2]) & set("RC") else [record[3:]]
        state, names = record[:2], [name.removeprefix(prefix) for name in names]
        if state[1] == "M" and withholds(git.folder + names[-1]) and is_as_staged(git, names[-1]):
            state = f"{state[0]} "
        if state.strip():
            entries.append(Entry(state, [git.folder + name or "./" for name in names]))
    return branch, entries if git.sees_into_submodules else _with_submodules(git, path, entries)


def _with_submodules(git: Git, path: str, entries: list[Entry]) -> list[Entry]:
    """Marks those that hold changed files with `m`, and those that hold only untracked ones with `?`, as git does."""
    by_name = {(entry.state == "??", os.fsencode(entry.names[-1])): entry for entry in entries}
    for name, inner in files.submodules(git, path):
        key = False, os.fsencode(git.folder + name)
        state, names = by_name.get(key) or Entry("  ", [git.folder + name])
        if state[1] == " " and (states := {entry.state for entry in _entries(inner, ".")[1]}):
            by_name[key] = Entry(state[0] + ("?" if states <= {"??", " ?"} else "m"), names)
    return [by_name[key] for key in sorted(by_name)]


def answer(call: Call) -> Answer:
    git, path = Git.around(call, call.values["path"])
    git.require_repository()
    branch, entries = _entries(git, path)
    lines = [f"{shown(branch)}\n", *(f"{state} {' -> '.join(map(shown, names))}\n" for state, names in entries)]
    withholds = call.workspace.restrictions(call.secrecy).withholds
    withheld = [names[-1] for _, names in entries if withholds(names[-1])]
    if any(state[1] in "m?" and state != "??" for state, _ in entries):
        call.notes.append("for the changes inside a submodule, give it as `path`")
    call.notes += [f"a {what} is in progress" for what in _under_way(git)]
    wanted = config.last([*git.snapshot.user, *git.snapshot.local], "status.showuntrackedfiles")
    if wanted is not None and not config.is_true(wanted):
        call.notes.append("git is set up to leave out untracked files; git_diff shows them")
    if not entries and files.is_unknown(call, call.values["path"]):
        call.notes.append(files.UNKNOWN)
    return Answer(call.page(lines), withheld)
