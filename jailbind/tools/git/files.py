"""The workspace's files as git sees them: tracked, or untracked and not ignored, with those of inner repositories."""

import functools
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jailbind.fs.paths import ancestors, beneath
from jailbind.fs.programs import Stamp, stamp
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved
from jailbind.result import few
from jailbind.tools.call import Call
from jailbind.tools.git.session import Git, literal
from jailbind.workspace.git import repository
from jailbind.workspace.git.repository import Repository
from jailbind.workspace.git.snapshot import Snapshot, snapshot
from jailbind.workspace.spelling import shown
from jailbind.workspace.workspace import Workspace

_IGNORED = "files that git ignores were left out; to take them in, set include_ignored"
_SUBMODULE, _LINK = "160000", "120000"


@dataclass(eq=False)
class Listing:
    """Names are relative to the workspace."""

    names: list[str] = field(default_factory=list)
    # By the folder of their repository, and relative to it. An inner repository is one name, ending with a slash.
    untracked: dict[str, list[str]] = field(default_factory=dict)
    # In the same way, and each ending with a slash.
    submodules: dict[str, list[str]] = field(default_factory=dict)
    # Those that are marked assume-unchanged or skip-worktree, and are on disk.
    overlooked: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    not_checked_out: int = 0
    warnings: str = ""
    # What it was made from, beside the names in the workspace.
    sources: list[tuple[Repository, Snapshot]] = field(default_factory=list)


# Compared by identity, so that what is worked out from one can be kept.
@dataclass(frozen=True, eq=False)
class Scope:
    path: str
    names: list[str]
    # Notes for when nothing is found.
    caveats: list[str]


class _Kept(NamedTuple):
    listing: Listing
    present: frozenset[str]
    mark: int
    surroundings: object


_kept: "weakref.WeakKeyDictionary[Workspace, _Kept]" = weakref.WeakKeyDictionary()


def _add(listing: Listing, git: Git, path: str, with_ignored: bool) -> None:
    words = ["ls-files", "-z", "-v", "--stage", "--deleted", "--others", *["--exclude-standard"] * (not with_ignored)]
    ran = git.run([*words, "--", literal(path)])
    records, base = os.fsdecode(ran.output).split("\0")[:-1], f"{git.call.workspace.root}/{git.folder}"
    untracked = [record[2:] for record in records if record[0] == "?"]
    files, submodules, gone = {name for name in untracked if name[-1] != "/"}, set(), set()
    for record in (record for record in records if record[0] != "?"):
        state, mode, name = record[0], record[2:8], record.partition("\t")[2]
        if state in "Rr":
            gone.add(name)
        elif mode == _SUBMODULE:
            submodules.add(f"{name}/")
        elif state in "Ss" and not os.path.lexists(base + name):
            listing.not_checked_out += 1
        else:
            files.add(name)
            if state in "Ssh":
                listing.overlooked.append(git.folder + name)
            if mode == _LINK:
                listing.links.append(git.folder + name)
    listing.names += [git.folder + name for name in files - gone]
    listing.untracked[git.folder], listing.submodules[git.folder] = untracked, sorted(submodules)
    listing.sources.append((git.repository, git.snapshot))
    listing.warnings += ran.errors
    for folder in sorted(submodules.union(name for name in untracked if name[-1] == "/")):
        if f"{os.path.realpath(base + folder)}/" == base + folder and os.path.isdir(base + folder):
            _add(listing, Git(git.call, git.folder + folder), ".", with_ignored)


def _listed(call: Call, path: str, with_ignored: bool) -> Listing:
    listing = Listing()
    _add(listing, *Git.around(call, path), with_ignored)
    listing.names.sort(key=None if "".join(listing.names).isascii() else os.fsencode)
    return listing


def _surroundings(workspace: Workspace) -> tuple[Repository | None, list[Stamp], object]:
    found = repository.find(workspace.root)
    above = [folder for folder in ancestors(workspace.root) if found and beneath(folder, found.top)]
    draft = workspace.draft
    return found, [stamp(f"{folder}/.gitignore") for folder in above], draft and draft.version


def _holds(kept: _Kept, root: str, touched: set[str] | None) -> bool:
    """Whether nothing but the content of listed files has changed."""
    if touched is None or any(snapshot(found) is not taken for found, taken in kept.listing.sources):
        return False
    names = (path[len(root) + 1 :] for path in touched)
    return all(
        name in kept.present and not name.endswith(".gitignore") and os.path.isfile(f"{root}/{name}") for name in names
    )


def whole(call: Call, fresh: bool = False) -> Listing:
    """Kept between calls, because finding the untracked files takes longer than a search."""
    workspace = call.workspace
    kept = _kept.get(workspace)
    changes, surroundings = workspace.changes_since(kept.mark if kept else None, call.secrecy), _surroundings(workspace)
    if not fresh and kept and kept.surroundings == surroundings and _holds(kept, workspace.root, changes.paths):
        _kept[workspace] = kept._replace(mark=changes.mark)
        call.warn(kept.listing.warnings)
        return kept.listing
    listing = _listed(call, ".", with_ignored=False)
    _kept[workspace] = _Kept(listing, frozenset(listing.names), changes.mark, surroundings)
    return listing


def within(names: list[str], path: str) -> list[str]:
    start = f"{path}/"
    return names if path == "." else [name for name in names if name == path or name.startswith(start)]


@functools.lru_cache(8)
def _part(listing: Listing, path: str) -> Scope:
    names = within(listing.names, path)
    caveats = [_IGNORED] * (names != [path])
    if links := within(listing.links, path):
        caveats.append(f"links were not followed: {few(map(shown, links), 5)}")
    if listing.not_checked_out:
        caveats.append(f"{listing.not_checked_out} tracked files are not in this sparse checkout")
    return Scope(path, names, caveats)


def submodules(git: Git, path: str) -> Iterator[tuple[str, Git]]:
    """Those of this repository that are checked out and lie in `path`, each with its name."""
    for folder in within(whole(git.call).submodules.get(git.folder, []), path):
        if (inner := Git(git.call, git.folder + folder)).repository.own:
            yield folder[:-1], inner


def scope(call: Call, fresh: bool = False) -> Scope:
    """The files that the call's `path` and `include_ignored` ask for. A path that git ignores is taken as it is."""
    path = call.values["path"]
    if not call.values.get("include_ignored") and ((part := _part(whole(call, fresh), path)).names or path == "."):
        return part
    call.searched = path
    return Scope(path, _listed(call, path, with_ignored=True).names, [])


def hidden(call: Call) -> frozenset[str]:
    """The files and folders on disk that no tool may read."""
    root, paths = f"{call.workspace.root}/", call.workspace.restrictions(call.secrecy).hidden
    names = (path[len(root) :] for path in paths if path.startswith(root))
    return frozenset(name for name in names if not name.startswith(".git/"))


def start_of(call: Call, name: str) -> bytes:
    """A file's first four bytes, which decide no more than the wording of a note."""
    try:
        path = os.fsencode(f"{call.workspace.root}/{name}")
        with open(open_resolved(path, os.O_RDONLY | os.O_NONBLOCK, RESOLVE_NO_SYMLINKS), "rb", buffering=0) as file:
            return file.read(4) or b""
    except OSError:
        return b""
