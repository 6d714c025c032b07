"""What has changed in the workspace since a moment, such as the start of a test run. It only reads."""

import contextlib
import os
from collections.abc import Container, Iterator
from typing import NamedTuple

from jailbind.fs.files import read_small
from jailbind.workspace import patterns
from jailbind.workspace.drafts.overlay import join

_NOT_SOURCE = (".git", "__pycache__", "node_modules")
_MARKS_NOT_SOURCE = ("CACHEDIR.TAG", "pyvenv.cfg")
# The workspace is hostile, and a pattern with more could take very long to match. Leaving one out ignores less.
_MOST_STARS = 4


class _Ignores(NamedTuple):
    """One .gitignore. Any exception in it wins, whatever the order, so it never ignores more than git does."""

    folder: str
    ignored: patterns.Matcher
    excepted: patterns.Matcher


def _ignores(root: str, folder: str) -> _Ignores:
    lines = (read_small(f"{root}/{folder}/.gitignore") or b"").decode("utf-8-sig", "replace").splitlines()

    def matcher(wanted: list[str]) -> patterns.Matcher:
        return patterns.matcher(p for p in wanted if p.count("*") <= _MOST_STARS and not patterns.problem_with(p))

    return _Ignores(folder, matcher(lines), matcher([line[1:] for line in lines if line.startswith("!")]))


def _is_ignored(path: str, is_folder: bool, rules: tuple[_Ignores, ...]) -> bool:
    named = [(each, path[len(each.folder) :].lstrip("/")) for each in rules]
    return any(each.ignored(name, is_folder) for each, name in named) and not any(
        each.excepted(name, is_folder) for each, name in named
    )


def changed_since(root: str, moment_ns: int, skipped: Container[str]) -> Iterator[str]:
    """Files that git does not ignore, and then folders that have gained or lost a name, each with a slash.

    It goes by ctime, which no program can set. `skipped` has absolute paths.
    """
    waiting: list[tuple[str, tuple[_Ignores, ...]]] = [("", ())]
    folders = []
    while waiting:
        folder, rules = waiting.pop()
        # What goes meanwhile shows in its folder's time, and no test could read what cannot be read here.
        with contextlib.suppress(OSError), os.scandir(f"{root}/{folder}") as listing:
            entries = {entry.name: entry for entry in listing}
            if folder and not entries.keys().isdisjoint(_MARKS_NOT_SOURCE):
                continue
            rules += (_ignores(root, folder),) if ".gitignore" in entries else ()
            folders += [f"{folder or '.'}/"] * (os.lstat(f"{root}/{folder}").st_ctime_ns > moment_ns)
            for name, entry in sorted(entries.items()):
                path, is_folder = join(folder, name), entry.is_dir(follow_symlinks=False)
                is_of_note = is_folder or entry.stat(follow_symlinks=False).st_ctime_ns > moment_ns
                if not is_of_note or name in _NOT_SOURCE or f"{root}/{path}" in skipped:
                    continue
                if _is_ignored(path, is_folder, rules):
                    continue
                if is_folder:
                    waiting.append((path, rules))
                else:
                    yield path
    yield from folders
