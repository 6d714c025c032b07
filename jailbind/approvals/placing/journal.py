"""What a transaction has begun, kept among jailbind's state so that the next run can take it back."""

import errno
import fcntl
import json
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from jailbind.approvals.placing.steps import (
    NotPlaced,
    SetFolder,
    SetMode,
    Step,
    Swap,
    entry,
    identity,
    opened,
    status_at,
)
from jailbind.fs.locations import private_dir
from jailbind.kernel.renaming import sync_file_system

_STEPS = {"Swap": Swap, "SetMode": SetMode, "SetFolder": SetFolder}
# Beyond this many, flushing the whole file system is quicker than flushing each.
_MOST_FLUSHES = 64
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Cancelled(NotPlaced):
    def __init__(self) -> None:
        super().__init__("the call was cancelled")


@contextmanager
def _unless_gone(*also: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (*_GONE, *also):
            raise


def flush(root: int, locations: Iterable[str]) -> None:
    """Put these files and folders on the disk."""
    locations = set(locations)
    flushed = set()
    for location in locations:
        # One that cannot be read cannot be opened to be flushed, and some file systems flush no folder.
        with _unless_gone(errno.EACCES, errno.EINVAL), opened(root, location, os.O_RDONLY | os.O_NONBLOCK) as fd:
            if len(locations) <= _MOST_FLUSHES:
                os.fsync(fd)
            elif (device := os.fstat(fd).st_dev) not in flushed:
                flushed.add(device)
                sync_file_system(fd)


def folders_of(steps: Iterable[Step]) -> set[str]:
    return {step.path.rpartition("/")[0] for step in steps}


class Journal:
    """One workspace's. It is read and written only under `locked`."""

    def __init__(self, folder: str, root: int) -> None:
        self._folder, self._root = folder, root
        self.staging = f"{folder}/staging"

    @contextmanager
    def locked(self, seconds: float, cancelled: Callable[[], bool]) -> Iterator[None]:
        private_dir(os.path.dirname(os.path.dirname(self._folder)), self.staging)
        deadline, pause = time.monotonic() + seconds, 0.0002
        fd = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            while not cancelled():
                with suppress(BlockingIOError):
                    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() >= deadline:
                    raise NotPlaced(f"another jailbind has been changing this workspace for {seconds:g} s; try again")
                time.sleep(pause := min(pause * 2, 0.01))
            else:
                raise Cancelled
            yield
        finally:
            # Closing is not enough: a child that was forked meanwhile shares the lock.
            fcntl.flock(fd, fcntl.LOCK_UN)
            os.close(fd)

    def _write(self, name: str, value: object) -> None:
        with open(partial := f"{self.staging}/{name}", "w", encoding="ascii") as file:
            file.write(json.dumps(value))
        flush(self._root, [partial])
        os.rename(partial, f"{self._folder}/{name}")
        flush(self._root, [self._folder, self.staging])

    def _read(self, name: str) -> list[Any]:
        try:
            with open(f"{self._folder}/{name}", "rb") as file:
                return list(json.load(file))
        except FileNotFoundError:
            return []

    def _drop(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{name}")
            flush(self._root, [self._folder])

    def reserve(self, slots: Iterable[str]) -> None:
        """Note the temporary names in the workspace before any of them exists."""
        if inside := [slot for slot in slots if slot[0] != "/"]:
            self._write("slots", inside)

    def begin(self, steps: Sequence[Step]) -> None:
        self._write("steps", [[type(step).__name__, *step] for step in steps])

    def commit(self) -> None:
        self._drop("steps")

    def roll_back(self, steps: Sequence[Step]) -> None:
        """It can be repeated after any interruption. A path that somebody has changed since is left as it is."""
        for step in reversed(steps):
            with _unless_gone():
                if step.inverse().is_due(self._root):
                    step.inverse().take(self._root)
        for step in steps:
            if isinstance(step, Swap) and step.outgoing:
                self._rescue(step)
        flush(self._root, folders_of(steps))
        self._drop("steps")

    def _rescue(self, step: Swap) -> None:
        """A file whose place has been taken is put beside it, since its slot is about to be cleared."""
        status = None
        with _unless_gone():
            status = status_at(self._root, step.slot)
        if status and identity(status) == step.outgoing and not stat.S_ISDIR(status.st_mode):
            folder, _, name = step.path.rpartition("/")
            while folder and not os.path.isdir(f"/proc/self/fd/{self._root}/{folder}"):
                folder = folder.rpartition("/")[0]
            kept = os.path.join(folder, f"{name[:50]}.kept-{os.urandom(4).hex()}")
            step._replace(path=kept, outgoing=None, incoming=step.outgoing).take(self._root)

    def recover(self) -> bool:
        """Clear away what the last transaction left. True if it had to be taken back."""
        if steps := [_STEPS[kind](*fields) for kind, *fields in self._read("steps")]:
            self.roll_back(steps)
        for slot in (*self._read("slots"), *(f"{self.staging}/{name}" for name in os.listdir(self.staging))):
            with _unless_gone(), entry(self._root, slot) as (folder, name):
                try:
                    os.unlink(name, dir_fd=folder)
                except IsADirectoryError:
                    # If something has been put into it, that is not ours to remove.
                    if not os.listdir(f"/proc/self/fd/{folder}/{name}"):
                        os.rmdir(name, dir_fd=folder)
        self._drop("slots")
        return bool(steps)
