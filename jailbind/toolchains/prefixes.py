"""Which parts of an installation are granted. A pointer in the workspace may have led to it."""

import glob
import os

from jailbind.fs.locations import cache_dir
from jailbind.fs.paths import ancestors, beneath, real_path
from jailbind.toolchains import Search, home

# Not etc, conda-meta or the prefix itself: npmrc, pip.conf and conda's variables are there.
USUAL = ("bin", "lib", "lib64", "libexec", "include", "share", "ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf")


def of(program: str) -> str:
    """The folder above the `bin` that a program really is in."""
    return os.path.dirname(os.path.dirname(real_path(program)))


def matching(folder: str, *patterns: str) -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))]


def is_shared(prefix: str, search: Search) -> bool:
    """Whether other things than one toolchain are kept under it."""
    common = (f"{home()}/.local", "/usr", "/usr/local", "/opt")
    return prefix in common or beneath(home(), prefix) or beneath(search.workspace, prefix)


def parts(prefix: str, search: Search, *patterns: str) -> list[str]:
    """What matches, as resolved paths. A link out of the prefix is not followed, so a fake one shows only itself."""
    prefix = real_path(prefix)
    found = {real_path(path) for path in matching(prefix, *patterns)}
    return sorted(
        path
        for path in found
        if path.startswith(prefix.rstrip("/") + "/")
        and not (beneath(path, search.workspace) or beneath(path, cache_dir()) or beneath(home(), path))
    )


def installation(prefix: str, search: Search, own: tuple[str, ...], more: tuple[str, ...] = ()) -> list[str]:
    """`own` is all that is granted of a shared prefix. Any other also has its usual folders granted, and `more`."""
    if is_shared(prefix, search):
        return parts(prefix, search, *own)
    found = parts(prefix, search, *own, *USUAL, *more)
    # conda and Homebrew link a toolchain with libraries from the prefix that they manage.
    for above in ancestors(prefix):
        if is_shared(above or "/", search):
            break
        if os.path.isdir(f"{above}/conda-meta"):
            return found + parts(above, search, "lib", "*-conda-linux-*")
        if os.path.basename(above) == "Cellar":
            return found + parts(os.path.dirname(above), search, "Cellar", "lib")
    return found
