"""New names in /tmp itself, for programs that ignore TMPDIR. They are the call's alone, and go when it ends.

Landlock grants nothing in /tmp, and cannot be told of a new name. So the warden makes each change for the tool, by
a handle on a folder that it has found to be the call's. Whatever it declines is left to Landlock, which refuses it.
"""

from __future__ import annotations

import _thread
import contextlib
import errno
import os
import stat
from _queue import SimpleQueue
from typing import TYPE_CHECKING

from jailbind.fs.paths import MOST_LINKS
from jailbind.kernel import landlock, procfs, renaming, rights
from jailbind.kernel.libc import AT_FDCWD
from jailbind.warden.broker import caller, leftovers, metadata, paths
from jailbind.warden.broker.blanks import Blanks

if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable, Iterator

    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.broker.ruleset import Ruleset
    from jailbind.warden.sandbox import Sandbox

TMP = leftovers.TMP
_MOST_NAMES, _MOST_WAITING = 4096, 64
_AT_SYMLINK_FOLLOW = 0x400
_EXCLUSIVE = os.O_CREAT | os.O_EXCL
# Programs that run in a folder beneath /tmp look upwards for these, and obey them.
_RESERVED = (b"jailbind", b".git", b".hg", b"node_modules", b"conftest.py")


class _Declined(Exception):
    """The path is not the call's."""


class _Place:
    """A name in a folder that is held open."""

    def __init__(self, folder: int, name: bytes, slash: bool) -> None:
        self.folder, self.name = folder, name
        # A final slash makes the kernel insist on a folder. No call that makes or removes a name follows a link for it.
        self.given = name + b"/" if slash else name
        self.on_top = (parent := caller.real_path(folder)) == TMP
        self.path = parent + b"/" + name


@contextlib.contextmanager
def _closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def _umask_of(notice: Notice) -> Iterator[None]:
    own = os.umask(procfs.umask(notice.tid))
    try:
        yield
    finally:
        os.umask(own)


class Tmp:
    def __init__(self, sandbox: Sandbox, ruleset: Ruleset) -> None:
        self._sandbox = sandbox
        self._ruleset = ruleset
        # A handle on each of the call's names, by its path. While it is open, no other file has that inode.
        self._own: dict[bytes, int] = {}
        self._listing = sandbox.scratch + leftovers.NAMES
        # Handles on FIFOs, each with a lock that is held while a thread of ours waits for the other end.
        self._waiting: dict[int, _thread.LockType] = {}
        self._blanks = Blanks(sandbox.blanks)

    def concerns(self, path: bytes) -> bool:
        """Whether a normalised path is /tmp, or a name in it, or lies in one of the call's."""
        end = path.find(b"/", len(TMP) + 1)
        return end < 0 or path[:end] in self._own

    def meant_by(self, notice: Notice, path: bytes, follow: bool) -> bytes:
        """The path in /tmp that is named by way of the listing or of a descriptor. Any other stays as it is."""
        if path.startswith(self._listing + b"/"):
            return TMP + path[len(self._listing) :]
        if follow and (fd := caller.descriptor_named(path)) is not None:
            with contextlib.suppress(OSError):
                if self._is_own(target := os.fsencode(caller.describe(notice, fd))) and os.path.lexists(target):
                    return target
        return path

    def is_reached_by(self, path: bytes, follow: bool) -> bool:
        """Whether a path from elsewhere leads into one of the call's names, through a link."""
        if not self._own:
            return False
        return self._is_own((follow and paths.resolved(path)) or paths.resolved(os.path.dirname(path)))

    def holds(self, handle: int) -> bool:
        """Whether a file is the call's. /proc shows one that was removed under its old path, which proves nothing."""
        if (path := caller.real_path(handle)).endswith(b" (deleted)") and (status := os.fstat(handle)).st_nlink:
            return os.path.lexists(path) and os.path.samestat(status, os.lstat(path)) and self._is_own(path)
        return self._is_own(path)

    def _is_own(self, path: bytes) -> bool:
        """For a resolved path. The host may have put a file of its own under a name that was the call's."""
        top = b"/".join(path.split(b"/", 3)[:3])
        try:
            return top in self._own and os.path.samestat(os.fstat(self._own[top]), os.lstat(top))
        except FileNotFoundError:
            return False

    def _in_scratch(self, path: bytes) -> bool:
        """Or in the copy, where Landlock would let the tool move it."""
        roots = tuple(root + b"/" for root in (self._sandbox.scratch, self._sandbox.plan.copy) if root)
        return path.startswith(roots) and not self._ruleset.denies(os.path.dirname(path), rights.WRITE)

    def _is_free(self, place: _Place) -> bool:
        if not place.on_top or place.name.startswith(_RESERVED) or os.path.lexists(place.path):
            return False
        if any((root + b"/").startswith(place.path + b"/") for root in self._sandbox.plan.withheld):
            return False
        if len(self._own) >= _MOST_NAMES:
            raise caller.failure(errno.ENOSPC)
        return True

    @contextlib.contextmanager
    def _place(self, path: bytes, new: bool, or_scratch: bool = False) -> Iterator[_Place]:
        """One of the call's names or, if `new`, a free one. What is then made there is the call's."""
        folder, _, name = path.rstrip(b"/").rpartition(b"/")
        if name in (b"", b".", b".."):
            raise _Declined
        with _closing(_handle_on(folder)) as handle:
            place = _Place(handle, name, path.endswith(b"/"))
            own = self._is_own(place.path)
            if not (own or (new and self._is_free(place)) or (or_scratch and self._in_scratch(place.path))):
                raise _Declined
            yield place
            if place.path in self._own and not self._is_own(place.path):
                self._drop(place)
            if new and place.on_top and place.path not in self._own:
                self._claim(place)

    def _drop(self, place: _Place) -> None:
        os.close(self._own.pop(place.path))
        os.unlink(self._listing + b"/" + place.name)

    def _claim(self, place: _Place) -> None:
        self._own[place.path] = os.open(place.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=place.folder)
        os.makedirs(self._listing, exist_ok=True)
        os.symlink(place.path, self._listing + b"/" + place.name)

    def serve(self, notice: Notice, name: str, named: tuple[bytes, ...]) -> bool:
        """Whether the call has been answered."""
        kind, flags = paths.CALLS[name][0], paths.flags_of(notice, name)
        try:
            if kind != "open":
                _CHANGES[kind](self, notice, name, flags, *named)
                notice.answer()
            elif (fd := self._open(notice, name, flags, *named)) is not None:
                caller.hand_over(notice, fd, flags)
        except _Declined:
            return False
        return True

    def _open(self, notice: Notice, name: str, flags: int, path: bytes) -> int | None:
        """None if a thread is going to answer."""
        mode = paths.mode_of(notice, name) & 0o777
        for _ in range(MOST_LINKS if flags & (_EXCLUSIVE | os.O_NOFOLLOW) == os.O_CREAT else 0):
            if not os.path.islink(path) or os.path.exists(path):
                break
            path = os.path.join(os.path.dirname(path), os.readlink(path))  # The file is made where the link points.
        if flags & os.O_CREAT and not os.path.lexists(path) and not path.endswith(b"/"):
            with self._place(path, new=True) as place, _umask_of(notice):
                return os.open(place.name, flags | os.O_EXCL, mode, dir_fd=place.folder)
        if flags & _EXCLUSIVE == _EXCLUSIVE:
            raise _Declined
        with _closing(_handle_on(path, follow=not flags & os.O_NOFOLLOW)) as handle:
            real, flags = caller.real_path(handle), flags & ~os.O_NOFOLLOW
            if real == TMP and flags & os.O_TMPFILE == os.O_TMPFILE:
                return os.open(self._sandbox.scratch, flags, mode)
            if real == TMP and not flags & os.O_ACCMODE:
                # In its place, a folder with a link to each of the call's names.
                os.makedirs(self._listing, exist_ok=True)
                return os.open(self._listing, os.O_RDONLY)
            if not self._is_own(real):
                raise _Declined
            if stat.S_ISFIFO(os.fstat(handle).st_mode) and not flags & os.O_NONBLOCK:
                self._await_other_end(notice, handle, flags)
                return None
            return os.open(caller.alias(handle), flags, mode)

    def _await_other_end(self, notice: Notice, handle: int, flags: int) -> None:
        """The open of a FIFO blocks. Its thread outlasts a caller that is killed, so their number is bounded."""
        for fifo in [fifo for fifo, busy in self._waiting.items() if not busy.locked()]:
            del self._waiting[fifo]
            os.close(fifo)
        if len(self._waiting) >= _MOST_WAITING:
            raise caller.failure(errno.ENFILE)
        busy = self._waiting[fifo := os.dup(handle)] = _thread.allocate_lock()
        busy.acquire()
        _thread.start_new_thread(_open_fifo, (notice, fifo, flags, busy))

    def _mkdir(self, notice: Notice, name: str, _: int, path: bytes) -> None:
        with self._place(path, new=True) as place, _umask_of(notice):
            os.mkdir(place.name, paths.mode_of(notice, name) & 0o1777, dir_fd=place.folder)

    def _mknod(self, notice: Notice, name: str, _: int, path: bytes) -> None:
        if stat.S_IFMT(mode := paths.mode_of(notice, name)) not in (0, stat.S_IFREG, stat.S_IFIFO):
            raise _Declined
        with self._place(path, new=True) as place, _umask_of(notice):
            os.mknod(place.given, mode & ~0o7000, dir_fd=place.folder)

    def _symlink(self, notice: Notice, name: str, _: int, path: bytes) -> None:
        with self._place(path, new=True) as place:
            _check_kind(place, stat.S_IFLNK)
            os.symlink(caller.read_string(notice, 0), place.given, dir_fd=place.folder)

    def _link(self, notice: Notice, name: str, flags: int, source: bytes, path: bytes) -> None:
        with self._place(path, new=True, or_scratch=True) as place:
            if not source:
                raise _Declined
            with _closing(caller.open_path(notice, AT_FDCWD, source, bool(flags & _AT_SYMLINK_FOLLOW))) as handle:
                if not (self.holds(handle) or self._in_scratch(caller.real_path(handle))):
                    raise caller.failure(errno.EXDEV)
                _check_kind(place, os.fstat(handle).st_mode)
                os.link(caller.alias(handle), place.given, dst_dir_fd=place.folder)

    def _rename(self, notice: Notice, name: str, flags: int, source: bytes, path: bytes) -> None:
        if flags & ~renaming.NOREPLACE:
            raise _Declined
        try:
            with self._place(source, False, or_scratch=True) as old, self._place(path, True, or_scratch=True) as new:
                _check_kind(new, os.lstat(old.name, dir_fd=old.folder).st_mode)
                if new.on_top and not self._is_own(new.path):
                    flags = renaming.NOREPLACE  # The host may have taken the name since it was found free.
                renaming.rename(old.folder, os.fsdecode(old.given), new.folder, os.fsdecode(new.given), flags)
        except _Declined:
            if os.path.lexists(source) and all(map(_is_entry, (source, path))):
                # As if /tmp were a file system of its own, so that programs fall back on copying.
                raise caller.failure(errno.EXDEV) from None
            raise

    def _unlink(self, notice: Notice, name: str, flags: int, path: bytes) -> None:
        with self._place(path, new=False) as place:
            (os.rmdir if flags & paths.AT_REMOVEDIR else os.unlink)(place.given, dir_fd=place.folder)

    def _truncate(self, notice: Notice, name: str, _: int, path: bytes) -> None:
        with _closing(_handle_on(path)) as handle:
            if not self.holds(handle):
                raise _Declined
            metadata.set_length(notice, 1, caller.alias(handle))

    def bind(self, notice: Notice, sock: _socket.socket, path: bytes) -> bool:
        try:
            with self._place(path, new=True) as place, _umask_of(notice):
                results: SimpleQueue[OSError | None] = SimpleQueue()
                _thread.start_new_thread(_bind_within, (sock, place, results))
                if error := results.get():
                    raise error
        except _Declined:
            return False
        notice.answer()
        return True

    def prepare_exec(self, path: bytes) -> bool:
        """False if the program is one of the call's that Landlock is going to refuse all the same."""
        if not self._is_own(real := paths.resolved(path)):
            return True
        try:
            with self._place(real, new=True) as place:
                self._blanks.substitute(place.folder, place.name)
        except (OSError, _Declined):
            return False
        return True

    def close(self) -> int:
        """Remove the call's names, and return the bytes that they held."""
        self._blanks.close()
        for fifo, busy in self._waiting.items():
            with contextlib.suppress(OSError), _closing(fifo):
                os.chmod(caller.alias(fifo), 0o600)
                # With both ends open, the thread's open returns.
                with _closing(os.open(caller.alias(fifo), os.O_RDWR)):
                    busy.acquire()
        total = sum(leftovers.discard(path) for path in self._own if self._is_own(path))
        for handle in self._own.values():
            os.close(handle)
        leftovers.discard(self._listing)
        return total


_CHANGES: dict[str, Callable[..., None]] = {
    "mkdir": Tmp._mkdir,
    "mknod": Tmp._mknod,
    "symlink": Tmp._symlink,
    "link": Tmp._link,
    "rename": Tmp._rename,
    "unlink": Tmp._unlink,
    "truncate": Tmp._truncate,
}


def _open_fifo(notice: Notice, fifo: int, flags: int, busy: _thread.LockType) -> None:
    try:
        caller.hand_over(notice, os.open(caller.alias(fifo), flags), flags)
    except OSError as error:
        caller.answer_late(notice, error.errno or errno.EIO)
    finally:
        busy.release()


def _handle_on(path: bytes, follow: bool = True) -> int:
    try:
        return paths.handle_on(path, follow)
    except OSError:
        raise _Declined from None  # The kernel will say why.


def _is_entry(path: bytes) -> bool:
    folder, name = os.path.split(path.rstrip(b"/"))
    return name not in (b".", b"..") and os.path.isdir(folder)


def _check_kind(place: _Place, mode: int) -> None:
    """A program of the host's that writes to a fixed name in /tmp would follow a link there."""
    if place.on_top and stat.S_ISLNK(mode):
        raise caller.failure(errno.EACCES)


def _bind_within(sock: _socket.socket, place: _Place, results: SimpleQueue[OSError | None]) -> None:
    """bind takes no handle, and so walks the path again. This thread confines itself to the folder that was checked."""
    try:
        with _closing(landlock.create_ruleset(rights.MAKE_SOCK, 0, 0)) as ruleset:
            landlock.allow(ruleset, place.folder, rights.MAKE_SOCK)
            landlock.enforce(ruleset)
        sock.bind(place.path)
        results.put(None)
    except OSError as error:
        results.put(error)
