"""A pattern means what git takes it to mean, or is a load error."""

import random
import subprocess

import pytest

from jailbind import PolicyError
from jailbind.workspace import patterns

PIECES = ["a", "b", "1", "*", "**", "?", "/", "/", "[ab]", "[!a]", "[[:digit:]]", r"\ ", " ", r"\#", r"\*", "[a-b]"]
FILES = ["a/a/a", "a/a/b1", "a/b", "a/1", "b", "ab", "a b", "#a", "*", "1/a/b/a", "1/b", "a "]


def test_patterns_match_what_they_match_for_git(project):
    chance = random.Random(0)
    written = {"".join(chance.choices(PIECES, k=chance.randint(1, 5))) for _ in range(400)}
    # git itself reads ** in two ways when it is not a whole step.
    accepted = sorted(
        p for p in written if not patterns.problem_with(p) and all("**" not in s or s == "**" for s in p.split("/"))
    )
    assert len(accepted) > 200
    project.git("init", "-q")
    for number, pattern in enumerate(accepted):
        project.write(f"{number}/.gitignore", pattern.encode() + b"\n")
    asked = [(number, name) for number in range(len(accepted)) for name in FILES]
    paths = "".join(f"{number}/{name}\0" for number, name in asked)
    command = ["git", "check-ignore", "--stdin", "-z"]
    ignored = subprocess.run(command, cwd=project.root, input=paths, text=True, capture_output=True).stdout.split("\0")
    matchers = [patterns.matcher([pattern]) for pattern in accepted]
    assert [(accepted[n], name) for n, name in asked if matchers[n](name) != (f"{n}/{name}" in ignored)] == []


@pytest.mark.parametrize(
    "pattern", ["!a", "#a", "./a", "../a", "~/a", "a//b", "/", "a\\", "a[", "[[:no:]]", "*.{key,pem}", "{workspace}/a"]
)
@pytest.mark.parametrize("key", ["hide", "unprotect"])
def test_a_pattern_that_would_not_do_what_it_says_is_a_load_error(project, key, pattern):
    with pytest.raises(PolicyError, match=key):
        project.binder(f"{key} = ['{pattern}']")


def test_a_pattern_matches_however_its_accents_are_composed():
    assert patterns.matcher(["caf\u00e9/"])("cafe\u0301/notes") and patterns.matcher(["cafe\u0301"])("caf\u00e9")
