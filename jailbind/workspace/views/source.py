"""What a copy should hold: the workspace less what is hidden, with bulk linked and a draft laid over it."""

import functools
import os
import stat
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple, Protocol

from jailbind.fs.change import FOLDER, is_file
from jailbind.fs.listing import Folder
from jailbind.fs.paths import beneath
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved
from jailbind.workspace.drafts.overlay import Overlay, join, parents
from jailbind.workspace.git import gitdata

# Says what one entry of a copy is made from. An entry is made again when its origin is no longer equal.
#   (FILE, inode, ctime, size)   the workspace's file        (BLOB, digest, mode)    the draft's file
#   (LINK, text)                 a symbolic link             (TEXT, content, mode)   a file with this content
#   (DIR, treatment, mode)       a folder                    (SEALED, size, mtime, mode)   see `Source._hidden`
#   (OWN,)                       left to the private git folder
Origin = tuple[Any, ...]
FILE, BLOB, LINK, TEXT, DIR, SEALED, OWN = "file", "blob", "link", "text", "dir", "sealed", "own"

# How a folder is treated: copied, made as a folder of links, replaced by one link, or left out.
COPIED, MIRRORED, LINKED, OMITTED = "copied", "mirrored", "linked", "omitted"
_VERSION_CONTROL = frozenset((".git", ".hg", ".jj", ".svn"))


class Rules(Protocol):
    """What the toolchain files say of copies, with the patterns compiled by the caller."""

    @property
    def link_holding(self) -> tuple[str, ...]: ...
    @property
    def mirror(self) -> tuple[str, ...]: ...
    @property
    def mirror_own(self) -> tuple[str, ...]: ...
    @property
    def omit(self) -> tuple[str, ...]: ...
    @property
    def omit_holding(self) -> tuple[str, ...]: ...


class Shape(NamedTuple):
    """What makes one kind of copy differ from another. Paths are relative, and the tests take folders."""

    # Copies with the same key serve any tool.
    key: str
    writable: bool
    rules: Rules
    is_dependency: Callable[[str], bool]
    # What the profile wants as one link.
    is_linked: Callable[[str], bool]
    is_kept: Callable[[str], bool]
    # Dependencies and caches are copied like all else.
    is_whole: bool = False
    # Write grants, which must lead to the real thing.
    written: frozenset[str] = frozenset()


class Tracking(Protocol):
    """What git knows of an absolute path, and whether a relative one is hidden by its name."""

    def is_tracked(self, path: str) -> bool: ...
    def hides(self, path: str) -> bool: ...
    def fixture(self, path: str) -> tuple[bytes, int] | None: ...


class Source:
    """One moment of the workspace and the draft. Folders are named by relative paths, and the top by ""."""

    def __init__(
        self,
        shape: Shape,
        copy_root: str,
        listings: Mapping[str, Folder],
        hidden: Set[str],
        overlay: Overlay,
        tracking: Tracking,
        has_own_git: bool = False,
    ) -> None:
        self.shape = shape
        self.root = overlay.root
        self.hidden = hidden
        self.overlay = overlay
        self.tracking = tracking
        # Whether the workspace's `.git` gives way to a private one.
        self.has_own_git = has_own_git
        # By inode, the folders with a file that can change unannounced, through another of its names.
        self.unannounced: dict[int, set[str]] = {}
        self.folder_count = len(listings)
        self._copy_root = copy_root
        self._listings = listings
        self._treatments = {"": COPIED}

    def real(self, path: str) -> str:
        return f"{self.root}/{path}" if path else self.root

    def open_real(self, folder: str) -> int:
        # Another call may have put a link in a folder's place since it was listed.
        return open_resolved(os.fsencode(self.real(folder)), os.O_PATH | os.O_DIRECTORY, RESOLVE_NO_SYMLINKS)

    def origins(self, folder: str, treatment: str) -> dict[str, Origin]:
        found: dict[str, Origin] = {}
        self._treatments[folder] = treatment
        listing = self._listings.get(self.real(folder))
        entry = self.overlay.entries.get(folder)
        if listing and not (entry and FOLDER not in (entry.base, entry.now)):
            try:
                fd = self.open_real(folder)
            except OSError:
                pass  # It has gone since it was listed, which the next update hears of.
            else:
                try:
                    found = self._workspace_origins(folder, listing, fd)
                finally:
                    os.close(fd)
        if folder == "" and self.has_own_git:
            found[".git"] = (OWN,)
        for name in self.overlay.names.get(folder, ()):
            is_closed = self.real(path := join(folder, name)) in self.hidden or name in _VERSION_CONTROL
            if not is_closed and (origin := self._drafted(path, found.pop(name, None))):
                found[name] = origin
        return found

    def _workspace_origins(self, folder: str, listing: Folder, fd: int) -> dict[str, Origin]:
        found: dict[str, Origin | None] = {}
        real, is_copied, lstat = self.real(folder), self._treatments[folder] == COPIED, os.lstat
        for name in listing.files:
            # Environments and caches have git ignore them from within, and git reads no such file through a link.
            if not is_copied and name != ".gitignore":
                found[name] = (LINK, f"{real}/{name}")
                continue
            try:
                status = lstat(name, dir_fd=fd)
            except FileNotFoundError:
                continue
            found[name] = (FILE, status.st_ino, status.st_ctime_ns, status.st_size)
            if status.st_nlink > 1:
                self.unannounced.setdefault(status.st_ino, set()).add(folder)
        for name, text in listing.links.items():
            found[name] = (LINK, self._link_text(real, name, text)) if text else None
        for name in listing.folders:
            found[name] = self._folder_origin(join(folder, name), fd)
        for path in self.shape.written:
            if path.rpartition("/")[0] == folder:
                found[path.rpartition("/")[2]] = (LINK, self.real(path))
        if ".git" in listing.files and (data := gitdata.linked_folder(f"{real}/.git")):
            # A submodule's `.git` file gives a relative path, which from the copy leads nowhere.
            found[".git"] = (TEXT, b"gitdir: %s\n" % os.fsencode(data), 0o644)
        for name in self._hidden_names.get(real, ()):
            if name in found:
                found[name] = self._hidden(f"{real}/{name}", name in listing.files and is_copied)
        return {name: origin for name, origin in found.items() if origin}

    @functools.cached_property
    def _hidden_names(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for path in self.hidden:
            folder, _, name = path.rpartition("/")
            names.setdefault(folder, []).append(name)
        return names

    def _hidden(self, path: str, is_copied_file: bool) -> Origin | None:
        if self.shape.writable:
            fixture = self.tracking.fixture(path) if is_copied_file else None
            return fixture and (TEXT, *fixture)
        try:
            status = os.lstat(path)
        except OSError:
            return None
        if not is_copied_file:
            return (LINK, path)
        # As in the workspace: it is listed, git can tell whether it has changed, and it cannot be opened.
        return (SEALED, status.st_size, status.st_mtime_ns, status.st_mode & stat.S_IXUSR)

    def _link_text(self, folder: str, name: str, text: str) -> str:
        """What makes a link's copy lead to the same place, or to that place's copy."""
        target = os.path.normpath(os.path.join(folder, text))
        if not beneath(target, self.root):
            # A committed link stays as git knows it, and leads through the folders above the copy.
            is_kept = text[0] == "/" or self.tracking.is_tracked(f"{folder}/{name}")
            return text if is_kept else os.path.join(folder, text)
        return self._copy_root + text[len(self.root) :] if beneath(text, self.root) else text

    def _folder_origin(self, path: str, parent: int) -> Origin | None:
        treatment = self._treatment(path)
        if treatment in (LINKED, OMITTED) and path in self.overlay.names:
            treatment = MIRRORED
        if treatment in (LINKED, OMITTED):
            return (LINK, self.real(path)) if treatment == LINKED else None
        try:
            return (DIR, treatment, os.lstat(path.rpartition("/")[2], dir_fd=parent).st_mode & 0o777 | 0o700)
        except FileNotFoundError:
            return None

    def _treatment(self, path: str) -> str:
        shape, rules = self.shape, self.shape.rules
        parent, _, name = path.rpartition("/")
        listing = self._listings.get(self.real(path))
        # Tools write these, so a writable copy has its own.
        disposable = OMITTED if shape.writable else MIRRORED
        if self._treatments[parent] == MIRRORED:
            if name in rules.mirror_own and shape.writable:
                return OMITTED
            # Only a folder with links in it can lead to a monorepo's own packages.
            is_group = parent.rpartition("/")[2] in rules.mirror and name[0] in "@."
            return MIRRORED if is_group and listing and listing.links else LINKED
        if not listing or name in _VERSION_CONTROL or shape.is_linked(path):
            return LINKED
        if shape.is_whole:
            return COPIED
        if name in rules.mirror or shape.is_dependency(path) or self._holds(path, listing, rules.link_holding):
            # One link to the whole would not be a folder to git's ignore rules, and would leave nowhere to write.
            treatment = MIRRORED
        elif name in rules.omit or "CACHEDIR.TAG" in listing.files:
            treatment = disposable
        elif self._holds(path, listing, rules.omit_holding) and shape.is_kept(path):
            treatment = disposable  # A build folder that records where the workspace is, and is of no use in a copy.
        else:
            return COPIED
        return COPIED if name not in rules.omit and self._is_tracked(path) else treatment

    def _holds(self, path: str, listing: Folder, signs: tuple[str, ...]) -> bool:
        by_name, real = _parsed(signs), self.real(path)
        for entries, beneath_any in (*by_name.get("", ()), *by_name.get(path.rpartition("/")[2], ())):
            places = [self._listings.get(f"{real}/{name}") for name in listing.folders] if beneath_any else [listing]
            for place in filter(None, places):
                if not (place.files.keys().isdisjoint(entries) and place.folders.keys().isdisjoint(entries)):
                    return True
        return False

    def _is_tracked(self, path: str) -> bool:
        """Whether the folder's content is committed, going by one file near its top."""
        real = self.real(path)
        for _ in range(4):
            if not (listing := self._listings.get(real)):
                break
            if name := min((name for name in listing.files if name[0] != "."), default=None):
                return self.tracking.is_tracked(f"{real}/{name}")
            real = f"{real}/{max(listing.folders, default='')}"
        return False

    def _drafted(self, path: str, beneath_draft: Origin | None) -> Origin | None:
        overlay = self.overlay
        entry = overlay.entries.get(path)
        if entry and is_file(entry.now):
            # It was written under another policy, or by a tool whose profile hides less.
            if self.tracking.hides(path):
                return None if self.shape.writable else (SEALED, 1, 0, 0)
            return (BLOB, entry.now, entry.shown_mode)
        is_folder = beneath_draft is not None and beneath_draft[0] == DIR
        if not entry and path not in overlay.implied:
            return beneath_draft
        if overlay.kind(path) != stat.S_IFDIR:
            return None
        treatment, mode = beneath_draft[1:] if beneath_draft and is_folder else (COPIED, 0o755)
        return (DIR, treatment, entry.shown_mode | 0o700 if entry and entry.mode is not None else mode)

    def folders_that_differ_from(self, earlier: "Source") -> set[str]:
        """Where the two can differ although the workspace announced no change."""
        start = len(self.root) + 1
        # What is committed for a hidden file changes with HEAD.
        hidden = self.hidden | earlier.hidden if self.shape.writable else self.hidden ^ earlier.hidden
        found = {path[start:].rpartition("/")[0] for path in hidden if beneath(path, self.root)}
        if self.has_own_git != earlier.has_own_git:
            found.add("")
        if self.overlay is not earlier.overlay:
            for path, _ in self.overlay.entries.items() ^ earlier.overlay.entries.items():
                found.update((path, *parents(path)))
        return found


@functools.cache
def _parsed(signs: tuple[str, ...]) -> dict[str, list[tuple[set[str], bool]]]:
    """Signs are "ENTRY", "FOLDER:ENTRY" or "FOLDER:*/ENTRY". By folder: the entries, without the star and with it."""
    found: dict[tuple[str, bool], set[str]] = {}
    for folder, _, entry in (sign.rpartition(":") for sign in signs):
        found.setdefault((folder, entry.startswith("*/")), set()).add(entry.removeprefix("*/"))
    return {name: [(found[key], key[1]) for key in found if key[0] == name] for name, _ in found}
