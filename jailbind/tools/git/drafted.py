"""A draft's part in the list of files. git lists the workspace itself, so that no copy of it is needed."""

import os
import re
import stat
from collections.abc import Collection

from jailbind.fs.paths import beneath
from jailbind.tools.git import session
from jailbind.tools.git.session import Git
from jailbind.workspace.drafts.overlay import Overlay

_RULES = (".gitignore", ".gitmodules")
# Of a folder that only the draft has.
_ABSENT = re.compile(r"(?m)^warning: could not open directory .*: (No such file or directory|Not a directory)\n")


def listing(git: Git, words: list[str]) -> tuple[list[str], str, Overlay | None]:
    """The records and warnings of ls-files, and the draft that has yet to be laid over them."""
    call = git.call
    overlay = call.workspace.draft.overlay() if call.workspace.draft else None

    def listed() -> tuple[list[str], str]:
        ran = git.attempt(words)
        ran = git.accept(ran._replace(errors=_ABSENT.sub("", ran.errors)) if overlay else ran)
        return os.fsdecode(ran.output).split("\0")[:-1], ran.errors

    if not (overlay and "--exclude-standard" in words and any(path.endswith(_RULES) for path in overlay.entries)):
        with call.seeing("workspace"):
            return *listed(), overlay
    # Only in a copy does git read the draft's rules. An ordinary one has links in place of dependencies.
    records, errors = listed()
    untracked = (git.folder + record[2:] for record in records if record[0] == "?" and record[-1] != "/")
    if not any(overlay.kind(name) == stat.S_IFDIR for name in untracked):
        return records, errors, None
    with call.seeing("whole"):
        return *listed(), None


def effect(
    git: Git, overlay: Overlay, paths: Collection[str], listed: set[str], inner: Collection[str]
) -> tuple[set[str], set[str]]:
    """The files that the draft has, and the listed ones that it takes away. `inner` are other repositories."""
    names = (path[len(git.folder) :] for path in overlay.entries if path.startswith(git.folder))
    kinds = {name: overlay.kind(git.folder + name) for name in names if not name.startswith(tuple(inner))}
    own = {name for name, kind in kinds.items() if kind == stat.S_IFREG}
    removed = (kinds.keys() & listed) - own
    real = f"{overlay.root}/{git.folder}"
    if covered := tuple(f"{name}/" for name in kinds if kinds[name] != stat.S_IFDIR and os.path.isdir(real + name)):
        removed.update(name for name in listed if name.startswith(covered))
    return {name for name in own if any(path == "." or beneath(name, path) for path in paths)}, removed


def unignored(git: Git, names: set[str]) -> set[str]:
    if not names:
        return names
    index = session.index_of([git.repository.prefix + name for name in names], git.snapshot.oid_bytes)
    with git.call.seeing("workspace"):
        ran = git.run(["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"], index)
    return names.difference(os.fsdecode(ran.output).split("\0"))
