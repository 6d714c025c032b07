"""What is known of a large tree, kept among jailbind's state for the next process, which checks it against ctimes."""

import hashlib
import marshal
import os
import sys
import zlib
from typing import Any

from jailbind.fs.files import replace_file
from jailbind.fs.locations import private_dir, state_dir

# Entries. A smaller tree is looked at again in about the time that storing it takes.
WORTH_STORING = 2000
_FORMAT = 2
_MOST_FILES = 64


def _path(name: object) -> str:
    key = repr((_FORMAT, sys.version, sys.getfilesystemencoding(), name))
    return f"{state_dir()}/index/{hashlib.sha256(key.encode()).hexdigest()}"


def load(name: object) -> dict[str, Any]:
    try:
        with open(_path(name), "rb", buffering=0) as file:
            is_own = os.fstat(file.fileno()).st_uid == os.geteuid()
            checksum, body = file.read(4), file.read()
    except OSError:
        return {}
    records: dict[str, Any] = marshal.loads(body) if is_own and zlib.crc32(body).to_bytes(4) == checksum else {}
    return records


def save(name: object, records: dict[str, Any]) -> None:
    body = marshal.dumps(records)
    try:
        folder = private_dir(state_dir(), "index")
        replace_file(_path(name), zlib.crc32(body).to_bytes(4) + body)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.stat().st_mtime)[:-_MOST_FILES]:
            os.unlink(entry.path)
    except OSError:
        return  # It only costs the next process time.
