"""Which paths the warden serves in a tool's place. Any other is left to the kernel.

That is safe though the tool can change the path meanwhile, because Landlock then checks it.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from jailbind.kernel import memfd, rights
from jailbind.warden.broker import caller, leftovers, paths, proc, redirects

if TYPE_CHECKING:
    import _socket

    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.broker.ruleset import Ruleset
    from jailbind.warden.broker.tmp import Tmp
    from jailbind.warden.sandbox import Sandbox

_TMP = leftovers.TMP + b"/"
# Distributions link many of a package's files from /usr to /etc.
_SYSTEM = (b"/etc/", b"/usr/")
_MOST_PLAIN = 8192


def check_open(flags: int, sandbox: Sandbox) -> None:
    """Landlock allows any open for neither reading nor writing and, before ABI 3, emptying a read-only file."""
    access = flags & os.O_ACCMODE
    if access == os.O_ACCMODE or (flags & os.O_TRUNC and not access and not sandbox.plan.landlock[0] & rights.TRUNCATE):
        raise caller.Denied


def _normal(path: bytes) -> bytes:
    """Good for choosing a door. The door itself resolves the path as it was given."""
    return (os.path.normpath(b"/" + path.lstrip(b"/")) if b"/." in path or b"//" in path else path).rstrip(b"/")


class Files:
    def __init__(self, sandbox: Sandbox, ruleset: Ruleset, spares: set[int]) -> None:
        self._sandbox = sandbox
        self._plan = sandbox.plan
        self._ruleset = ruleset
        self._spares = spares
        self._tmp: Tmp | None = None
        self._empty = b""
        self._stand_ins = self._plan.stand_ins or {}
        self._stand_in_names = {path.rpartition(b"/")[2] for path in self._stand_ins}
        # Paths in /usr and /etc that need no help.
        self._plain: set[bytes] = set()

    def is_in_tmp(self, handle: int) -> bool:
        """Whether a file is one of the call's own in /tmp, which no Landlock rule covers."""
        return bool(self._tmp and self._tmp.holds(handle))

    def is_private(self, handle: int) -> bool:
        return caller.lies_in(handle, self._sandbox.private) or self.is_in_tmp(handle)

    def may_change(self, handle: int) -> bool:
        return caller.lies_in(handle, self._sandbox.writable) or self.is_in_tmp(handle)

    def serve(self, notice: Notice, name: str, flags: int, named: tuple[bytes, ...]) -> bool:
        """Whether the call has been answered."""
        opens, path = paths.CALLS[name][0] == "open", named[0]
        if opens and flags & os.O_PATH:
            return False  # Landlock does not govern it.
        if path.startswith(b"/dev/shm/") and redirects.serve(notice, name, named, self._sandbox):
            return True
        if not self._plan.every_open:
            return False
        if opens and path.rpartition(b"/")[2] in self._stand_in_names and self._open_stand_in(notice, path, flags):
            return True
        if self._tmp:
            named = tuple([self._tmp.meant_by(notice, path, opens) for path in named])
        for path in named:
            normal = _normal(path) + b"/"
            if normal.startswith(_TMP) and (tmp := self._tmp_for(normal[:-1])):
                return tmp.serve(notice, name, named)
            if opens and normal.startswith((b"/proc/", b"/etc/mtab/")):
                return self._open_proc(notice, normal[:-1], flags)
            if opens and normal.startswith(_SYSTEM):
                return path not in self._plain and self._open_system(notice, path, flags)
            if self._tmp and self._tmp.is_reached_by(path, follow=opens):
                return self._tmp.serve(notice, name, named)
        return False

    def open_empty(self, notice: Notice, flags: int, path: bytes) -> bool:
        """For programs that give up at a refusal. The open has been recorded, so it is still reported as one."""
        if flags & os.O_DIRECTORY:
            return self._open_ancestor(notice, flags, path)
        if path not in self._plan.blank or flags & (os.O_ACCMODE | os.O_PATH):
            return False
        caller.hand_over(notice, os.open(os.devnull, os.O_RDONLY), flags)
        return True

    def _open_ancestor(self, notice: Notice, flags: int, path: bytes) -> bool:
        """Give an empty folder for one that cannot be listed, and lies on the way to a grant.

        Bun lists each folder above a file, and gives up at a refusal. libc's opendir, whose users expect refusals,
        passes O_NONBLOCK, and gets one.
        """
        if flags & (os.O_DIRECTORY | os.O_NONBLOCK | os.O_ACCMODE | os.O_PATH) != os.O_DIRECTORY or not path:
            return False
        if not (self._plan.every_open and self._sandbox.scratch) or _normal(path) not in self._ruleset.ancestors:
            return False
        if not (real := paths.resolved(path)) or not self._ruleset.denies(real, rights.READ_DIR):
            return False
        if not self._empty:
            os.mkdir(empty := self._sandbox.scratch + b".empty")
            self._empty = empty
        caller.hand_over(notice, os.open(self._empty, os.O_RDONLY), flags)
        return True

    def _tmp_for(self, path: bytes) -> Tmp | None:
        if not self._tmp:
            if path.count(b"/") > 2 or not self._sandbox.scratch or self._is_withheld(leftovers.TMP):
                return None
            if not self._ruleset.denies(leftovers.TMP, rights.MAKE_REG):
                return None  # A write grant: what is made there is meant to last.
            from jailbind.warden.broker.tmp import Tmp

            self._tmp = Tmp(self._sandbox, self._ruleset)
        if path == leftovers.TMP and not self._ruleset.denies(path, rights.READ_DIR):
            return None
        return self._tmp if self._tmp.concerns(path) else None

    def _is_withheld(self, path: bytes) -> bool:
        return any((path + b"/").startswith(root.rstrip(b"/") + b"/") for root in self._plan.withheld)

    def _open_stand_in(self, notice: Notice, path: bytes, flags: int) -> bool:
        content = self._stand_ins.get(paths.resolved(path))
        if content is None or flags & (os.O_ACCMODE | os.O_DIRECTORY):
            return False
        caller.hand_over(notice, memfd.sealed(content), flags)
        return True

    def _open_proc(self, notice: Notice, path: bytes, flags: int) -> bool:
        if path == b"/proc" or not (flags & os.O_ACCMODE or self._ruleset.denies(b"/proc", rights.READ_FILE)):
            return False
        return proc.open_entry(notice, proc.ALIASES.get(path, path), flags, self._spares)

    def _open_system(self, notice: Notice, path: bytes, flags: int) -> bool:
        if flags & (os.O_ACCMODE | os.O_TRUNC | os.O_CREAT):
            return False
        try:
            handle = paths.handle_on(path, follow=not flags & os.O_NOFOLLOW)
        except OSError:
            self._note_plain(path)
            return False
        try:
            real = caller.real_path(handle)
            if not (real + b"/").startswith(b"/etc/") or not self._ruleset.denies(real, rights.READ_FILE):
                if not flags & os.O_NOFOLLOW:
                    self._note_plain(path)
                return False
            from jailbind.warden.broker import etc

            return not self._is_withheld(real) and etc.open_public(notice, handle, real, flags)
        finally:
            os.close(handle)

    def _note_plain(self, path: bytes) -> None:
        if len(self._plain) < _MOST_PLAIN:
            self._plain.add(path)

    def bind(self, notice: Notice, sock: _socket.socket, path: bytes) -> bool:
        """Whether a Unix socket has been bound in /tmp."""
        if not self._plan.every_open or not (normal := _normal(path)).startswith(_TMP):
            return False
        return bool((tmp := self._tmp_for(normal)) and tmp.bind(notice, sock, path))

    def prepare_exec(self, notice: Notice, path: bytes) -> bool:
        """False if the program is one in /tmp that cannot be made to run."""
        return not self._tmp or self._tmp.prepare_exec(paths.absolute(notice, path))

    def close(self) -> int:
        """Returns the bytes that the call had left in /tmp."""
        if self._empty:
            os.rmdir(self._empty)
        return self._tmp.close() if self._tmp else 0
