"""posix_spawn through ctypes. os.posix_spawn keeps the GIL, and the child's exec waits for the warden."""

import ctypes
import os

from jailbind.kernel.libc import libc

_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_Opaque = ctypes.c_uint64 * 64  # Larger than any C library's attribute or file-action structure.


def _done(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))


def _attributes() -> "ctypes.Array[ctypes.c_uint64]":
    attributes = _Opaque()
    _done(libc.posix_spawnattr_init(attributes))
    _done(libc.posix_spawnattr_setsigdefault(attributes, b"\xff" * 128))
    _done(libc.posix_spawnattr_setsigmask(attributes, bytes(128)))
    _done(libc.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | _SETSID))
    return attributes


_ATTRIBUTES = _attributes()


def strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(items) + 1))(*items)


class Spawn:
    """Starts a program in a session of its own, with default signal handling."""

    def __init__(self, stdio: tuple[int, int, int], cwd: bytes, env: list[bytes]) -> None:
        self._env = strings(env)
        self._pid = ctypes.pointer(ctypes.c_int())
        self._actions = _Opaque()
        _done(libc.posix_spawn_file_actions_init(self._actions))
        for target, fd in enumerate(stdio):
            _done(libc.posix_spawn_file_actions_adddup2(self._actions, fd, target))
        _done(libc.posix_spawn_file_actions_addchdir_np(self._actions, cwd))

    def start(self, program: bytes, argv: "ctypes.Array[ctypes.c_char_p]") -> None:
        _done(libc.posix_spawn(self._pid, program, self._actions, _ATTRIBUTES, argv, self._env))

    def close(self) -> None:
        libc.posix_spawn_file_actions_destroy(self._actions)
