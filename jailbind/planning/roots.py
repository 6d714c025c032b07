"""Where the paths that a profile names lead. The workspace's content must not move a grant."""

import os

from jailbind.errors import JailUnavailable
from jailbind.fs.paths import beneath, follow
from jailbind.jail import places
from jailbind.workspace import secrets
from jailbind.workspace.workspace import Workspace


def named(written: str, root: str) -> str:
    """A profile's path, made absolute. No link is followed."""
    path = os.path.expanduser(places.show(places.fill(places.parse(written), {"workspace": root})))
    return os.path.normpath(os.path.join(root, path))


def resolved(path: str, workspace: Workspace) -> str:
    """Link by link, because a path that starts outside can enter the workspace and leave it again."""
    way = follow(path)
    if link := next((link for link in way.links if beneath(link, workspace.root)), None):
        name = os.path.relpath(link, workspace.root)
        raise JailUnavailable(f"{name} is a symbolic link, and a link in the workspace moves no grant")
    return way.end


def check_writable(path: str, workspace: Workspace, secrecy: secrets.Secrecy) -> None:
    is_inside = beneath(path, workspace.root)
    # A model may read this, and is told no path of the host.
    name = f"the write grant {os.path.relpath(path, workspace.root)}" if is_inside else "a write grant"
    if any(beneath(path, own) for own in workspace.protected):
        raise JailUnavailable(
            f"{name} is protected: jailbind runs from it, or reads its policy there. "
            "Install jailbind outside it (with pipx, say), or grant another folder"
        )
    if any(beneath(path, own) for own in workspace.private) or (
        workspace.why_ungrantable(path, secrecy) if is_inside else secrets.enters_git(path)
    ):
        raise JailUnavailable(f"{name} is hidden or protected, so no tool can change it; remove the grant")
