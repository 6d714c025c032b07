"""What a tool did to its disposable copy, as changes that could be made to the workspace."""

import os
import stat

from jailbind.approvals.change import LARGEST_CHANGE, Change, digest, read_file
from jailbind.errors import Refusal
from jailbind.fs.paths import real_path
from jailbind.fs.snapshots import Snapshot, snapshot
from jailbind.planning.prepared import PreparedCall
from jailbind.text import printable


def _is_by_product(path: str, after: Snapshot, root: str) -> bool:
    """Caches that tools leave wherever they run. They are not what the tool was run for."""
    while (path := os.path.dirname(path)) != root:
        if os.path.basename(path) in ("__pycache__", "node_modules") or f"{path}/CACHEDIR.TAG" in after:
            return True
    return False


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Refusal("path_not_allowed", f"a changed path cannot be looked at: {error.strerror}") from None


class Stage:
    def __init__(self, prepared: PreparedCall) -> None:
        assert prepared.copy
        self._copy = prepared.copy.root
        self._is_build_output = prepared.copy.is_build_output
        self._layout = prepared.layout
        self._before = self._snapshot(settle=True)
        self._root = prepared.layout.workspace.root
        # The workspace's own files as the tool starts, to tell its changes from a person's meanwhile.
        self._originals = {path: self._original(path) for path in self._before if self._is_true_copy(path)}

    def _snapshot(self, settle: bool) -> Snapshot:
        if (found := snapshot([self._copy], settle)) is None:
            raise Refusal("path_not_allowed", "a folder in the copy cannot be listed, so its changes cannot be told")
        return found

    def _is_true_copy(self, path: str) -> bool:
        copied, real = _status(path), _status(self._root + path[len(self._copy) :])
        return bool(copied and real and (stat.S_ISLNK(copied.st_mode) or copied.st_mtime_ns == real.st_mtime_ns))

    def _original(self, path: str) -> tuple[int, int, int] | None:
        status = _status(self._root + path[len(self._copy) :])
        return status and (status.st_ino, status.st_ctime_ns, status.st_size)

    def changes(self) -> list[Change]:
        """Raises Refusal if any one of them could not be made: half of a tool's work is no result."""
        after = self._snapshot(settle=False)
        paths = self._before.keys() | after.keys()
        touched = {path for path in paths if not path.endswith("/") and self._before.get(path) != after.get(path)}
        incidental = {path for path in touched if self._is_incidental(path, after)}
        if any(path not in after and self._original(path) for path in touched - incidental):
            # A deletion may be half of a move, and leaving out the other half would lose the file.
            incidental = {path for path in incidental if not os.path.isfile(path)}
        found, size = [], 0
        for path in sorted(touched - incidental):
            if change := self._change(path, path in after):
                found.append(change)
                if (size := size + len(change.content or b"")) > LARGEST_CHANGE:
                    raise Refusal("invalid_arguments", f"the changes are larger than {LARGEST_CHANGE >> 20} MiB")
        return found

    def _is_incidental(self, path: str, after: Snapshot) -> bool:
        if _is_by_product(path, after, self._copy):
            return True
        new = _status(path) if path in after and not self._original(path) else None
        return new is not None and self._is_build_output(path[len(self._copy) + 1 :], new.st_mode)

    def _change(self, path: str, exists: bool) -> Change | None:
        name = path[len(self._copy) + 1 :]
        real = f"{self._root}/{name}"
        old, new = _status(real), _status(path) if exists else None
        if not (old or new):
            return None
        if real_path(real) != real or not all(stat.S_ISREG(each.st_mode) for each in (old, new) if each):
            raise Refusal("path_not_allowed", f"the tool changed {printable(name)}, which is not a regular file")
        before, content = read_file(real), read_file(path) if new else None
        mode = new.st_mode & 0o777 if new and not (old and old.st_mode & 0o777 == new.st_mode & 0o777) else None
        if self._layout.workspace.refuses_write(real, self._layout.secrecy):
            # Rewriting a protected file as it was is harmless; saying so of a hidden one would confirm a guess.
            if before == content and mode is None and path in self._before:
                return None
            raise Refusal("path_not_allowed", f"the tool changed {printable(name)}, which is hidden or protected")
        if before == content and mode is None:
            return None
        if self._original(path) != self._originals.get(path):
            raise Refusal("path_not_allowed", f"{printable(name)} was changed by another while the tool ran")
        return Change(path=name, before=digest(before), content=content, mode=mode)
