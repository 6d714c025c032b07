"""A revision that a model gave, held to commits that a branch or a tag leads to."""

import re

from jailbind.errors import Refusal
from jailbind.tools.git.session import Git
from jailbind.workspace.git.excludes import as_commits

_UNREACHABLE = "revision names a commit that no branch or tag leads to, such as a stash"


def is_range(revision: str) -> bool:
    return ".." in revision or revision.endswith("^!")


def checked(git: Git, revision: str) -> str:
    if revision.startswith("-"):
        raise Refusal("invalid_arguments", "revision must not start with '-'")
    word = as_commits(f"{revision[:-1]}..{revision[:-2]}" if revision.endswith("^!") else revision)
    if re.search(r"(?i)[0-9a-f]{4}", revision):
        # An id also names what no reference does, and a stash can hold files that were never committed.
        heads = [name.decode() for name in git.snapshot.refs if name.endswith(b"_HEAD") and b"/" not in name]
        sides = re.split(r"\.\.\.?", word)
        if git.run(["rev-list", "--max-count=1", "--ignore-missing", *sides, "--not", "--all", *heads, "--"]).output:
            raise Refusal("invalid_arguments", _UNREACHABLE)
    return word
