"""The syscall table's decisions, compiled to BPF by libseccomp."""

import ctypes
import errno
import functools
import hashlib
import os
from _thread import allocate_lock
from typing import Any

from jailbind.errors import JailUnavailable
from jailbind.fs.remembered import remembered
from jailbind.jail import syscalls
from jailbind.kernel.calls import memfd_create
from jailbind.protocol import Filter

NATIVE = os.uname().machine
# Numbers from here on belong to x32, or to nothing.
_NUMBERS = 512
_LIBSECCOMP = "libseccomp.so.2"
_loading = allocate_lock()


def load_pyseccomp() -> Any:
    """Raises JailUnavailable.

    To find its libraries, pyseccomp would run ldconfig, gcc or ld, which hosts with musl or Nix lack.
    The dynamic loader knows them by name.
    """
    import ctypes.util

    with _loading:
        search = ctypes.util.find_library
        known = {"c": None, "seccomp": _LIBSECCOMP if _libseccomp_version() else search("seccomp")}
        ctypes.util.find_library = lambda name: known[name] if name in known else search(name)
        try:
            import pyseccomp
        except (ImportError, RuntimeError, OSError) as error:
            raise JailUnavailable(f"libseccomp cannot be loaded ({error}); install libseccomp2") from error
        finally:
            ctypes.util.find_library = search
    return pyseccomp


@functools.cache
def _libseccomp_version() -> tuple[int, ...]:
    """Empty if the dynamic loader does not find the library."""
    try:
        version = ctypes.CDLL(_LIBSECCOMP).seccomp_version
    except OSError:
        return ()
    version.restype = ctypes.POINTER(ctypes.c_uint)
    return tuple(version()[:3])


def compile_filter(setting: syscalls.Setting) -> Filter:
    seccomp = load_pyseccomp()
    rules = syscalls.decide(setting)
    arch = getattr(seccomp.Arch, setting.arch.upper())
    numbers = {name: seccomp.resolve_syscall(arch, name) for name in syscalls.known()}
    names = {number: name for name, number in numbers.items() if number >= 0}
    program = seccomp.SyscallFilter(seccomp.NOTIFY if setting.listener else seccomp.ERRNO(errno.EPERM))
    if setting.arch != NATIVE:
        program.add_arch(arch)
        program.remove_arch(seccomp.Arch.NATIVE)
    # By default a foreign architecture's call would end only its thread.
    program.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)
    program.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)
    for _, name in sorted(names.items()):
        if name in rules.absent:
            program.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
        for condition in rules.allowed.get(name, ()):
            tests = [seccomp.Arg(at, seccomp.MASKED_EQ, mask, value) for at, mask, value in condition]
            program.add_rule(seccomp.ALLOW, name, *tests)
    # With a listener the warden answers ENOSYS for these. libseccomp takes bare numbers only natively.
    if not setting.listener and setting.arch == NATIVE:
        for number in sorted(set(range(_NUMBERS)) - names.keys()):
            program.add_rule(seccomp.ERRNO(errno.ENOSYS), number)
    with open(memfd_create(b"filter"), "w+b") as file:
        program.export_bpf(file)
        file.seek(0)
        bpf = file.read()
    return Filter(bpf, hashlib.sha256(bpf).hexdigest(), setting.listener, names, rules.brokered, rules.observed)


@functools.lru_cache(256)
def filter_for(setting: syscalls.Setting) -> Filter:
    """The compiled filter, kept among jailbind's state: a cold call has no time to compile it."""
    fields = [sorted(value) if isinstance(value, frozenset) else value for value in setting]
    return Filter._make(
        remembered("filters", repr((fields, _libseccomp_version())), lambda: tuple(compile_filter(setting)))
    )
