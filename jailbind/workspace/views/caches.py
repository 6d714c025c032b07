"""Build caches: one for each tool and scope, and a limit on all that jailbind keeps of caches and copies.

Any code that a tool runs can write its cache, so a cache must not be shared with code that is trusted more. As in CI
systems, a branch or a draft starts from a copy of the main branch's, and never writes to that.
"""

import contextlib
import fcntl
import os
import stat
import time
from collections import Counter
from collections.abc import Mapping

from jailbind.errors import JailUnavailable
from jailbind.fs import folders
from jailbind.fs.files import read_small, replace_file
from jailbind.fs.locations import cache_dir, private_dir
from jailbind.workspace import storage
from jailbind.workspace.git import heads
from jailbind.workspace.secrets import Reason

# Of all workspaces together, unless the variable says otherwise.
_LIMIT_VARIABLE, _LIMIT_MB = "JAILBIND_CACHE_MB", 10240
_SWEEP_SECONDS, _UNUSED_SECONDS = 600, 30 * 86400
_LARGEST_SEED = 2 << 30
# In 1980, before which a zip archive can hold no time.
_LONG_AGO = 320_000_000


def _entry(workspace: str, tool: str, branch: str, draft: str | None) -> str:
    prefix = storage.draft_prefix(draft) if draft else storage.BRANCH
    return f"{storage.workspace_folder(workspace)}/{prefix}{storage.short_digest(branch, 10)}-{tool}"


def cache_for(workspace: str, tool: str, draft: str | None) -> str:
    """The folder that the tool may write, given what is checked out now. It may not exist yet."""
    return f"{_entry(workspace, tool, heads.checked_out(workspace), draft)}/cache"


class Lease:
    """One call's use of a cache, which is made if need be and is not evicted meanwhile."""

    def __init__(self, cache: str, workspace: str, tool: str) -> None:
        self.folder = os.path.dirname(cache)
        self._tree = b""
        while True:
            if not os.path.isdir(cache):
                branches = (heads.checked_out(workspace), heads.main_branch(workspace))
                _start(self.folder, [_entry(workspace, tool, branch, None) for branch in branches])
            with contextlib.suppress(FileNotFoundError):
                self._fd = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
                fcntl.flock(self._fd, fcntl.LOCK_SH)
                if folders.is_at(self._fd, self.folder):
                    break
                os.close(self._fd)
        # An earlier call may have locked itself out.
        os.chmod(cache, 0o700)
        self.inode = os.lstat(cache).st_ino

    def forget(self, workspace: str, hidden: Mapping[str, Reason]) -> None:
        """Start empty if a file that the tool could once read is now hidden: its bytecode would give it away."""
        record, listed = f"{self.folder}/hidden", os.fsencode("\0".join(hidden))
        if (before := read_small(record, 1 << 26) or b"") == listed:
            return
        used, known = os.fstat(self._fd).st_mtime, set(os.fsdecode(before).split("\0"))
        # A secret that was made since the last call must not cost a whole build.
        if any(
            why is Reason.PATTERN or _was_written_by(f"{workspace}/{name}", used)
            for name, why in hidden.items()
            if name not in known
        ):
            # The folder itself stays, since a waiting process may hold a grant on it.
            folders.empty(f"{self.folder}/cache")
            folders.empty(self.folder, but="cache")
        replace_file(record, listed)

    def build_from(self, tree: str) -> None:
        """Times say nothing across trees, so what was built from another must look older than any source."""
        self._tree = tree.encode()
        if read_small(note := f"{self.folder}/tree") != self._tree:
            try:
                _age(f"{self.folder}/cache")
                replace_file(note, self._tree)
            except (OSError, RecursionError) as error:
                raise JailUnavailable(f"the build cache {self.folder} cannot be used; remove it") from error

    def close(self) -> None:
        # A call on another tree has used it meanwhile.
        if self._tree and read_small(note := f"{self.folder}/tree") != self._tree:
            with contextlib.suppress(OSError):
                os.unlink(note)
        with contextlib.suppress(OSError):
            os.utime(self._fd)
        fcntl.flock(self._fd, fcntl.LOCK_UN)
        os.close(self._fd)


def _was_written_by(path: str, moment: float) -> bool:
    try:
        return os.lstat(path).st_mtime <= moment
    except OSError:
        return True


def _age(cache: str) -> None:
    names_seen: Counter[int] = Counter()
    for _, _, names, fd in os.fwalk(cache):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=fd)
                names_seen[status.st_ino] += 1
                # A file that has a name elsewhere, as in a package manager's store, is not the cache's alone.
                if names_seen[status.st_ino] == status.st_nlink:
                    os.utime(name, (_LONG_AGO, _LONG_AGO), dir_fd=fd, follow_symlinks=False)


def _start(entry: str, seeds: list[str]) -> None:
    partial = private_dir(cache_dir(), os.path.dirname(entry), f"{storage.UNFINISHED}{os.urandom(6).hex()}")
    guard = os.open(partial, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(guard, fcntl.LOCK_SH)
        if seed := next((seed for seed in seeds if seed != entry and os.path.isdir(seed)), None):
            try:
                _copy_if_idle(seed, partial)
            except OSError:
                for name in os.listdir(guard):
                    folders.remove_entry(name, guard)
        private_dir(partial, "cache")
        try:
            os.rename(partial, entry)
        except OSError:
            # Another call was quicker, or only part of the entry was removed.
            private_dir(entry, "cache")
            folders.remove(partial)
    finally:
        os.close(guard)


def _copy_if_idle(seed: str, target: str) -> None:
    import shutil

    lock = os.open(seed, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # A tool that still ran there could put a link in a folder's place, and have any of the user's files copied.
        waiting, room = [""] if folders.try_lock(lock) else [], _LARGEST_SEED
        while waiting:
            for name in os.listdir(seed + (folder := waiting.pop())):
                status = os.lstat(seed + (path := f"{folder}/{name}"))
                if (room := room - status.st_size) < 0:
                    raise OSError("too large to start from")
                if stat.S_ISDIR(status.st_mode):
                    os.mkdir(target + path, 0o700)
                    waiting.append(path)
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    shutil.copy2(seed + path, target + path, follow_symlinks=False)
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)


def limit() -> int:
    text = os.environ.get(_LIMIT_VARIABLE, "").strip()
    if text and not (text.isascii() and text.isdecimal()):
        raise JailUnavailable(f"{_LIMIT_VARIABLE} must be a whole number of megabytes")
    return int(text or _LIMIT_MB) << 20


def sweep_if_due() -> None:
    """Now and then, evict what was used longest ago until the rest is within the limit."""
    most, stamp = limit(), f"{cache_dir()}/swept"
    with contextlib.suppress(FileNotFoundError):
        if 0 <= time.time() - os.stat(stamp).st_mtime < _SWEEP_SECONDS and read_small(stamp) == b"%d" % most:
            return
    # A cache that cannot be tidied must not cost a call its result.
    with contextlib.suppress(OSError):
        replace_file(stamp, b"%d" % most)
        entries = sorted((os.stat(entry).st_mtime, entry) for entry in storage.entries())
        sizes = {entry: storage.size_of(entry) for _, entry in entries}
        total = sum(sizes.values())
        for used, entry in entries:
            is_dead = time.time() - used > _UNUSED_SECONDS or os.path.basename(entry).startswith(storage.UNFINISHED)
            if (total > most or is_dead) and storage.evict(entry):
                total -= sizes[entry]
