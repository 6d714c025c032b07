"""Values that take long to work out, kept for later processes."""

import functools
import hashlib
import marshal
import os
import sys

from jailbind.fs.files import replace_file
from jailbind.fs.locations import package_dir, private_dir, shipped_dir, state_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")


@functools.cache
def _installation() -> str:
    """Changes whenever code or profiles do that a remembered value could depend on."""
    stamps, waiting = [], list({package_dir(), shipped_dir()})
    while waiting:
        for entry in os.scandir(waiting.pop()):
            if not entry.is_dir():
                stamps.append((entry.path, entry.stat().st_ctime_ns))
            elif entry.name != "__pycache__":
                waiting.append(entry.path)
    return repr((sys.version, sorted(stamps)))


def remembered(kind: str, key: str, make: "Callable[[], T]") -> "T":
    """What `make` returns, kept for later processes among jailbind's state, which no tool can touch.

    It must be plain values. A damaged entry is made again, and an unwritable folder only costs time.
    """
    folder = os.path.join(state_dir(), "compiled")
    path = os.path.join(folder, f"{kind}-{hashlib.sha256(key.encode(errors='replace')).hexdigest()}")
    salt = _installation().encode(errors="replace")
    value: T
    try:
        with open(path, "rb") as file:
            digest, body = file.read(32), file.read()
            if os.fstat(file.fileno()).st_uid == os.geteuid() and hashlib.sha256(salt + body).digest() == digest:
                value = marshal.loads(body)
                return value
    except OSError:
        pass
    value = make()
    body = marshal.dumps(value)  # type: ignore[arg-type]
    try:
        private_dir(state_dir(), "compiled")
        replace_file(path, hashlib.sha256(salt + body).digest() + body)
    except OSError:
        pass
    return value
