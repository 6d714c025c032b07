"""The private git folder: a repository's commits, branches, tags and index, and nothing that is secret.

The real objects lie read-only beneath a store of its own. It has no stash, reflog, hook, credential or key.
"""

import os
import re

from jailbind.fs.mirror import File, Tree, mirror
from jailbind.workspace.git import config, gitdata
from jailbind.workspace.git.config import Setting
from jailbind.workspace.git.repository import Repository, data
from jailbind.workspace.git.snapshot import Snapshot, snapshot

# The user's settings without the repository's, for the git that git starts in a submodule.
USER_CONFIG = "user.config"
# .NET's SourceLink needs this line, and GitPython needs "peeled" in it. To git, the word promises nothing.
_PACKED_HEADER = b"# pack-refs with: unpeeled \n"
_MOST_KEPT = 256
_decides_answers = re.compile(r"commondir|gitdir|shallow|index|packed-refs|[A-Z_]+").fullmatch


def _core(**values: str) -> list[Setting]:
    return [Setting("core", None, key, value) for key, value in values.items()]


def _unseen_submodules(repository: Repository, found: Snapshot) -> list[Setting]:
    """git would stop on looking into a submodule whose real configuration is hidden."""
    names = (setting.subsection for setting in found.local if setting.name == "submodule.*.url")
    configs = {name: data(repository.own, f"modules/{name}/config") or b"" for name in names}
    hidden = (name for name, text in configs.items() if repository.prefix or gitdata.without_credentials(text))
    return [Setting("submodule", name, "ignore", "dirty") for name in hidden]


def _configs(found: Snapshot, folder: str, work_tree: str, is_copy: bool, further: list[Setting]) -> Tree:
    user = config.allowed(found.user)
    user += _core(excludesfile=f"{folder}/info/user-ignore", attributesfile=f"{folder}/info/user-attributes")
    is_sha256 = found.oid_bytes == 32
    own = _core(repositoryformatversion=str(int(is_sha256)), bare="false")
    if folder != f"{work_tree}/.git":
        own += _core(worktree=work_tree)
    if is_copy:
        # A copied file has its original's size and time, and nothing else.
        own += _core(checkstat="minimal", trustctime="false")
    if is_sha256:
        own.append(Setting("extensions", None, "objectformat", "sha256"))
    whole = [*user, *config.allowed(found.local), *own, *further]
    return {"config": File(config.render(whole)), USER_CONFIG: File(config.render(user))}


def _references(found: Snapshot) -> Tree:
    tree: Tree = {"HEAD": File(b"ref: refs/heads/main\n"), "refs": {"heads": {}, "tags": {}}}
    packed: list[bytes] = []
    for name, value in sorted(found.refs.items()):
        if b"/" in name and not value.startswith(b"ref: "):
            packed.append(b"%s %s\n" % (value, name))
            continue
        *folders, last = os.fsdecode(name).split("/")
        place = tree
        for step in folders:
            inner = place.setdefault(step, {})
            place = inner if isinstance(inner, dict) else {}
        place[last] = File(value + b"\n")
    return tree | {"packed-refs": File(_PACKED_HEADER + b"".join(packed))}


def _tree(repository: Repository, found: Snapshot, folder: str, work_tree: str, built_in: bool) -> Tree:
    further = [] if built_in else _unseen_submodules(repository, found)
    store = os.fsencode(f"{repository.common}/objects\n") if repository.common else b""
    return {
        **_configs(found, folder, work_tree, work_tree != repository.top, further),
        **_references(found),
        **found.indexes,
        **({"shallow": File(found.shallow)} if found.shallow else {}),
        "objects": {"info": {"alternates": File(store)}, "pack": {}},
        "info": {**found.info},
        "hooks": {},
    }


_trees: dict[tuple[str, str], tuple[Snapshot, Tree]] = {}


def _is_harmless(name: str) -> bool:
    return not _decides_answers(name)


def place(repository: Repository, folder: str, work_tree: str, *, built_in: bool = False) -> Snapshot:
    """Make `folder` the private git folder for `work_tree`, which is the repository's top or a copy of it.

    Whatever a tool did there is undone. The built-in tools share theirs, so a filter's files are left for a while.
    """
    found = snapshot(repository)
    kept = _trees.get((folder, work_tree))
    if not kept or kept[0] is not found:
        if len(_trees) > _MOST_KEPT:
            _trees.clear()
        kept = _trees[folder, work_tree] = found, _tree(repository, found, folder, work_tree, built_in)
    mirror(folder, kept[1], _is_harmless if built_in else None)
    return found
