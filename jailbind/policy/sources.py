"""Reading a policy's files, and deciding which policy applies."""

import hashlib
import os
import stat
from collections.abc import Iterable

from jailbind import toolchains
from jailbind.errors import PolicyError
from jailbind.fs.locations import shipped_dir

POLICY_NAME = "jailbind.toml"
LARGEST_FILE = 4 << 20


def default_path() -> str:
    return os.path.join(shipped_dir(), "default.toml")


def shipped_profiles() -> list[str]:
    names = (name.removesuffix(".toml") for name in os.listdir(shipped_dir()) if name.endswith(".toml"))
    return sorted({*names, *toolchains.KINDS} - {"default", "syscalls"})


def shipped_profile(name: str) -> str:
    path = os.path.join(shipped_dir(), f"{name}.toml")
    return read(path) if os.path.exists(path) else toolchains.profile_text(name)


def read(path: str) -> str:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise PolicyError([f"{path}: is not a regular file"])
        if status.st_size > LARGEST_FILE:
            raise PolicyError([f"{path}: is larger than {LARGEST_FILE >> 20} MiB"])
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except OSError as error:
        raise PolicyError([f"{path}: {error.strerror}"]) from None
    except ValueError:
        raise PolicyError([f"{path}: is not UTF-8 text; save it as UTF-8"]) from None


def digest(texts: Iterable[str]) -> str:
    """For a policy that names no profile file, this is what sha256sum gives for it, without BOM or CRLF."""
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def found_in(workspace: str) -> str | None:
    path = os.path.join(workspace, POLICY_NAME)
    return path if os.path.lexists(path) else None
