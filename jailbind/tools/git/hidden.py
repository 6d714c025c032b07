"""Whether a hidden file has really changed. git cannot open one, so it goes by the file's time alone."""

import os

from jailbind.fs.files import read_small
from jailbind.tools.git.session import Git
from jailbind.workspace.git import indexfile


def has_content(git: Git, name: str, oid: str) -> bool:
    """`oid` may be abbreviated. Nothing of the file but this answer leaves here."""
    path = f"{git.call.workspace.root}/{git.folder}{name}"
    if os.path.realpath(path) != path or (content := read_small(path)) is None:
        return False
    size = git.snapshot.oid_bytes
    converted = [content.replace(b"\r\n", b"\n")] if b"\r\n" in content else []
    return any(indexfile.object_id(b"blob", form, size).startswith(oid) for form in (content, *converted))


def is_as_staged(git: Git, name: str) -> bool:
    wanted, size = os.fsencode(git.repository.prefix + name), git.snapshot.oid_bytes
    index = git.snapshot.indexes.get("index")
    if not index or not (staged := indexfile.staged(index.content, wanted, size)):
        return False
    mode, oid = staged
    is_executable = os.access(f"{git.call.workspace.root}/{git.folder}{name}", os.X_OK)
    return bool(mode & 0o100) == is_executable and has_content(git, name, oid)
