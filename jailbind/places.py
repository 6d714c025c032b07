"""Where jailbind keeps its own files."""

import functools
import hashlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterator
    from types import ModuleType
    from typing import TypeVar

    T = TypeVar("T")

# The kernel follows no more in one path.
MOST_LINKS = 40
_PATH_MAX = 4096


def _base(variable: str, default: str) -> str:
    # The XDG specification has relative values ignored; one would land in the workspace.
    value = os.environ.get(variable, "")
    return os.path.realpath(os.path.join(value if value[:1] == "/" else os.path.expanduser(default), "jailbind"))


def state_dir() -> str:
    """Keys, pins, trust and logs. No tool can read or change it."""
    return _base("XDG_STATE_HOME", "~/.local/state")


def cache_dir() -> str:
    """Build caches and disposable copies, a folder for each workspace and tool."""
    return _base("XDG_CACHE_HOME", "~/.cache")


def shipped_dir() -> str:
    """The shipped profiles: inside the package in a wheel, beside it in a checkout."""
    package = os.path.dirname(os.path.realpath(__file__))
    packed = os.path.join(package, "profiles")
    return packed if os.path.isdir(packed) else os.path.join(os.path.dirname(package), "profiles")


def private_dir(base: str, *names: str) -> str:
    """A folder under `base`, made if need be, that other users cannot enter."""
    os.makedirs(base, 0o700, exist_ok=True)
    path = os.path.join(base, *names)
    os.makedirs(path, 0o700, exist_ok=True)
    return path


def replace_file(path: str, content: bytes, mtime: float | None = None) -> None:
    """Write one of jailbind's own files so that readers see all of it or none."""
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
        if mtime:
            os.utime(partial, (mtime, mtime))
        os.replace(partial, path)
    finally:
        if os.path.lexists(partial):
            os.unlink(partial)


def beneath(path: str, root: str) -> bool:
    """Whether `path` is `root` or lies in it, by whole components. Both are resolved paths."""
    return path == root or path.startswith(root if root == "/" else root + "/")


def ancestors(folder: str) -> "Iterator[str]":
    """The folder and each above it. The root comes as "", so that a slash and a name can follow any of them."""
    while folder != "/":
        yield folder
        folder = os.path.dirname(folder)
    yield ""


@functools.cache
def _installation() -> str:
    """Changes whenever code or profiles do that a remembered value could depend on."""
    package = os.path.dirname(os.path.realpath(__file__))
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


class Way:
    """Where an absolute path leads, with every link that it passes."""

    def __init__(self, end: str, links: list[str]) -> None:
        self.end, self.links = end, links


def follow(path: str, stop_in: str | None = None) -> Way:
    """Unlike realpath it does not recurse, which a checkout's chain of links could overflow.

    Past the kernel's limits on links or length it goes no further, so the end is one that nothing can open.
    It also ends as soon as it enters the folder `stop_in`.
    """
    real, steps, links = "", path.split("/")[::-1], list[str]()
    # readlink fails on a longer path, where a link would pass for a folder that `..` leads back out of.
    while steps and len(os.fsencode(real)) < _PATH_MAX:
        step = steps.pop()
        if step == "..":
            real = real.rpartition("/")[0]
        elif step not in ("", "."):
            entry = f"{real}/{step}"
            if stop_in and beneath(entry, stop_in):
                return Way(entry, links)
            try:
                target = os.readlink(entry)
            except OSError:
                target = None
            if target is None or len(links) > MOST_LINKS:
                real = entry
            else:
                links.append(entry)
                real = "" if target.startswith("/") else real
                steps += target.split("/")[::-1]
    return Way(real or "/", links)


def resolve(path: str) -> str:
    """realpath, for a path that the workspace has a say in."""
    return follow(path if path[:1] == "/" else f"{os.getcwd()}/{path}").end


def lies_under(path: str, roots: "Container[str]") -> bool:
    """`beneath`, for many roots at once."""
    while path and path not in roots:
        path = path.rpartition("/")[0]
    return bool(path) or "/" in roots
