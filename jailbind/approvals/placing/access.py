"""Who may read a file stays the same when its content is replaced."""

import errno
import os
import stat
from contextlib import suppress

_ACLS = ("system.posix_acl_access", "system.nfs4_acl")
# These vouch for the old content, or give it privileges.
_OF_THE_CONTENT = ("security.capability", "security.ima", "security.evm")


def attributes(fd: int) -> dict[str, bytes]:
    path = f"/proc/self/fd/{fd}"
    try:
        return {name: os.getxattr(path, name) for name in os.listxattr(path) if name not in _OF_THE_CONTENT}
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return {}


def bequest(folder: int) -> tuple[object, ...]:
    """What a new file gets from the folder that it is made in: its file system, group, default ACL and label."""
    status = os.fstat(folder)
    handed_down = {name: value for name, value in attributes(folder).items() if not name.startswith("user.")}
    return status.st_dev, status.st_mode & stat.S_ISGID and status.st_gid + 1, handed_down


def inherit(new: int, old: int, mode: int | None) -> None:
    """Give a new file the owner, attributes and ACL of the one that it stands for, and its mode unless one is given."""
    status, wanted, present = os.fstat(old), attributes(old), attributes(new)
    mode = (status.st_mode if mode is None else mode) & 0o777
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        # It is not permitted, or a container has no such id.
        with suppress(OSError):
            os.fchown(new, *owner)
    if _ACLS[0] in present.keys() - wanted.keys():
        os.removexattr(new, _ACLS[0])
    # The ACL comes last, since it can take away the right to set the others.
    for name in sorted(wanted, key=lambda name: name in _ACLS):
        if present.get(name) != wanted[name]:
            try:
                os.setxattr(new, name, wanted[name])
            except OSError as error:
                if name in _ACLS or error.errno not in (errno.EPERM, errno.EACCES, errno.EOPNOTSUPP):
                    raise
    if os.fstat(new).st_gid != status.st_gid:
        # The group's rights would pass to another group.
        mode &= ~0o070 | (mode & 0o007) << 3
    os.fchmod(new, mode)


def has_acl(path: str) -> bool:
    with suppress(OSError):
        return _ACLS[0] in os.listxattr(path, follow_symlinks=False)
    return False
