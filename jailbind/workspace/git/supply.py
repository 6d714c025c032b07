"""What a jail needs for git to work in it: the user's git, the objects, and the way to the private git folder."""

import os
import re
import shlex
from collections.abc import Iterator

from jailbind.fs.files import read_small
from jailbind.fs.mirror import File, Link, Tree, mirror
from jailbind.fs.paths import ancestors, beneath, real_path
from jailbind.jail.facts import Supply
from jailbind.workspace.git import config, gitdata, installation, private, repository
from jailbind.workspace.git.repository import Repository
from jailbind.workspace.git.snapshot import Snapshot, snapshot

# git reads these in the folders above a monorepo's project.
_ABOVE = (".gitignore", ".gitattributes", ".gitmodules", ".mailmap")
_MOST_SUBMODULES = 1000

# Setting GIT_DIR for the whole tool would also capture the repositories that its tests make for themselves.
_LAUNCHER = """#!/bin/sh
# Runs git. Where git would find the workspace's real git folder, it is given the private one.
in_workspace() {{
    while [ $# -gt 0 ]; do
        case $1 in
        -C) cd -P -- "${{2:-.}}" 2>/dev/null || return; shift ;;
        -c | --namespace | --config-env | --work-tree) shift ;;
        --git-dir* | --bare | init | clone) return 1 ;;
        -*) ;;
        *) break ;;
        esac
        [ $# -gt 0 ] && shift
    done
    jailbind_top=$PWD
    until [ -e "$jailbind_top/.git" ] || [ -z "$jailbind_top" ]; do jailbind_top=${{jailbind_top%/*}}; done
    [ "$jailbind_top" = {top} ]
}}
if [ -z "$GIT_DIR" ] && cd -P . 2>/dev/null && jailbind_start=$PWD; then
    in_workspace "$@" && set -- --git-dir={data} -c "lfs.storage=${{TMPDIR:-/tmp}}/lfs" "$@"
    cd "$jailbind_start" || exit 128
fi
exec {git} "$@"
"""


def _with_submodules(found: Repository, root: str) -> Iterator[Repository]:
    waiting = [found]
    for one in waiting:
        yield one
        for setting in config.parse(read_small(f"{one.top}/.gitmodules") or b""):
            if setting.name == "submodule.*.path" and len(waiting) < _MOST_SUBMODULES:
                folder = real_path(os.path.join(one.top, setting.value))
                inner = beneath(folder, root) and os.path.lexists(f"{folder}/.git") and repository.find(folder)
                # The checkout names the folder, so only data that lies in this repository's own is followed.
                if inner and inner not in waiting and beneath(inner.common, found.common):
                    waiting.append(inner)


def common(root: str, home: str) -> Supply:
    """Without the way to a private git folder. `home` is a folder of jailbind's own for this workspace."""
    found, git = repository.find(root), installation.find_git(root)
    depth = found.prefix.count("/") if found else 0
    # Not a git folder itself, which changes with every command of the user's.
    marker = f"{root}/.git/HEAD" if os.path.isfile(f"{root}/.git/HEAD") else f"{root}/.git"
    consulted = [marker, f"{root}/.gitmodules", repository.trust_record(found.top if found else root), home]
    read = []
    if found:
        folders = [folder for folder in ancestors(os.path.dirname(root)) if beneath(folder, found.top)]
        above = [f"{folder}/{name}" for folder in folders for name in _ABOVE]
        read += [path for path in above if os.path.isfile(path) and not os.path.islink(path)]
        read += [store for one in _with_submodules(found, root) for store in one.stores]
        consulted += [*above, f"{found.common}/objects/info/alternates"]
    return Supply(
        read=tuple(read),
        # A repository further out is not granted, and git would stop at the sight of it.
        env={"GIT_CEILING_DIRECTORIES": ("", "workspace", "/.." * (depth + 1))},
        programs={"git": git} if git else {},
        consulted=tuple(consulted),
    )


def _redacted(found: Repository, root: str) -> tuple[dict[str, str], tuple[str, ...]]:
    """For programs that read a git folder in the workspace by themselves: its hidden files, and those looked at."""
    texts, consulted = {}, []
    for one in _with_submodules(found, root):
        for folder, name, redact in (
            (one.common, "config", gitdata.without_credentials),
            (one.own, "config.worktree", gitdata.without_credentials),
            (one.common, "packed-refs", _without_stash),
        ):
            if beneath(folder, root):
                consulted.append(path := f"{folder}/{name}")
                if (text := redact(repository.data(folder, name) or b"")) is not None:
                    texts[path] = os.fsdecode(text)
    return texts, tuple(consulted)


def _without_stash(packed: bytes) -> bytes | None:
    rest, count = re.subn(rb"(?m)^\w+ refs/stash\n", b"", packed)
    return rest if count else None


def for_tool(root: str, home: str, *, in_copy: bool, is_pinned: bool) -> Supply:
    """For a profile that can read the workspace. A copy has a private git folder in it, which git finds unaided."""
    supply, found = common(root, home), repository.find(root)
    if not found or not (git := supply.programs.get("git")):
        return supply
    data, folder = f"{home}/data", f"{home}/{'link' if in_copy else 'launcher'}"
    if in_copy:
        return supply._replace(bins=(folder,), provide=(lambda: mirror(folder, {"git": Link(git)}),))
    script = _LAUNCHER.format(top=shlex.quote(found.top), data=shlex.quote(data), git=shlex.quote(git))
    launcher: Tree = {"git": File(os.fsencode(script), mode=0o700)}
    # Now already, or the search for the tool's program would pass over it.
    mirror(folder, launcher)
    placed: list[Snapshot] = []

    def provide() -> None:
        # No tool can change this folder, so only a change to the repository is a reason to look at it.
        if not placed or snapshot(found) is not placed[0]:
            placed[:] = [private.place(found, data, found.top)]

    redacted, consulted = _redacted(found, root)
    return supply._replace(
        redacted=redacted,
        consulted=(*supply.consulted, *consulted),
        bins=(folder,),
        # Read-only, like the real one: a commit that went nowhere must not look like a success.
        support=(folder, data),
        programs=supply.programs if is_pinned else {"git": f"{folder}/git"},
        provide=(provide,),
    )
