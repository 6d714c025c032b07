"""A profile's filter for consumers that have no warden: OCI runtimes, systemd, and whatever loads BPF."""

import errno
import json
import struct
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from jailbind.audit import surface
from jailbind.jail import compiler, syscalls
from jailbind.jail.spec import Profile
from jailbind.text import printable
from jailbind.warden.broker import metadata, redirects, targets

if TYPE_CHECKING:
    from jailbind.protocol import Condition

_INT = 0xFFFFFFFF
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
ARCHES = tuple(_AUDIT_ARCH)
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN, _ALLOW = 0x20, 0x54, 0x15, 0x06, 0x7FFF0000
# Offsets in struct seccomp_data.
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16
# Unix streams and sequenced packets, and TCP over IPv4 and IPv6.
_SOCKETS = tuple(
    ((0, _INT, family), (1, 0xF, kind), (2, _INT, protocol))
    for family, kind, protocol in ((1, 1, 0), (1, 5, 0), (2, 1, 0), (2, 1, 6), (10, 1, 0), (10, 1, 6))
)
# What runc calls between loading the filter and starting the tool, its Go runtime included.
_RUNTIME_CALLS = """
    epoll_ctl epoll_pwait fcntl fstat fstatfs getdents64 getpid getppid nanosleep newfstatat openat tgkill write
""".split()
_NO_NEW_PRIVILEGES = "Run it with no-new-privileges, or the runtime loads the filter too early to start the tool."
_ONLY_SYSCALLS = "Only syscalls are exported. The profile's paths, hidden files, hosts, variables and limits are not."


class Note(NamedTuple):
    """What was done with some syscalls that the warden or Landlock would have decided."""

    names: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        return f"{', '.join(self.names)}: {self.text}" if self.names else self.text


class Export(NamedTuple):
    content: bytes
    notes: list[Note]


def _instead(name: str, plain: "tuple[Condition, ...]", shm: bool) -> "tuple[tuple[Condition, ...], str]":
    """When the export allows a supervised call, and what its consumer must then see to."""
    if name in metadata.CALLS:
        return syscalls.ALWAYS, "allowed on any file, not only in write grants; mount the rest read-only"
    if name == "socket":
        return _SOCKETS, "allowed for TCP and Unix streams, not only on loopback; use a private network namespace"
    if name in syscalls.NETWORK:
        return syscalls.ALWAYS, "allowed to any address, not only the call's own; use a private network namespace"
    if name in targets.CALLS or name in syscalls.SIGNALS:
        return syscalls.ALWAYS, "allowed on any of the user's processes; use a PID namespace or a user of its own"
    if name in syscalls.PRIVATE:
        text = "allowed on any segment or folder of the user's; use an IPC namespace, and mount only what it may list"
        return syscalls.ALWAYS, text
    if plain == syscalls.ALWAYS and name not in (*redirects.PATHS, "execve", "execveat"):
        return plain, "allowed; the warden sees them only to give a call its own UDP sockets, which the export denies"
    if name == "ioctl":
        peer: Condition = ((1, _INT, redirects.TIOCGPTPEER),)
        return (*plain, peer), "TIOCGPTPEER, which the warden answers, goes to the kernel; use a private /dev/pts"
    if name in ("execve", "execveat"):
        return syscalls.ALWAYS, "allowed, and not recorded; the consumer needs execve to start the tool"
    if name in redirects.PATHS and shm:
        return plain, "allowed, with no redirection; mount a private /dev/shm"
    return plain, "allowed where the jail's filter allows it; the rest, which the warden would decide, is denied"


class _Plan:
    def __init__(self, profile: Profile, arch: str) -> None:
        setting = surface.setting_of(profile, arch)._replace(shm=profile.shm)
        self.profile = profile
        self.setting = setting._replace(listener=False)
        rules = syscalls.decide(self.setting)
        self.absent = rules.absent
        self.allowed = dict(rules.allowed)
        # What the export allows beyond the filter of a jail without a warden.
        self.added: dict[str, tuple[Condition, ...]] = {}
        reasons: dict[str, list[str]] = {}
        supervised = syscalls.decide(setting).brokered | (profile.syscalls & syscalls.SIGNALS) | {"execve"}
        for name in sorted(supervised):
            conditions, text = _instead(name, self.allowed.get(name, ()), profile.shm)
            reasons.setdefault(text, []).append(name)
            if conditions != self.allowed.get(name, ()):
                self.added[name] = self.allowed[name] = conditions
        if unusable := sorted((profile.syscalls & syscalls.NETWORK) - supervised):
            reasons['denied, as in the jail, because the profile has network = "none"'] = unusable
        self.notes = [Note((), _ONLY_SYSCALLS), *(Note(tuple(names), text) for text, names in reasons.items())]


def _oci_rule(names: list[str], comment: str | None) -> dict[str, Any]:
    return {"names": names, "action": "SCMP_ACT_ALLOW", **({"comment": comment} if comment else {})}


def _oci(plan: _Plan) -> Export:
    notes = [*plan.notes, Note((), _NO_NEW_PRIVILEGES)]
    if runtime := tuple(name for name in _RUNTIME_CALLS if name not in plan.allowed):
        notes.append(Note(runtime, "allowed beyond the profile, because the runtime needs them to start the tool"))
    comments = {name: note.text for note in notes for name in note.names}
    whole: dict[str | None, list[str]] = {}
    limited = []
    for name, conditions in sorted((plan.allowed | dict.fromkeys(runtime, syscalls.ALWAYS)).items()):
        if conditions == syscalls.ALWAYS:
            whole.setdefault(comments.get(name), []).append(name)
            continue
        for condition in conditions:
            args = [
                {"index": at, "value": mask, "valueTwo": v, "op": "SCMP_CMP_MASKED_EQ"} for at, mask, v in condition
            ]
            limited.append(_oci_rule([name], comments.get(name)) | {"args": args})
    rules = [_oci_rule(names, comment) for comment, names in whole.items()]
    rules += [*limited, {"names": sorted(plan.absent), "action": "SCMP_ACT_ERRNO", "errnoRet": errno.ENOSYS}]
    document = {
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": errno.EPERM,
        "architectures": [f"SCMP_ARCH_{plan.setting.arch.upper()}"],
        "syscalls": rules,
    }
    return Export(f"{json.dumps(document, indent=2)}\n".encode(), notes)


def _wrapped(prefix: str, text: str) -> list[str]:
    return textwrap.wrap(text, 116, initial_indent=prefix, subsequent_indent=prefix, break_on_hyphens=False)


def _systemd(plan: _Plan) -> Export:
    limited = tuple(sorted(name for name, conditions in plan.allowed.items() if conditions != syscalls.ALWAYS))
    notes = [
        *plan.notes,
        Note(limited, "allowed with any arguments, since systemd cannot test them; the Restrict lines cover some"),
        Note((), "systemd always allows its own @default group too."),
    ]
    # In a unit file, a backslash at the end of a line joins the next to it.
    name = printable(plan.profile.name).replace("\\", "/")
    lines = [
        *(
            line
            for note in (f"The syscalls of the jailbind profile {name}.", *notes)
            for line in _wrapped("# ", str(note))
        ),
        "[Service]",
        "NoNewPrivileges=yes",
        "RestrictNamespaces=yes",
        "LockPersonality=yes",
        *(["PrivateNetwork=yes", "RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6"] * ("socket" in plan.allowed)),
        "SystemCallArchitectures=native",
        "SystemCallErrorNumber=EPERM",
        "# The empty line drops the unit's own list, which would otherwise be added to this one.",
        "SystemCallFilter=",
        *_wrapped("SystemCallFilter=", " ".join(sorted(plan.allowed))),
        "SystemCallFilter=~" + " ".join(f"{name}:ENOSYS" for name in sorted(plan.absent)),
    ]
    return Export("".join(f"{line}\n" for line in lines).encode(), notes)


def _allow_if(tests: list[tuple[int, int, int]]) -> Iterator[tuple[int, int, int, int]]:
    """BPF that allows a call whose words, each given as offset, mask and value, all match, and else falls through."""
    for left, (offset, mask, value) in zip(range(len(tests) - 1, -1, -1), tests, strict=True):
        yield from ((_LOAD, 0, 0, offset), (_AND, 0, 0, mask), (_JUMP_IF_EQUAL, 0, 3 * left + 1, value))
    yield _RETURN, 0, 0, _ALLOW


def _bpf(plan: _Plan) -> Export:
    compiled = compiler.compile_filter(plan.setting)
    # Jumps are relative, so the jail's own filter runs unchanged behind these few rules.
    prefix = [
        struct.pack("<HBBI", *instruction)
        for number, name in sorted(compiled.names.items())
        for condition in plan.added.get(name, ())
        for instruction in _allow_if(
            [
                (_NUMBER, _INT, number),
                (_ARCH, _INT, _AUDIT_ARCH[plan.setting.arch]),
                *((_ARGUMENTS + 8 * at, mask, value) for at, mask, value in condition),
            ]
        )
    ]
    return Export(b"".join(prefix) + compiled.bpf, plan.notes)


FORMATS = {"oci": _oci, "systemd": _systemd, "bpf": _bpf}


def export(profile: Profile, form: str, arch: str = compiler.NATIVE) -> Export:
    return FORMATS[form](_Plan(profile, arch))
