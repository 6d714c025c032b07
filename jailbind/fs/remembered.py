"""Values that take long to work out, kept for later processes."""

import functools
import hashlib
import os
import sys

from jailbind.fs.files import replace_file
from jailbind.fs.locations import package_dir, private_dir, shipped_dir, state_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import TypeVar

    T = TypeVar("T")


@functools.cache
def _installation() -> str:
    """Changes whenever code or profiles do that a remembered value could depend on."""
    package = package_dir()
    folders = (package, f"{package}/jail", f"{package}/policy", shipped_dir())
    files = [entry for folder in folders for entry in os.scandir(folder) if entry.is_file()]
    return repr((sys.version, sorted((entry.path, entry.stat().st_ctime_ns) for entry in files)))


def remembered(kind: str, key: str, make: "Callable[[], T]", codec: "ModuleType") -> "T":
    """What `make` returns, kept for later processes among jailbind's state, which no tool can touch.

    `codec` is marshal or pickle. A damaged entry is made again, and an unwritable folder only costs time.
    """
    folder = os.path.join(state_dir(), "compiled")
    path = os.path.join(folder, f"{kind}-{hashlib.sha256(key.encode(errors='replace')).hexdigest()}")
    salt = _installation().encode(errors="replace")
    value: T
    try:
        with open(path, "rb") as file:
            digest, body = file.read(32), file.read()
            if os.fstat(file.fileno()).st_uid == os.geteuid() and hashlib.sha256(salt + body).digest() == digest:
                value = codec.loads(body)
                return value
    except OSError:
        pass
    value = make()
    body = codec.dumps(value)
    try:
        private_dir(state_dir(), "compiled")
        replace_file(path, hashlib.sha256(salt + body).digest() + body)
    except OSError:
        pass
    return value
