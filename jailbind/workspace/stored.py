"""A large tree's listings, kept among jailbind's state for the next process, which checks each against its ctime."""

import hashlib
import marshal
import os
import sys
import zlib

from jailbind.fs.files import replace_file
from jailbind.fs.locations import private_dir, state_dir

# For each folder: whether it has pointers, then what makes a StoredFolder.
Records = dict[str, tuple[bool, tuple[int, int], int, dict[str, int], bytes]]
_FORMAT = 2
_MOST_TREES = 32


def _path(root: str) -> str:
    key = repr((_FORMAT, sys.version, sys.getfilesystemencoding(), root))
    return f"{state_dir()}/index/{hashlib.sha256(key.encode()).hexdigest()}"


def load(root: str) -> Records:
    try:
        with open(_path(root), "rb", buffering=0) as file:
            is_own = os.fstat(file.fileno()).st_uid == os.geteuid()
            checksum, body = file.read(4), file.read()
    except OSError:
        return {}
    records: Records = marshal.loads(body) if is_own and zlib.crc32(body).to_bytes(4) == checksum else {}
    return records


def save(root: str, records: Records) -> None:
    body = marshal.dumps(records)
    try:
        folder = private_dir(state_dir(), "index")
        replace_file(_path(root), zlib.crc32(body).to_bytes(4) + body)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.stat().st_mtime)[:-_MOST_TREES]:
            os.unlink(entry.path)
    except OSError:
        return  # It only costs the next process time.
