"""Renames that cannot overwrite anything, which Python does not expose."""

import os

from jailbind.kernel.libc import checked, libc

NOREPLACE, EXCHANGE = 1, 2

# By number, because musl gained a wrapper only in 1.2.6.
_RENAMEAT2 = {"x86_64": 316, "aarch64": 276}


def rename(source_folder: int, source: str, target_folder: int, target: str, flags: int) -> None:
    """renameat2(2). A file system that lacks a flag gives EINVAL."""
    number = _RENAMEAT2[os.uname().machine]
    checked(libc.syscall(number, source_folder, os.fsencode(source), target_folder, os.fsencode(target), flags))


def sync_file_system(fd: int) -> None:
    checked(libc.syncfs(fd))
