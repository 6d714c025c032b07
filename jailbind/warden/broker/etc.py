"""System configuration: what every user can read in /etc, less what can hold a credential.

Each file is judged when a tool opens it, so no call pays for a search of /etc.
"""

from __future__ import annotations

import os
import re
import stat
from typing import TYPE_CHECKING

from jailbind.kernel import memfd
from jailbind.warden.broker import caller

if TYPE_CHECKING:
    from jailbind.kernel.seccomp import Notice

_LARGEST = 1 << 20
# Where Debian and its kin list the digest of each configuration file that they ship.
_PACKAGES = "/var/lib/dpkg/status"
# Found in a lower-case path.
_SECRET_NAME = (
    rb"secret|credential|passw|shadow|token(?!i)|private|keytab|keystore|netrc|pgpass|licen[cs]e|/auth|/environment"
    rb"|[/._-]keys?\b|\.(?:pass|pw|psk|env)\b|/kube|/(?:rancher|wireguard|networkmanager|openvpn|letsencrypt|\.git)/"
)
# Found in lower-case content. Every repeat is bounded, so a search takes time in proportion to the file.
_CREDENTIAL = (
    # A setting that is named like one, and has a value that is not plainly a switch or a path.
    rb"(?:pass(?:w(?:or)?d|phrase)?|pwd?|psk|secret|token|auth(?:orization)?|credentials?|[_.-]key|(?:api|access)key)"
    rb"""["']?(?:[ \t]{0,40}[=:]|>)[ \t]{0,40}["']?(?!(?:true|false|yes|no|on|off|none|null|[01])\b)[^\s"'/<]"""
    # The same with only spaces between, where the name is unmistakable.
    rb"|(?:^|[_-]|login \S{1,80} )(?:password|secret|bindpw|requirepass|masterauth|community)"
    rb"[ \t]{1,40}[^\s=:]{1,200}\s{0,40}$"
    # A user in a web address may be a token; in any other, only a password counts.
    rb"|https?://[^\s/@]{1,400}@|://[^\s/@:]{0,200}:[^\s/@]{1,400}@"
    rb"|private key-----|bearer \w|\b(?:gh[opsu]_|github_pat_|glpat-|xox[abp]-|sk-|akia|eyj|npm_|pypi-)[\w-]{16}"
)
_COMMENT = (b"#", b";")


def without_credentials(content: bytes) -> bytes | None:
    """None if it may hold one. A comment that may is left blank, since stock files have examples there."""
    if b"\0" in content:
        return None
    search = re.compile(_CREDENTIAL, re.MULTILINE).search
    if not search(content.lower()):
        return content
    lines = content.split(b"\n")
    for number, line in enumerate(lines):
        if search(line.lower().rstrip()):
            if not line.lstrip().startswith(_COMMENT) or b"private key" in line.lower():
                return None
            lines[number] = b""
    return b"\n".join(lines)


def _is_for_all(path: bytes, mode: int) -> bool:
    while path := path.rpartition(b"/")[0]:
        if not os.stat(path).st_mode & stat.S_IXOTH:
            return False
    return bool(mode & stat.S_IROTH)


def _is_as_shipped(path: bytes, content: bytes) -> bool:
    """A file that is as its package has it holds no secret of this host's, whatever it looks like."""
    import hashlib

    digest = hashlib.md5(content, usedforsecurity=False).hexdigest().encode()
    try:
        with open(_PACKAGES, "rb") as file:
            return b" %s %s\n" % (path, digest) in file
    except OSError:
        return False


def open_public(notice: Notice, handle: int, path: bytes, flags: int) -> bool:
    """`path` is where the handle leads. False leaves the open to Landlock."""
    status, suspect = os.fstat(handle), re.search(_SECRET_NAME, path.lower())
    if not _is_for_all(path, status.st_mode):
        return False
    if stat.S_ISDIR(status.st_mode) and not suspect:
        caller.hand_over(notice, os.open(caller.alias(handle), os.O_RDONLY | os.O_DIRECTORY), flags)
        return True
    if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST or flags & os.O_DIRECTORY:
        return False
    with open(caller.alias(handle), "rb", buffering=0) as file:
        content = os.pread(file.fileno(), _LARGEST, 0)
        shown = None if suspect else without_credentials(content)
        if shown is content or (shown is None and _is_as_shipped(path, content)):
            notice.answer_with(file.fileno(), flags)
        elif shown is None:
            return False
        else:
            caller.hand_over(notice, memfd.sealed(shown), flags)
    return True
