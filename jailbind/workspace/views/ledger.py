"""The record of what a copy holds, shared by the processes that take turns with it.

The file is a series of batches, each of which replaces some folders' rows. So saving costs what changed, and
another process reads only what was added. No tool can reach it, and it is only a cache: one that cannot be read
means a new copy.
"""

import gc
import marshal
import os
import sys
from typing import Any, NamedTuple

from jailbind.fs.files import replace_file
from jailbind.workspace.drafts.overlay import join
from jailbind.workspace.views.source import DIR, Origin

_MAGIC = b"jailbind copy 3 %d %d " % (marshal.version, sys.hexversion >> 16)
_HEAD = len(_MAGIC) + 16


class Row(NamedTuple):
    """One folder of the copy."""

    origins: dict[str, Origin]
    # Inode, ctime, size, mtime and bytes on disk, as each entry was left. The folder's own are under "".
    stamps: dict[str, tuple[int, ...]]
    # The folder's own origin, and the bytes on disk of all the stamps.
    origin: Origin
    size: int


def _loaded(content: memoryview) -> Any:
    # The collector would look for cycles among these tuples again and again, which takes longer than reading them.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return marshal.loads(content)
    finally:
        if was_enabled:
            gc.enable()


class Ledger:
    def __init__(self, path: str) -> None:
        self._path = path
        self.rows: dict[str, Row] = {}
        self.size = 0
        self._unsaved: set[str] = set()
        # Each rewriting of the file has another head.
        self._head = b""
        self._length = self._compact_length = 0

    def put(self, folder: str, row: Row | None) -> None:
        self._take(folder, row)
        self._unsaved.add(folder)

    def _take(self, folder: str, row: Row | None) -> None:
        if old := self.rows.pop(folder, None):
            self.size -= old.size
        if row:
            self.rows[folder] = row
            self.size += row.size

    def beneath(self, top: str) -> list[str]:
        """The folder, if the copy has it, and all the folders in it."""
        found = [top] if top in self.rows else []
        for folder in found:
            children = (join(folder, name) for name, origin in self.rows[folder].origins.items() if origin[0] == DIR)
            found += [child for child in children if child in self.rows]
        return found

    def clear(self) -> None:
        self.rows, self.size, self._head = {}, 0, b""
        self._unsaved.clear()

    def catch_up(self) -> set[str] | None:
        """Read what other processes have saved. Returns the folders that they changed; None if it may be any."""
        changed: set[str] = set()
        try:
            with open(self._path, "rb", buffering=0) as file:
                if not (head := file.read(_HEAD)).startswith(_MAGIC):
                    raise ValueError
                if is_new := head != self._head:
                    self.clear()
                    self._head, self._length, self._compact_length = head, _HEAD, 0
                file.seek(self._length)
                rest = memoryview(file.read())
            while rest:
                length = int.from_bytes(rest[:8], "little")
                batch: dict[str, Any] = _loaded(rest[8 : 8 + length])
                for folder, row in batch.items():
                    self._take(folder, row and Row._make(row))
                changed.update(batch)
                rest, self._length = rest[8 + length :], self._length + 8 + length
                self._compact_length = self._compact_length or self._length
        except (OSError, ValueError, EOFError, TypeError):
            self.clear()
            return None
        return None if is_new else changed

    def save(self) -> None:
        if not self._unsaved:
            return
        if not self._head or self._length > 2 * self._compact_length + (1 << 20):
            head = _MAGIC + os.urandom(8).hex().encode()
            replace_file(self._path, content := head + self._batch(set(self.rows)))
            self._head, self._length, self._compact_length = head, len(content), len(content)
        else:
            with open(self._path, "ab") as file:
                self._length += file.write(self._batch(self._unsaved))
        self._unsaved.clear()

    def _batch(self, folders: set[str]) -> bytes:
        rows = {folder: tuple(self.rows[folder]) if folder in self.rows else None for folder in folders}
        content = marshal.dumps(rows)
        return len(content).to_bytes(8, "little") + content
