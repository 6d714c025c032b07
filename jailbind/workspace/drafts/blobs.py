"""The contents that a draft keeps, each in a file that is named by its SHA-256."""

import hashlib
import os
from collections.abc import Iterable
from typing import BinaryIO

from jailbind.errors import Refusal

# The bytes count each version of a file that is kept: the draft's, and the one that it replaces.
MOST_BYTES, MOST_PATHS = 512 << 20, 50_000


def flush_file(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def too_large() -> Refusal:
    limit = f"{MOST_BYTES >> 20} MiB or {MOST_PATHS:,} paths"
    return Refusal("invalid_arguments", f"the draft would hold more than {limit}; nothing was changed")


class Blobs:
    """The folder of contents, during one change of the draft."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._new: set[str] = set()
        self._room = MOST_BYTES

    def add(self, content: bytes) -> str:
        return self._add([content], len(content))

    def add_file(self, file: BinaryIO) -> str:
        return self._add(iter(lambda: file.read(1 << 20), b""), os.fstat(file.fileno()).st_size)

    def _add(self, chunks: Iterable[bytes], size: int) -> str:
        if size > self._room:
            raise too_large()
        hashed = hashlib.sha256()
        with open(partial := f"{self._folder}/blob.partial", "wb") as file:
            for chunk in chunks:
                hashed.update(chunk)
                file.write(chunk)
        if not os.path.exists(path := f"{self._folder}/{hashed.hexdigest()}"):
            os.replace(partial, path)
            self._room -= size
        else:
            os.utime(path)  # A copy takes from this the order in which the draft's files were written.
        self._new.add(path)
        return hashed.hexdigest()

    def flush(self) -> None:
        for path in self._new:
            flush_file(path)

    def keep_only(self, names: set[str]) -> None:
        for name in set(os.listdir(self._folder)) - names:
            os.unlink(f"{self._folder}/{name}")
