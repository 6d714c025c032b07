"""Which repository a folder belongs to, and which of its pointers may be followed."""

import functools
import hashlib
import json
import os
from typing import NamedTuple

from jailbind.fs.files import read_small, replace_file
from jailbind.fs.locations import private_dir, state_dir
from jailbind.fs.paths import ancestors, beneath, real_path
from jailbind.fs.programs import Stamp, stamp
from jailbind.workspace.git import gitdata, indexfile

_LARGEST = 1 << 30
# git follows no longer chain of alternates.
_MOST_STORES = 64


class Repository(NamedTuple):
    """Paths are resolved."""

    top: str
    # The way from `top` to the folder that was asked about: empty, or with a slash at its end.
    prefix: str
    # This work tree's git folder, and the one that all work trees share. Often they are the same.
    own: str
    common: str
    # The folders of objects that may be read. Its own comes first.
    stores: tuple[str, ...]
    # The stores outside it that no person has trusted yet.
    untrusted: tuple[str, ...]


def data(folder: str, name: str) -> bytes | None:
    """A file in a git folder. Never through a link, or what is copied from there could be any file on the host."""
    path = f"{folder}/{name}"
    return read_small(path, _LARGEST) if os.path.exists(path) and real_path(path) == path else None


def index_files(own: str) -> list[str]:
    """The index, and the shared parts of a split one."""
    return [name for name in os.listdir(own) if name == "index" or name.startswith("sharedindex.")]


def oid_bytes(common: str) -> int:
    formats = gitdata.values(data(common, "config") or b"", (b"extensions",), b"objectformat")
    return 32 if formats[-1:] == ["sha256"] else 20


def trust_record(top: str) -> str:
    return os.path.join(state_dir(), "trust", f"git-{hashlib.sha256(os.fsencode(top)).hexdigest()}")


def _trusted(top: str) -> list[str]:
    try:
        return list(json.loads(read_small(trust_record(top)) or b"[]"))
    except (ValueError, TypeError):
        return []


def _git_folders(top: str) -> tuple[str, str] | None:
    dot_git = f"{top}/.git"
    own = real_path(dot_git) if os.path.isdir(dot_git) else gitdata.linked_folder(dot_git)
    if not own or not os.path.isfile(f"{own}/HEAD"):
        return None
    named = (data(own, "commondir") or b"").strip().replace(b"\0", b"")
    common = real_path(os.path.join(own, os.fsdecode(named))) if named else own
    return (own, common) if os.path.isdir(f"{common}/objects") else None


def _stores(common: str) -> list[str]:
    found = [real_path(f"{common}/objects")]
    for store in found:
        for line in (data(store, "info/alternates") or b"").replace(b"\0", b"").splitlines():
            other = real_path(os.path.join(store, os.fsdecode(line)))
            if other not in found and len(found) < _MOST_STORES and os.path.isdir(f"{other}/pack"):
                found.append(other)
    return found


def _pointers(top: str, own: str, common: str) -> list[str]:
    """The git data outside the work tree that nothing but the work tree's own content leads to."""
    inside = beneath(own, top) and beneath(common, top)
    # Data that points back was set up by whoever owns it.
    vouched = inside or (gitdata.outside_data(top) == common and beneath(own, common))
    folders = [] if vouched else list(dict.fromkeys((own, common)))
    return folders + [store for store in _stores(common) if not (beneath(store, top) or beneath(store, common))]


@functools.lru_cache(16)
def _tracks(own: str, common: str, prefix: str, _index: Stamp) -> bool:
    indexes = [data(own, name) or b"" for name in index_files(own)]
    start, size = os.fsencode(prefix), oid_bytes(common)
    return not indexes or any(name.startswith(start) for index in indexes for name, _ in indexfile.entries(index, size))


def _top(folder: str) -> str | None:
    top = next((path for path in ancestors(folder) if path and os.path.lexists(f"{path}/.git")), None)
    if top is None or top == folder:
        return top
    # A repository of dotfiles, or another user's, is around the folder only by accident.
    is_own = os.lstat(f"{top}/.git").st_uid in (os.geteuid(), os.stat(folder).st_uid)
    return top if is_own and not beneath(os.path.realpath(os.path.expanduser("~")), top) else None


def _located(folder: str) -> tuple[str, str, str, str] | None:
    if not (top := _top(folder)) or not (folders := _git_folders(top)):
        return None
    prefix = f"{folder}/"[len(top) + 1 :]
    if prefix and not _tracks(*folders, prefix, stamp(f"{folders[0]}/index")):
        return None
    return top, prefix, *folders


def untrusted(folder: str) -> list[str]:
    """The git data elsewhere that the folder's repository points to, and that stays closed until it is trusted."""
    if not (located := _located(folder)):
        return []
    top, _, own, common = located
    return [path for path in _pointers(top, own, common) if path not in _trusted(top)]


def trust(folder: str, paths: list[str]) -> None:
    if paths and (top := _top(folder)):
        private_dir(state_dir(), "trust")
        replace_file(trust_record(top), json.dumps(sorted({*_trusted(top), *paths})).encode())


def distrust(folder: str) -> None:
    if (top := _top(folder)) and os.path.exists(trust_record(top)):
        os.unlink(trust_record(top))


def find(folder: str) -> Repository | None:
    """The repository whose work tree is this resolved folder, or tracks files in it."""
    if not (located := _located(folder)):
        return None
    top, prefix, own, common = located
    closed = tuple(path for path in _pointers(top, own, common) if path not in _trusted(top))
    if own in closed or common in closed:
        return None
    return Repository(top, prefix, own, common, tuple(path for path in _stores(common) if path not in closed), closed)
