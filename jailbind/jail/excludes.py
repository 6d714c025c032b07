"""Pathspecs that keep git away from every hidden file, and from those that only its history has."""

import re

from jailbind.jail import secrets
from jailbind.jail.marks import Marks
from jailbind.jail.spec import Profile
from jailbind.places import beneath

_PLAIN = re.compile(r"[A-Za-z0-9_.-]+").fullmatch
# Each costs git a pattern for every character. Any beyond these are left out with the secrets.
_MOST_SPARED = 16


def _all_but(words: set[str]) -> list[list[str]]:
    """Patterns, each as its tokens, that together match every text except these."""
    firsts = sorted({word[0] for word in words if word}, reverse=True)  # A hyphen last, where it is no range.
    found = [[f"[!{''.join(firsts)}]" if firsts else "?", "*"], *([] if "" in words else [[]])]
    for first in firsts:
        found += [[first, *rest] for rest in _all_but({word[1:] for word in words if word[:1] == first})]
    return found


def _sparing(glob: str, shown: list[str]) -> list[str]:
    """What `glob` matches, less the files that are shown. git cannot take back part of an exclusion."""
    if not (spared := list(filter(secrets.compile_globs([glob]).fullmatch, shown))):
        return [glob]
    names = sorted(filter(_PLAIN, {path.rpartition("/")[2] for path in spared}))[:_MOST_SPARED]
    if glob.endswith("*") and _PLAIN(start := glob[:-1]):
        rests = {name[len(start) :] for name in names if name.startswith(start)}
        return [start + "".join(tokens) for tokens in _all_but(rests)]
    if glob.startswith("*") and _PLAIN(end := glob[1:]):
        rests = {name[: -len(end)][::-1] for name in names if name.endswith(end)}
        return ["".join(reversed(tokens)) + end for tokens in _all_but(rests)]
    return []


def pathspecs(root: str, marks: Marks, profile: Profile, cwd: str, history: bool) -> list[str]:
    hidden = marks.hidden
    shown = [
        f"{path}/{name}"[len(root) + 1 :]
        for path, folder in marks.folders.items()
        if beneath(path, root)
        for name in folder.files
        if (".env" in name or profile.reveal) and f"{path}/{name}" not in hidden
    ]
    globs = [
        secrets.anchored(part) for glob in (*secrets.COMMON_GLOBS, *profile.hide) for part in _sparing(glob, shown)
    ]
    found = sorted(path[len(root) + 1 :] for path in hidden if beneath(path, root))
    if not history:
        # git tries every pattern on every file, which adds a quarter to a search.
        globs = [glob for glob in globs if any(map(secrets.compile_globs([glob]).fullmatch, found))]
    matched = secrets.compile_globs(globs).fullmatch
    up = "../" * cwd[len(root) :].count("/")
    return [
        *(f":(exclude,glob){up}{glob}{tail}" for glob in globs for tail in ("", "/**")),
        *(f":(exclude,literal){up}{path}" for path in found if not (matched(path) or secrets.enters_git(path))),
    ]
