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

from jailbind.fs.paths import MOST_LINKS
from jailbind.kernel import landlock, procfs, rights
from jailbind.kernel.libc import AT_FDCWD, checked, libc
from jailbind.warden.broker import caller, leftovers, metadata, paths
from jailbind.warden.broker.blanks import Blanks

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Iterator

    from jailbind.kernel.seccomp import Notice
    from jailbind.warden.broker.ruleset import Ruleset
    from jailbind.warden.sandbox import Sandbox

TMP = leftovers.TMP
_MOST_NAMES = 4096
_AT_SYMLINK_FOLLOW, _RENAME_NOREPLACE = 0x400, 1
_RENAMEAT2 = {"x86_64": 316, "aarch64": 276}.get(os.uname().machine, -1)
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
        # Handles on the FIFOs for whose other end a thread of ours waits.
        self._waiting: set[int] = set()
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

    def _is_own(self, path: bytes) -> bool:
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
        self._sandbox.writable.remove(place.path)
        self._sandbox.private.remove(place.path)
        os.unlink(self._listing + b"/" + place.name)

    def _claim(self, place: _Place) -> None:
        self._own[place.path] = os.open(place.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=place.folder)
        self._sandbox.writable.append(place.path)
        self._sandbox.private.append(place.path)
        os.makedirs(self._listing, exist_ok=True)
        os.symlink(place.path, self._listing + b"/" + place.name)

    def serve(self, notice: Notice, name: str, named: tuple[bytes, ...]) -> bool:
        try:
            fd = getattr(self, f"_{paths.CALLS[name][0]}")(notice, name, paths.flags_of(notice, name), *named)
        except _Declined:
            return False
        if fd is None:
            notice.answer()
        elif fd >= 0:
            caller.hand_over(notice, fd, paths.flags_of(notice, name))
        return True

    def _open(self, notice: Notice, name: str, flags: int, path: bytes) -> int:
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
                self._waiting.add(fifo := os.dup(handle))
                _thread.start_new_thread(self._open_fifo, (notice, fifo, flags))
                return -1
            return os.open(caller.alias(handle), flags, mode)

    def _open_fifo(self, notice: Notice, fifo: int, flags: int) -> None:
        with contextlib.suppress(OSError), _closing(fifo):
            try:
                caller.hand_over(notice, os.open(caller.alias(fifo), flags), flags)
            except OSError as error:
                notice.answer(error.errno or errno.EIO)
            finally:
                self._waiting.discard(fifo)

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
                if not self._is_own(real := caller.real_path(handle)) and not self._in_scratch(real):
                    raise caller.failure(errno.EXDEV)
                _check_kind(place, os.fstat(handle).st_mode)
                os.link(caller.alias(handle), place.given, dst_dir_fd=place.folder)

    def _rename(self, notice: Notice, name: str, flags: int, source: bytes, path: bytes) -> None:
        if flags & ~_RENAME_NOREPLACE:
            raise _Declined
        try:
            with self._place(source, False, or_scratch=True) as old, self._place(path, True, or_scratch=True) as new:
                _check_kind(new, os.lstat(old.name, dir_fd=old.folder).st_mode)
                if new.on_top and not self._is_own(new.path):
                    flags = _RENAME_NOREPLACE  # The host may have taken the name since it was found free.
                checked(libc.syscall(_RENAMEAT2, old.folder, old.given, new.folder, new.given, flags))
        except _Declined:
            if os.path.lexists(source) and all(map(_is_entry, (source, path))):
                # As if /tmp were a file system of its own, so that programs fall back on copying.
                raise caller.failure(errno.EXDEV) from None
            raise

    def _unlink(self, notice: Notice, name: str, flags: int, path: bytes) -> None:
        with self._place(path, new=False) as place:
            (os.rmdir if flags & paths.AT_REMOVEDIR else os.unlink)(place.given, dir_fd=place.folder)

    def _truncate(self, notice: Notice, name: str, _: int, path: bytes) -> int:
        if not self._is_own(path):
            raise _Declined
        metadata.change(notice, name, self._sandbox.writable)
        return -1

    def bind(self, notice: Notice, sock: _socket.socket, path: bytes) -> bool:
        try:
            with self._place(path, new=True) as place, _umask_of(notice):
                results: SimpleQueue[OSError | None] = SimpleQueue()
                _thread.start_new_thread(_bind_within, (sock, path, place.folder, results))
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
        for fifo in list(self._waiting):
            with contextlib.suppress(OSError):
                os.close(os.open(caller.alias(fifo), os.O_RDWR | os.O_NONBLOCK))
        for path, handle in self._own.items():
            if not self._is_own(path):
                os.unlink(self._listing + path[len(TMP) :])  # Another program has put its own file there.
            os.close(handle)
        return leftovers.remove_names(self._listing)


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


def _bind_within(sock: _socket.socket, path: bytes, folder: int, results: SimpleQueue[OSError | None]) -> None:
    """A socket must be bound by the name that it is to report. So this thread can make one only in `folder`."""
    try:
        with _closing(landlock.create_ruleset(rights.MAKE_SOCK, 0, 0)) as ruleset:
            landlock.allow(ruleset, folder, rights.MAKE_SOCK)
            landlock.enforce(ruleset)
        sock.bind(path)
        results.put(None)
    except OSError as error:
        results.put(error)
