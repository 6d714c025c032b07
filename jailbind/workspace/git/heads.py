"""Which branch is checked out, and which is the main one, read from git's files."""

import hashlib
import os

from jailbind.fs.files import read_small
from jailbind.fs.paths import ancestors
from jailbind.workspace.git import gitdata

_BRANCH = "ref: refs/heads/"


def _git_folder(folder: str) -> str | None:
    found = next((f"{top}/.git" for top in ancestors(folder) if os.path.lexists(f"{top}/.git")), None)
    return found and (found if os.path.isdir(found) else gitdata.linked_folder(found))


def _text(path: str) -> str:
    return os.fsdecode(read_small(path, 1 << 28) or b"").strip()


def checked_out(folder: str) -> str:
    """A branch's name, or other text that no branch can have and that changes with every checkout."""
    if not (own := _git_folder(folder)):
        return ":none"
    if (head := _text(f"{own}/HEAD")) == f"{_BRANCH}.invalid":
        # With reftable, HEAD is a stub, and any change to a reference changes this list.
        head = hashlib.sha256(os.fsencode(_text(f"{own}/reftable/tables.list"))).hexdigest()
    return head.removeprefix(_BRANCH) if head.startswith(_BRANCH) else f":{head}"


def main_branch(folder: str) -> str:
    """Only ever one name, so that a stranger's branch called master cannot pass for main."""
    if not (own := _git_folder(folder)):
        return ":none"
    common = os.path.join(own, _text(f"{own}/commondir").replace("\0", ""))
    if default := _text(f"{common}/refs/remotes/origin/HEAD").partition("ref: refs/remotes/origin/")[2]:
        return default
    has_main = (
        os.path.exists(f"{common}/refs/heads/main") or " refs/heads/main\n" in _text(f"{common}/packed-refs") + "\n"
    )
    return "main" if has_main else "master"
