"""Which parts of an installation are granted."""

import os
from collections.abc import Sequence

from jailbind.fs.paths import ancestors, beneath, real_path
from jailbind.toolchains.search import Search

# Not etc, conda-meta or the prefix itself: npmrc, pip.conf and conda's variables are there.
CERTIFICATES = ("ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf")
_USUAL = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "*-linux-gnu", "pyvenv.cfg", *CERTIFICATES)


def of(program: str) -> str:
    """The folder above the `bin` that a program really is in, or else the folder that it is in."""
    folder = os.path.dirname(real_path(program))
    return os.path.dirname(folder) if os.path.basename(folder) in ("bin", "sbin") else folder


def is_shared(prefix: str, search: Search) -> bool:
    """Whether other things than one installation are kept under it."""
    common = ("/usr", "/usr/local", "/opt", "/tmp", "/var/tmp", f"{search.home}/.local")
    if prefix in common or prefix in map(search.folder, ("data_home", "config_home", "cache_home")):
        return True
    return beneath(search.home, prefix or "/") or beneath(search.workspace, prefix or "/")


def parts(prefix: str, search: Search, *patterns: str) -> list[str]:
    """What matches, as resolved paths. A link out of the prefix is not followed, so a fake one shows only itself."""
    prefix = real_path(prefix)
    found = {real_path(path) for path in search.matching(prefix.rstrip("/"), *patterns)}
    return sorted(path for path in found if path != prefix and beneath(path, prefix) and search.is_grantable(path))


def managed_libraries(prefix: str, search: Search) -> list[str]:
    """conda and Homebrew link a program with libraries from the prefix that they manage."""
    for above in ancestors(prefix):
        if is_shared(above, search):
            break
        if os.path.isdir(f"{above}/conda-meta"):
            return [] if above == prefix else parts(above, search, "lib", "*-conda-linux-*")
        if os.path.basename(above) == "Cellar":
            return parts(os.path.dirname(above), search, "Cellar", "lib")
    return []


def installation(prefix: str, search: Search, own: Sequence[str] = (), more: Sequence[str] = ()) -> list[str]:
    """`own` is all that is granted of a shared prefix. Any other also has its usual folders granted, and `more`."""
    if is_shared(prefix, search):
        return parts(prefix, search, *own)
    return parts(prefix, search, *own, *_USUAL, *more) + managed_libraries(prefix, search)
