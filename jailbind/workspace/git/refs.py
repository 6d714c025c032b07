"""HEAD, branches and tags, from either of git's ways of storing them. Never the stash or a reflog."""

import os
import re
from collections.abc import Callable, Iterator

from jailbind.workspace.git.indexfile import varint
from jailbind.workspace.git.repository import Repository, data

KINDS = ("heads", "tags", "remotes", "replace")
# These are a work tree's own, and each is a file at the top of its git folder.
HEADS = ("HEAD", "ORIG_HEAD", "FETCH_HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")

_NAME = rb"refs/(?:%s)(?:/[^\0- ./][^\0- /]*)+" % "|".join(KINDS).encode()
_OID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_is_shared = re.compile(_NAME).fullmatch
# Only this much of a file is taken: the rest of FETCH_HEAD's line is a URL.
_value = re.compile(rb"%s|ref: %s" % (_OID, _NAME)).match
_PACKED = re.compile(rb"^(%s) (%s)$" % (_OID, _NAME), re.MULTILINE)
_DELETED, _PEELED, _SYMBOLIC = 0, 2, 3


def _table(table: bytes, oid_bytes: int) -> Iterator[tuple[bytes, bytes | None]]:
    """The records in a reftable's blocks of references. None stands for one that was deleted."""
    block, at = 0, 24 if table[4] == 1 else 28
    while table[at : at + 1] == b"r":
        end = block + int.from_bytes(table[at + 1 : at + 4])
        restarts = end - 2 - 3 * int.from_bytes(table[end - 2 : end])
        at, name = at + 4, b""
        while at < restarts:
            kept, at = varint(table, at)
            packed, at = varint(table, at)
            length, kind = divmod(packed, 8)
            name = name[:kept] + table[at : at + length]
            _, at = varint(table, at + length)
            if kind == _DELETED:
                yield name, None
            elif kind == _SYMBOLIC:
                length, at = varint(table, at)
                yield name, b"ref: " + table[at : at + length]
                at += length
            else:
                yield name, table[at : at + oid_bytes].hex().encode()
                at += oid_bytes * (2 if kind == _PEELED else 1)
        at = max(at, end)
        while table[at] == 0:
            at += 1
        block = at


def _tables(folder: str, oid_bytes: int, consult: Callable[[str], None]) -> dict[bytes, bytes | None]:
    consult(f"{folder}/reftable/tables.list")
    found: dict[bytes, bytes | None] = {}
    for name in (data(folder, "reftable/tables.list") or b"").split():
        try:
            found.update(_table(data(folder, f"reftable/{os.fsdecode(name)}") or b"", oid_bytes))
        except (IndexError, ValueError):
            raise OSError(0, "one of git's reftables is damaged, or was replaced while it was read") from None
    return found


def _loose(common: str, consult: Callable[[str], None]) -> Iterator[tuple[bytes, bytes | None]]:
    waiting = [f"refs/{kind}" for kind in KINDS]
    while waiting:
        # git replaces a reference by renaming, which shows in its folder.
        consult(path := f"{common}/{(folder := waiting.pop())}")
        try:
            listed = list(os.scandir(path))
        except OSError:
            continue
        for entry in listed:
            name = f"{folder}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                waiting.append(name)
            elif not name.endswith(".lock") and (content := data(common, name)):
                yield os.fsencode(name), content


def read(repository: Repository, oid_bytes: int, consult: Callable[[str], None]) -> dict[bytes, bytes]:
    """Each name's object id, or "ref: " and another name. `consult` is told of each path before it is read."""
    own, common = repository.own, repository.common
    # In git's order: `git pack-refs` moves a reference from its own file into the packed one.
    loose = dict(_loose(common, consult))
    consult(f"{common}/packed-refs")
    packed = {name: oid for oid, name in _PACKED.findall(data(common, "packed-refs") or b"")}
    shared = packed | loose | _tables(common, oid_bytes, consult)
    found = {name: value for name, value in shared.items() if _is_shared(name)}
    tabled = _tables(own, oid_bytes, consult)
    for name in HEADS:
        consult(f"{own}/{name}")
        found[name.encode()] = tabled.get(name.encode()) or data(own, name)
    return {name: valid[0] for name, value in found.items() if (valid := _value(value or b""))}
