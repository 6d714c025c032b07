"""The syscall table's decisions, compiled to BPF by libseccomp."""

import errno
import functools
import hashlib
import os

from jailbind.errors import JailUnavailable
from jailbind.fs.remembered import remembered
from jailbind.jail import syscalls
from jailbind.protocol import Filter

NATIVE = os.uname().machine
# Numbers from here on belong to x32, or to nothing.
_NUMBERS = 512


def compile_filter(setting: syscalls.Setting) -> Filter:
    from jailbind.kernel import memfd

    try:
        import pyseccomp as seccomp
    except (ImportError, RuntimeError, OSError) as error:
        raise JailUnavailable(f"libseccomp cannot be loaded ({error}); install libseccomp2") from error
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
    with open(memfd.empty(), "w+b") as file:
        program.export_bpf(file)
        file.seek(0)
        bpf = file.read()
    return Filter(bpf, hashlib.sha256(bpf).hexdigest(), setting.listener, names, rules.brokered, rules.observed)


@functools.lru_cache(256)
def filter_for(setting: syscalls.Setting) -> Filter:
    """The compiled filter, kept among jailbind's state: importing libseccomp would double a cold call."""
    fields = [sorted(value) if isinstance(value, frozenset) else value for value in setting]
    return Filter(*remembered("filters", repr(fields), lambda: tuple(compile_filter(setting))))
