"""`{git_excludes}`, for a policy's own git commands: pathspecs that keep git away from every hidden file."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from jailbind.fs.paths import beneath
from jailbind.jail.spec import Profile
from jailbind.workspace import patterns, secrets
from jailbind.workspace.names import shipped

if TYPE_CHECKING:
    from jailbind.workspace.restrictions import Restrictions

_PLAIN = re.compile(r"[A-Za-z0-9_.-]+").fullmatch
# Each costs git a pattern for every character. Any beyond these are left out with the secrets.
_MOST_SPARED = 16
_COPIES = ("~", "#", ".bak", ".backup", ".old", ".orig", ".save")


def as_commits(revision: str) -> str:
    """A revision or a range that can name only commits. From a subtree, a hidden file would have another path."""
    parts = re.split(r"(\.\.\.?)", revision, maxsplit=1)
    return "".join(part if at & 1 else f"{part or 'HEAD'}^{{commit}}" for at, part in enumerate(parts))


@functools.cache
def _secret_globs() -> tuple[list[str], list[str]]:
    """Of names, and of paths. They are for the files that only git's history has; the others are known one by one."""
    clear = [entry.replace("%", "*") for entry in shipped("secrets")["clear"]]
    names = [entry for entry in clear if "/" not in entry] + [f"*.env{added}" for added in _COPIES]
    return names, [
        entry.rstrip("/") if entry.count("/") == 1 and entry[-1] == "/" else f"**/{entry}"
        for entry in clear
        if "/" in entry
    ]


def _all_but(words: set[str]) -> list[list[str]]:
    """Patterns, each as its tokens, that together match every text except these."""
    firsts = sorted({word[0] for word in words if word}, reverse=True)  # A hyphen last, where it is no range.
    found = [[f"[!{''.join(firsts)}]" if firsts else "?", "*"], *([] if "" in words else [[]])]
    for first in firsts:
        found += [[first, *rest] for rest in _all_but({word[1:] for word in words if word[:1] == first})]
    return found


def _sparing(glob: str, spared: list[str]) -> list[str]:
    """What `glob` matches, less these files. git cannot take back part of an exclusion."""
    if not spared:
        return [glob]
    names = sorted(filter(_PLAIN, {path.rpartition("/")[2] for path in spared}))[:_MOST_SPARED]
    if glob.endswith("*") and _PLAIN(start := glob[:-1]):
        rests = {name[len(start) :] for name in names if name.startswith(start)}
        return [start + "".join(tokens) for tokens in _all_but(rests)]
    if glob.startswith("*") and _PLAIN(end := glob[1:]):
        rests = {name[: -len(end)][::-1] for name in names if name.endswith(end)}
        return ["".join(reversed(tokens)) + end for tokens in _all_but(rests)]
    return []


def _by_name(globs: Iterable[str]) -> Callable[[str], object]:
    """Matches a path by its last part alone, in any case: a folder named like a secret hides nothing."""
    match = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", re.IGNORECASE | re.ASCII).match
    return lambda path: match(path.rpartition("/")[2])


def _by_path(globs: Iterable[str]) -> Callable[[str], object]:
    return patterns.matcher(list(globs))


def _shown(root: str, restrictions: "Restrictions", profile: Profile) -> list[str]:
    """The files that are not hidden, although a pattern may match them."""
    suspect, found = _by_name(_secret_globs()[0]), []
    for path, folder in restrictions.folders.items():
        if "suspect" not in folder.memo:
            folder.memo["suspect"] = list(filter(suspect, folder.files))
        found += [f"{path}/{name}" for name in (folder.files if profile.reveal else folder.memo["suspect"])]
    return [path[len(root) + 1 :] for path in found if beneath(path, root) and path not in restrictions.hidden]


def pathspecs(root: str, restrictions: "Restrictions", profile: Profile, cwd: str, history: bool) -> list[str]:
    shown = _shown(root, restrictions, profile)
    found = sorted(path[len(root) + 1 :] for path in restrictions.hidden if beneath(path, root))
    names = [
        part
        for glob in _secret_globs()[0]
        for part in _sparing(glob, [path.lower() for path in filter(_by_name([glob]), shown)])
    ]
    paths = [
        part
        for glob in (*_secret_globs()[1], *profile.hide)
        for part in _sparing(glob, list(filter(_by_path([glob]), shown)))
    ]
    if not history:
        # git tries every pattern on every file, which adds a quarter to a search.
        names = [glob for glob in names if any(map(_by_name([glob]), found))]
        paths = [glob for glob in paths if any(map(_by_path([glob]), found))]
    covered = _by_name(names), _by_path(paths), secrets.enters_git
    up = "../" * cwd[len(root) :].count("/")
    return [
        *(f":(exclude,glob,icase){up}**/{glob}" for glob in names),
        *(f":(exclude,glob){up}{patterns.anchored(glob)}{tail}" for glob in paths for tail in ("", "/**")),
        *(f":(exclude,literal){up}{path}" for path in found if not any(covers(path) for covers in covered)),
    ]
