"""The writer. It runs twice in every call and at every start, so it imports little and does little."""

import fcntl
import json
import os
import stat
import time
from _thread import allocate_lock
from _weakrefset import WeakSet

from jailbind.errors import ReceiptUnwritable
from jailbind.fs.locations import private_dir, state_dir
from jailbind.receipts.chain import GENESIS, MAX_LINE, VERSION, NotALog, find_end, link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

LOCK_TIMEOUT = 10.0

# The path was resolved once and protected under that name, so a symlink there now is a swap.
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def logs_dir() -> str:
    """Where the logs go that were given no name."""
    return os.path.join(state_dir(), "logs")


def lock_file(fd: int, kind: int) -> None:
    """Take a flock, or give up: anything that can read the log can hold one for ever."""
    waited = 0.0
    while True:
        try:
            return fcntl.flock(fd, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if waited >= LOCK_TIMEOUT:
                raise TimeoutError(f"another process has kept it locked for {LOCK_TIMEOUT:g} s") from None
            pause = min(0.0001 + waited / 8, 0.005)
            time.sleep(pause)
            waited += pause


class Log:
    """An append-only chain of receipts that threads and processes can share.

    If lines that it has seen vanish from the file, it refuses to go on: a fresh chain would verify, and
    so hide the loss. A forked child gets a run id of its own, since it repeats its parent's call numbers.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._fd = -1
        self._lock = allocate_lock()
        self._identity = (0, 0)
        # Size, seq, link and last line. One value, so that an interrupt cannot leave it half updated.
        self._end = (0, 0, GENESIS, b"")
        self._second = (0, "")
        self._name_is_synced = False
        self._private = path is None
        self.run = os.urandom(8).hex()
        if path is None:
            path = os.path.join(logs_dir(), f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{self.run}.jsonl")
        try:
            self.path = os.path.realpath(path)
        except (OSError, ValueError):
            self.path = os.fspath(path)  # Opening it fails for the same reason, and reports it.
        _LOGS.add(self)

    def open(self) -> None:
        """Create the file now, and check that it can take a line."""
        with self._lock:
            try:
                try:
                    self._acquire()
                finally:
                    self._release()
            except (OSError, ValueError, NotALog) as error:
                raise _unwritable(error) from error

    def close(self) -> None:
        """Give up the descriptor. A later append opens the file again."""
        with self._lock:
            self._drop()

    def append(
        self,
        event: str,
        call: int,
        intent: str | None,
        tool_id: int | None,
        mutating: bool,
        fields: "Mapping[str, object]",
        sync: bool = False,
    ) -> "dict[str, Any]":
        """Write one line and return it. With `sync`, it is on the disk by then."""
        with self._lock:
            try:
                try:
                    self._acquire()
                    receipt = {
                        "v": VERSION,
                        "seq": self._end[1] + 1,
                        "prev": self._end[2],
                        "ts": self._now(),
                        "run": self.run,
                        "call": call,
                        "event": event,
                        "intent": intent,
                        "tool_id": tool_id,
                        "mutating": mutating,
                        **fields,
                    }
                    self._write(_encode(receipt).encode())
                finally:
                    self._release()
                if sync:
                    self._sync()
            except (OSError, ValueError, NotALog) as error:
                raise _unwritable(error) from error
        return receipt

    def _acquire(self) -> None:
        """Lock the file that `path` names now, and learn what other writers have added to it."""
        if self._fd >= 0:
            lock_file(self._fd, fcntl.LOCK_EX)
            try:
                seen = os.lstat(self.path)
            except FileNotFoundError:
                pass
            else:
                if (seen.st_dev, seen.st_ino) == self._identity:
                    if seen.st_size != self._end[0]:
                        self._catch_up(seen.st_size)
                    return
            self._drop()
        self._fd = self._open_file()
        try:
            lock_file(self._fd, fcntl.LOCK_EX)
            seen = os.fstat(self._fd)
            self._identity = (seen.st_dev, seen.st_ino)
            self._catch_up(seen.st_size)
        except BaseException:
            self._drop()
            raise

    def _release(self) -> None:
        if self._fd >= 0:
            fcntl.flock(self._fd, fcntl.LOCK_UN)

    def _open_file(self) -> int:
        try:
            # Checked before opening, because opening a device can act on it.
            if not stat.S_ISREG(os.lstat(self.path).st_mode):
                raise NotALog("it is not a regular file")
        except FileNotFoundError:
            if self._end[0]:
                raise NotALog("it was deleted or moved while in use") from None
            folder = os.path.dirname(self.path)
            if self._private:
                private_dir(*os.path.split(folder))
            else:
                os.makedirs(folder, exist_ok=True)
        self._name_is_synced = False
        fd = os.open(self.path, _FLAGS | os.O_CREAT, 0o644)
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise NotALog("it is not a regular file")
        return fd

    def _catch_up(self, size: int) -> None:
        known, _, _, last = self._end
        if os.pread(self._fd, len(last), known - len(last)) != last:
            raise NotALog("it was truncated or replaced while in use")
        seq, last = find_end(self._fd, size)
        self._end = (size, seq, link(last.removesuffix(b"\n")) if size else GENESIS, last)

    def _write(self, line: bytes) -> None:
        if len(line) > MAX_LINE:
            raise ValueError(f"the receipt is longer than {MAX_LINE >> 20} MiB")
        size, seq, _, last = self._end
        # A write that was cut short left no newline, and this line must not be lost by joining it.
        data = line + b"\n" if not last or last[-1] == 10 else b"\n" + line + b"\n"
        written = os.write(self._fd, data)
        while written < len(data):
            written += os.write(self._fd, data[written:])
        self._end = (size + written, seq + 1, link(line), data)

    def _sync(self) -> None:
        os.fdatasync(self._fd)
        if not self._name_is_synced:
            folder = os.open(os.path.dirname(self.path), os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
            self._name_is_synced = True

    def _now(self) -> str:
        second, micros = divmod(time.time_ns() // 1000, 1_000_000)
        if second != self._second[0]:
            self._second = (second, time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second)))
        return f"{self._second[1]}.{micros:06}Z"

    def _drop(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    def __del__(self) -> None:
        self._drop()


def _unwritable(error: Exception) -> ReceiptUnwritable:
    # A model may read this, and an OSError's own text would show it the host's path.
    return ReceiptUnwritable(f"the receipts log cannot be written: {getattr(error, 'strerror', None) or error}")


def _after_fork() -> None:
    for log in _LOGS:
        # The thread that held the lock is gone, and a flock on a shared descriptor excludes nobody.
        log._lock = allocate_lock()
        log._drop()
        log.run = os.urandom(8).hex()


_LOGS: "WeakSet[Log]" = WeakSet()
os.register_at_fork(after_in_child=_after_fork)
