"""What a private git folder is made from, read again only when the repository or the user's settings change."""

import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from jailbind.fs.files import read_small
from jailbind.fs.mirror import File
from jailbind.fs.paths import real_path
from jailbind.fs.programs import Stamp, stamp
from jailbind.workspace.git import config, indexfile, installation, refs
from jailbind.workspace.git.config import Setting
from jailbind.workspace.git.repository import Repository, data, index_files, oid_bytes

_MOST_KEPT = 256
# A second change this soon after one can leave a stamp as it was.
_TICK_NS = 20_000_000
_is_pattern_file = re.compile(r"(?i).*(?:ignore|exclude|attributes)[^/]*").fullmatch


class Snapshot(NamedTuple):
    oid_bytes: int
    refs: dict[bytes, bytes]
    indexes: dict[str, File]
    shallow: bytes | None
    # The files of `info`, with the user's own ignore and attributes files among them.
    info: dict[str, File]
    # All settings, of which only `config.allowed` may be shown to a tool.
    user: list[Setting]
    local: list[Setting]

    @property
    def branch(self) -> str | None:
        """None when HEAD is detached."""
        return _branch(self.refs)

    @property
    def has_commit(self) -> bool:
        return self.refs.get(b"HEAD", b"ref: ").removeprefix(b"ref: ") in self.refs or self.branch is None

    @property
    def is_partial(self) -> bool:
        return any(setting.name in ("remote.*.promisor", "extensions.partialclone") for setting in self.local)


def _branch(found: dict[bytes, bytes]) -> str | None:
    head = os.fsdecode(found.get(b"HEAD", b"ref: "))
    return head.removeprefix("ref: ").removeprefix("refs/heads/") if head.startswith("ref: ") else None


def _indexes(repository: Repository, size: int) -> dict[str, File]:
    found = {}
    for name in index_files(repository.own):
        try:
            # git rereads each file that is no older than the index. Rounding down keeps that true in a copy.
            written = int(os.stat(f"{repository.own}/{name}").st_mtime)
        except FileNotFoundError:
            continue
        if content := data(repository.own, name):
            if repository.prefix and name == "index":
                content = indexfile.confined_to(content, os.fsencode(repository.prefix), size)
            found[name] = File(content, mtime=written)
    return found


def _info(
    repository: Repository, user: list[Setting], local: list[Setting], consult: Callable[[str], None]
) -> dict[str, File]:
    named = {name: f"{repository.common}/info/{name}" for name in ("exclude", "attributes")}
    users = {}
    for name, key in (("ignore", "core.excludesfile"), ("attributes", "core.attributesfile")):
        if (path := config.last(local, key)) is not None:
            named[f"user-{name}"] = os.path.join(repository.top, os.path.expanduser(path))
        else:
            path = config.last(user, key)
            users[f"user-{name}"] = config.default_file(name) if path is None else os.path.expanduser(path)
    for path in (*named.values(), *users.values(), f"{repository.own}/info/sparse-checkout"):
        consult(path)
    # The repository chooses these paths, and must not have a secret copied to where its tests can read it.
    harmless = {name: path for name, path in named.items() if _is_pattern_file(real_path(path))}
    found = {name: read_small(os.path.join(repository.top, path)) for name, path in (harmless | users).items()}
    found["sparse-checkout"] = data(repository.own, "info/sparse-checkout")
    return {name: File(content) for name, content in found.items() if content is not None}


def _take(repository: Repository, consult: Callable[[str], None]) -> Snapshot:
    own, common = repository.own, repository.common
    for path in (f"{own}/index", f"{common}/shallow", f"{common}/config"):
        consult(path)
    size = oid_bytes(common) if own else 20
    found = refs.read(repository, size, consult) if own else {}

    def settings(*paths: str) -> list[Setting]:
        return config.read(paths, own, _branch(found) or "", consult)

    git = installation.find_git(repository.top)
    user = settings(*config.user_files(installation.prefix_of(git) if git else "/usr"))
    if not own:
        return Snapshot(size, {}, {}, None, _info(repository, user, [], consult), user, [])
    local = settings(f"{common}/config")
    if config.is_true(config.last(local, "extensions.worktreeconfig")):
        local += settings(f"{own}/config.worktree")
    info = _info(repository, user, local, consult)
    return Snapshot(size, found, _indexes(repository, size), data(common, "shallow"), info, user, local)


_kept: dict[tuple[object, ...], tuple[dict[str, Stamp], Snapshot]] = {}


def snapshot(repository: Repository) -> Snapshot:
    """The same object for as long as nothing has changed."""
    key = (repository, *map(os.environ.get, config.VARIABLES))
    if (kept := _kept.get(key)) and all(stamp(path) == seen for path, seen in kept[0].items()):
        return kept[1]
    stamps: dict[str, Stamp] = {}
    settled = time.time_ns() - _TICK_NS
    taken = _take(repository, lambda path: stamps.update({path: stamps.get(path) or stamp(path)}))
    if len(_kept) > _MOST_KEPT:
        _kept.clear()
    if all(seen[1] < settled for seen in stamps.values() if seen):
        _kept[key] = stamps, taken
    return taken


def absent(folder: str) -> Repository:
    """Stands for no repository, so that a search there still follows the user's ignore files."""
    return Repository(folder, "", "", "", (), ())
