"""Path arguments: resolved once, checked against the allowlist, and granted as resolved."""

import os
import stat

from jailbind.errors import Refusal
from jailbind.fs.paths import beneath, real_path
from jailbind.jail.spec import JailSpec, PathGrant
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved
from jailbind.policy.model import Argument
from jailbind.result import Result
from jailbind.workspace.secrets import Reason, Secrecy, enters_git
from jailbind.workspace.spelling import respelled
from jailbind.workspace.workspace import Workspace

_NAME_MAX, _PATH_MAX = 255, 4096
_TICK_NS = 10_000_000
_SIGNS = ("Permission denied", "permission denied", "replaced after it was checked")
_KINDS = {"read": stat.S_IFREG, "write": stat.S_IFREG, "list": stat.S_IFDIR}


def _look(workspace: Workspace, named: str) -> tuple[str, os.stat_result | OSError]:
    """Where the path leads, and what is there or why nothing is.

    By name, and not through a descriptor: an editor can rename or replace the file at any moment.
    """
    if workspace.draft and (overlay := workspace.draft.overlay()).entries:
        from jailbind.workspace.drafts.looking import look

        return look(overlay, named)
    real = real_path(path := f"{workspace.root}/{named}")
    try:
        os.stat(path)
        return real, os.lstat(real)
    except OSError as error:
        return real, error


def _relative(text: str, workspace: Workspace) -> str | None:
    """The path as it was named, from the workspace. None if by name alone it leaves."""
    if text[0] == "/":
        root = next((root for root in (workspace.root, workspace.as_given) if beneath(text, root)), None)
        if root is None:
            return None
        text = text[len(root) :].lstrip("/")
    return None if ".." in text and beneath(os.path.normpath(text), "..") else text


def _why_hidden(named: str, real: str, kind: int, workspace: Workspace, secrecy: Secrecy) -> Reason | None:
    if enters_git(named) or enters_git(real[len(workspace.root) :]):
        return Reason.GIT_DATA
    if kind != stat.S_IFDIR and secrecy.hides(named):
        return secrecy.by_name(named)
    return workspace.why_hidden(real, secrecy)


def resolve(name: str, text: str, argument: Argument, workspace: Workspace, secrecy: Secrecy) -> PathGrant:
    root, access = workspace.root, argument.access or "read"
    named = _relative(text, workspace)
    real, found = ("", OSError()) if named is None else _look(workspace, named)
    if named and isinstance(found, FileNotFoundError) and (spelled := respelled(root, named)) != named:
        named, (real, found) = spelled, _look(workspace, spelled)
    # Before anything is said of what exists, so that a refusal tells nothing about the rest of the host.
    if argument.within is None:
        allowed = beneath(real, root)
    else:
        allowed = any(beneath(real, os.path.normpath(f"{root}/{part}")) for part in argument.within)
    if named is None or not allowed:
        where = ", ".join(argument.within) if argument.within else "the workspace"
        raise Refusal("path_not_allowed", f"{name} must lie within {where}")
    kind = 0 if isinstance(found, OSError) else stat.S_IFMT(found.st_mode)
    if not kind:
        workspace.require_root()
    if len(os.fsencode(real)) >= _PATH_MAX:
        raise Refusal("path_not_allowed", f"{name} cannot be reached: {Reason.TOO_DEEP.value}")
    if access == "write" and (why := workspace.why_unwritable(real, secrecy)):
        raise Refusal("path_not_allowed", f"{name} is hidden or protected: {why}")
    if reason := _why_hidden(named, real, kind, workspace, secrecy):
        raise Refusal("path_not_allowed", f"{name} is hidden: {reason.value}")
    if isinstance(found, OSError):
        may_be_new = access in ("write", "name") and not argument.exists
        if may_be_new and isinstance(found, FileNotFoundError) and (workspace.draft or not os.path.lexists(real)):
            if max(map(len, os.fsencode(real).split(b"/"))) > _NAME_MAX:
                raise Refusal("invalid_arguments", f"{name}: File name too long")
            if access == "write" and text.rpartition("/")[2] in ("", ".", ".."):
                raise Refusal("invalid_arguments", f"{name} must name a file")
            return PathGrant(real, access, 0)
        raise Refusal("invalid_arguments", f"{name}: {found.strerror}")
    if kind not in (stat.S_IFREG, stat.S_IFDIR):
        raise Refusal("path_not_allowed", f"{name} is not a regular file or a folder")
    if kind != _KINDS.get(access, kind):
        raise Refusal("invalid_arguments", f"{name} must be a {'folder' if access == 'list' else 'file'}")
    return PathGrant(real, access, found.st_ino)


def open_checked(grant: PathGrant, workspace: Workspace, secrecy: Secrecy) -> int:
    """A descriptor for a file that `resolve` has passed. Unlike a grant, it outlasts a save by rename."""
    try:
        fd = open_resolved(os.fsencode(grant.path), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, RESOLVE_NO_SYMLINKS)
    except OSError as error:
        raise Refusal("invalid_arguments", f"the file cannot be read: {error.strerror}") from None
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise Refusal("path_not_allowed", "the path is not a regular file")
        if reason := workspace.why_hidden(grant.path, secrecy, fd):
            raise Refusal("path_not_allowed", f"the file is hidden: {reason.value}")
    except BaseException:
        os.close(fd)
        raise
    return fd


def lost_a_race(spec: JailSpec, result: Result, began_ns: int) -> bool:
    """Whether a call failed since a file that it was to read was saved by rename, and can be made again.

    A grant names an inode, and the name then leads to another.
    """
    profile, complaint = spec.confinement.profile, f"{result.detail} {result.stderr}"
    if profile.hosts or profile.ports or spec.confinement.trace or not any(sign in complaint for sign in _SIGNS):
        return False
    for grant in spec.grants:
        try:
            found = os.lstat(grant.path)
        except OSError:
            continue
        # A freed inode's number is often given to the next new file.
        if found.st_ino != grant.inode or found.st_ctime_ns > began_ns - _TICK_NS:
            return grant.access == "read"
    return False
