"""The workspace's files as git sees them: tracked, or untracked and not ignored, with those of inner repositories."""

import functools
import os
import re
import weakref
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from jailbind.fs.paths import ancestors, beneath
from jailbind.fs.programs import Stamp, stamp
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved
from jailbind.result import few
from jailbind.tools.call import Call
from jailbind.tools.git import drafted
from jailbind.tools.git.session import Git, literal
from jailbind.workspace.git import repository
from jailbind.workspace.git.repository import Repository
from jailbind.workspace.git.snapshot import Snapshot, snapshot
from jailbind.workspace.spelling import shown
from jailbind.workspace.workspace import Workspace

UNKNOWN = "there is no such path, or git ignores it; `path` takes no wildcards"
_IGNORED = "files that git ignores were left out; to take them in, set include_ignored"
# Past this many changed names, listing everything again is as quick.
_MOST_RELISTED = 50
# The workspace itself, and the names that tell git about other files.
_DECIDES = re.compile(r"\A\Z|(?:\A|/)\.git(?:ignore|modules)?(?:/|\Z)")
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
    not_checked_out: list[str] = field(default_factory=list)
    warnings: str = ""
    # What a search has found out about the files that have not changed since.
    is_utf8: dict[str, bool] = field(default_factory=dict)
    # What it was made from, beside the names in the workspace.
    sources: list[tuple[Repository, Snapshot]] = field(default_factory=list)

    def says_the_same(self, other: "Listing") -> bool:
        return vars(self) | {"is_utf8": None} == vars(other) | {"is_utf8": None}


# Compared by identity, so that what is worked out from one can be kept.
@dataclass(frozen=True, eq=False)
class Scope:
    path: str
    names: list[str]
    listing: Listing
    with_ignored: bool = False

    @property
    def is_utf8(self) -> dict[str, bool]:
        return self.listing.is_utf8


class _Kept(NamedTuple):
    listing: Listing
    present: frozenset[str]
    mark: int
    surroundings: object
    # What the draft held: its entries, and the part of them that bears on the list.
    entries: Mapping[str, object]
    outline: frozenset[tuple[str, object]]


# None after a first call that listed only its own path.
_kept: "weakref.WeakKeyDictionary[Workspace, _Kept | None]" = weakref.WeakKeyDictionary()


def _add(listing: Listing, git: Git, paths: Collection[str], with_ignored: bool) -> None:
    words = ["ls-files", "-z", "-v", "--stage", "--deleted", "--others", *["--exclude-standard"] * (not with_ignored)]
    records, errors, overlay = drafted.listing(git, [*words, "--", *map(literal, sorted(paths))])
    base = f"{git.call.workspace.root}/{git.folder}"
    untracked = [record[2:] for record in records if record[0] == "?"]
    files, submodules, gone = {name for name in untracked if name[-1] != "/"}, set(), set()
    for record in (record for record in records if record[0] != "?"):
        state, mode, name = record[0], record[2:8], record.partition("\t")[2]
        if state in "Rr":
            gone.add(name)
        elif mode == _SUBMODULE:
            submodules.add(f"{name}/")
        elif state in "Ss" and not os.path.lexists(base + name):
            listing.not_checked_out.append(git.folder + name)
        else:
            files.add(name)
            if state in "Ssh":
                listing.overlooked.append(git.folder + name)
            if mode == _LINK:
                listing.links.append(git.folder + name)
    inner = sorted(submodules.union(name for name in untracked if name[-1] == "/"))
    if overlay and overlay.entries:
        own, removed = drafted.effect(git, overlay, paths, files, inner)
        new = own - files if with_ignored else drafted.unignored(git, own - files)
        files, gone, untracked = files | new, (gone - own) | removed, _sorted([*{*untracked, *new} - removed])
        listing.links = [name for name in listing.links if name not in overlay.entries]
    listing.names += [git.folder + name for name in files - gone]
    listing.untracked[git.folder], listing.submodules[git.folder] = untracked, sorted(submodules)
    listing.sources.append((git.repository, git.snapshot))
    listing.warnings += errors
    for folder in inner:
        if f"{os.path.realpath(base + folder)}/" == base + folder and os.path.isdir(base + folder):
            _add(listing, Git(git.call, git.folder + folder), ["."], with_ignored)


def _sorted(names: list[str]) -> list[str]:
    return sorted(names, key=None if "".join(names).isascii() else os.fsencode)


def _listed(call: Call, path: str, with_ignored: bool) -> Listing:
    listing, (git, inner) = Listing(), Git.around(call, path)
    _add(listing, git, [inner], with_ignored)
    listing.names = _sorted(listing.names)
    return listing


def _surroundings(workspace: Workspace) -> tuple[Repository | None, list[Stamp]]:
    found = repository.find(workspace.root)
    above = [folder for folder in ancestors(workspace.root) if found and beneath(folder, found.top)]
    return found, [stamp(f"{folder}/.gitignore") for folder in above]


def _relisted(call: Call, old: Listing, changed: set[str]) -> Listing | None:
    """The list with these paths looked at again. None where a change can reach further than its own path."""
    inner = [folder[:-1] for folder in old.untracked if folder] + [name[:-1] for name in old.submodules[""]]
    reaches_far = any(
        _DECIDES.search(name) or any(beneath(name, folder) or beneath(folder, name) for folder in inner)
        for name in changed
    )
    if len(changed) > _MOST_RELISTED or reaches_far or old.not_checked_out or old.warnings:
        return None
    _add(part := Listing(), Git(call), changed, with_ignored=False)
    if part.sources != old.sources[:1] or part.warnings:
        return None
    folders = tuple(f"{name}/" for name in changed)

    def merged(before: list[str], now: list[str]) -> list[str]:
        return _sorted([name for name in before if name not in changed and not name.startswith(folders)] + now)

    new = replace(
        old,
        names=merged(old.names, part.names),
        untracked=old.untracked | {"": merged(old.untracked[""], part.untracked[""])},
        overlooked=merged(old.overlooked, part.overlooked),
        links=merged(old.links, part.links),
        is_utf8={name: known for name, known in old.is_utf8.copy().items() if not name.startswith(folders)},
    )
    return old if vars(new) == vars(old) else new


def _has_same_sources(listing: Listing) -> bool:
    try:
        return all(snapshot(found) is taken for found, taken in listing.sources)
    except OSError:
        return False  # An inner repository was moved or removed.


def _updated(call: Call, kept: _Kept, now: _Kept, touched: set[str]) -> Listing | None:
    root, listing = call.workspace.root, kept.listing
    if kept.surroundings != now.surroundings or not _has_same_sources(listing):
        return None
    names = {path[len(root) + 1 :] for path in touched}
    edited = {name for name, _ in kept.entries.items() ^ now.entries.items()}
    for name in names | edited:
        listing.is_utf8.pop(name, None)
    # An edit to a listed file leaves the list as it is.
    changed = {
        name for name in names if name not in kept.present or _DECIDES.search(name) or not _is_file(f"{root}/{name}")
    }
    changed.update(name for name, _ in kept.outline ^ now.outline)
    return _relisted(call, listing, changed) if changed else listing


def _is_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def whole(call: Call, fresh: bool = False) -> Listing:
    """Kept between calls, because finding the untracked files takes longer than a search."""
    workspace = call.workspace
    kept, overlay = _kept.get(workspace), workspace.draft and workspace.draft.overlay()
    changes = workspace.changes_since(kept.mark if kept else None, call.secrecy)
    of_draft = (overlay.entries, overlay.outline) if overlay else ({}, frozenset())
    now = _Kept(Listing(), frozenset(), changes.mark, _surroundings(workspace), *of_draft)
    listing = _updated(call, kept, now, changes.paths) if kept and changes.paths is not None and not fresh else None
    listing = listing or _listed(call, ".", with_ignored=False)
    if fresh and kept and changes.paths == set() and kept[3:] == now[3:] and listing.says_the_same(kept.listing):
        listing = kept.listing  # What was worked out from it still holds.
    present = kept.present if kept and listing is kept.listing else frozenset(listing.names)
    _kept[workspace] = now._replace(listing=listing, present=present)
    call.warn(listing.warnings)
    return listing


def within(names: list[str], path: str) -> list[str]:
    start = f"{path}/"
    return names if path == "." else [name for name in names if name == path or name.startswith(start)]


@functools.lru_cache(8)
def _part(listing: Listing, path: str) -> Scope:
    return Scope(path, within(listing.names, path), listing)


def caveats(call: Call, scope: Scope) -> Iterator[str]:
    """Notes for when nothing is found."""
    listing = scope.listing
    if not scope.with_ignored and scope.names != [scope.path]:
        yield _IGNORED
    untracked = (folder + name for folder, names in listing.untracked.items() for name in names)
    links = listing.links + [name for name in untracked if os.path.islink(f"{call.workspace.root}/{name}")]
    if links := within(links, scope.path):
        yield f"links were not followed, unless given as `path`: {few(map(shown, links), 5)}"


def is_unknown(call: Call, path: str) -> bool:
    return path != "." and not within(whole(call).names, path)


def submodules(git: Git, path: str) -> Iterator[tuple[str, Git]]:
    """Those of this repository that are checked out and lie in `path`, each with its name."""
    for folder in within(whole(git.call).submodules.get(git.folder, []), path):
        if (inner := Git(git.call, git.folder + folder)).repository.own:
            yield folder[:-1], inner


def _unignored(call: Call, path: str, fresh: bool) -> Scope:
    # The first call may be the only one, as on the command line, so it lists no more than it needs.
    if path != "." and call.workspace not in _kept:
        _kept[call.workspace] = None
        return _part(_listed(call, path, with_ignored=False), path)
    return _part(whole(call, fresh), path)


def scope(call: Call, fresh: bool = False) -> Scope:
    """The files that the call's `path` and `include_ignored` ask for. A path that git ignores is taken as it is."""
    path = call.values["path"]
    if call.values.get("include_ignored") or not ((found := _unignored(call, path, fresh)).names or path == "."):
        listing = _listed(call, path, with_ignored=True)
        found = Scope(path, listing.names, listing, with_ignored=True)
    if absent := within(found.listing.not_checked_out, path):
        call.notes.append(f"left out, because this sparse checkout lacks them: {few(map(shown, absent), 3)}")
    return found


def hidden(call: Call) -> frozenset[str]:
    """The files and folders on disk that no tool may read."""
    root, paths = f"{call.workspace.root}/", call.workspace.restrictions(call.secrecy).hidden
    names = (path[len(root) :] for path in paths if path.startswith(root))
    # The draft may have been written under a policy that hides less.
    own = filter(call.secrecy.hides, call.drafted)
    return frozenset(name for name in (*names, *own) if not name.startswith(".git/"))


def start_of(call: Call, name: str) -> bytes:
    """A file's first four bytes, which decide no more than the wording of a note."""
    if call.workspace.draft and name in call.drafted:
        return (call.workspace.draft.read(name) or b"")[:4]
    try:
        path = os.fsencode(f"{call.workspace.root}/{name}")
        with open(open_resolved(path, os.O_RDONLY | os.O_NONBLOCK, RESOLVE_NO_SYMLINKS), "rb", buffering=0) as file:
            return file.read(4) or b""
    except OSError:
        return b""
