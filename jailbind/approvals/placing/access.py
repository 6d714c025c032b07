"""Who may read a file stays the same when it is replaced, moved with its folder, or brought back."""

import errno
import json
import os
import stat
from contextlib import suppress
from typing import NamedTuple

_POSIX_ACLS = ("system.posix_acl_access", "system.posix_acl_default")
_ACLS = (*_POSIX_ACLS, "system.nfs4_acl")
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


class Access(NamedTuple):
    """Who may do what with a file or a folder."""

    owner: int
    group: int
    mode: int
    attributes: dict[str, bytes]

    @classmethod
    def of(cls, fd: int) -> "Access":
        status = os.fstat(fd)
        return cls(status.st_uid, status.st_gid, status.st_mode, attributes(fd))

    @classmethod
    def at(cls, path: str) -> "Access":
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            return cls.of(fd)
        finally:
            os.close(fd)

    def to_text(self) -> str:
        return json.dumps([*self[:3], {name: value.hex() for name, value in self.attributes.items()}])

    @classmethod
    def from_text(cls, text: str) -> "Access":
        owner, group, mode, stored = json.loads(text)
        return cls(owner, group, mode, {name: bytes.fromhex(value) for name, value in stored.items()})

    def give(self, new: int, mode: int | None) -> None:
        """To a new file or folder that stands for the old one. `mode` takes the place of the old one's."""
        wanted, present = self.attributes, attributes(new)
        mode = (self.mode if mode is None else mode) & 0o777
        if stat.S_ISDIR(self.mode):
            # It has yet to be filled.
            mode |= stat.S_IRWXU | self.mode & (stat.S_ISGID | stat.S_ISVTX)
        for owner in ((-1, self.group), (self.owner, -1)):
            # It is not permitted, or a container has no such id.
            with suppress(OSError):
                os.fchown(new, *owner)
        for name in (present.keys() - wanted.keys()) & {*_POSIX_ACLS}:
            os.removexattr(new, name)
        # The ACL comes last, since it can take away the right to set the others.
        for name in sorted(wanted, key=lambda name: name in _ACLS):
            if present.get(name) != wanted[name]:
                try:
                    os.setxattr(new, name, wanted[name])
                except OSError as error:
                    if name in _ACLS or error.errno not in (errno.EPERM, errno.EACCES, errno.EOPNOTSUPP):
                        raise
        if os.fstat(new).st_gid != self.group:
            # The group's rights would pass to another group.
            mode &= ~0o070 | (mode & 0o007) << 3
        os.fchmod(new, mode)
