"""`doctor`'s checks of the kernel and of what is installed."""

import importlib.util
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from jailbind.errors import JailUnavailable
from jailbind.jail.compiler import load_pyseccomp
from jailbind.kernel import rights

if TYPE_CHECKING:
    from jailbind.protocol import Host

YAMA = "/proc/sys/kernel/yama/ptrace_scope"

_EXTRAS = {
    "seal": ("cryptography", "`receipts seal` or a credential"),
    "hosts": ("h11", "a profile's `hosts`"),
    "mcp": ("mcp", "`jailbind mcp` or a wrapped server"),
    "planner": ("openai", "`jailbind plan` and `agent`"),
}
# A name, its place in Host["landlock"], its bit, and the Linux that brought it.
_FEATURES = (
    ("truncate", 0, rights.TRUNCATE, "6.2"),
    ("TCP", 1, rights.CONNECT_TCP, "6.7"),
    ("device ioctl", 0, rights.IOCTL_DEV, "6.10"),
    ("signal scope", 2, rights.SCOPE_SIGNAL, "6.12"),
    ("abstract socket scope", 2, rights.SCOPE_ABSTRACT_UNIX, "6.12"),
    ("Unix sockets", 0, rights.RESOLVE_UNIX, "7.1"),
)


class Finding(NamedTuple):
    status: Literal["ok", "note", "warn", "fail"]
    check: str
    detail: str
    remedy: str | None = None


def landlock(host: "Host") -> Finding:
    present = [name for name, at, bit, _ in _FEATURES if host.landlock[at] & bit]
    absent = [f"{name} (Linux {linux})" for name, _, _, linux in _FEATURES if name not in present]
    detail = f"Linux {os.uname().release}: {', '.join(['files', *present])}"
    if not absent:
        return Finding("ok", "landlock", detail)
    return Finding("note", "landlock", detail, f"the filter and the warden stand in for {', '.join(absent)}")


def listener(host: "Host") -> Finding:
    if host.listener:
        return Finding("ok", "listener", "denied syscalls are counted, and brokered ones served")
    return Finding(
        "warn",
        "listener",
        "an outer process holds the only seccomp listener: no denial counts, chmod, loopback, hosts or tracing",
        "tools are still jailed; run outside the other sandbox to get these back",
    )


def launch(host: "Host") -> Iterator[Finding]:
    """Only what falls short."""
    if host.listener and not host.signals:
        detail = "ptrace is denied, so a signal can make a tool's chmod, connect or exec fail with EINTR"
        yield Finding("warn", "signals", detail, "allow ptrace, stop debugging jailbind, or use Linux 7.4 or later")
    if not host.waiting_processes:
        yield Finding("note", "launch", "each tool is forked when it is called, which takes a few milliseconds")


def yama() -> Finding:
    try:
        with open(YAMA) as file:
            scope = int(file.read())
    except (OSError, ValueError):
        return Finding("ok", "yama", "not in use")
    if scope < 2:
        return Finding("ok", "yama", f"ptrace_scope is {scope}")
    remedy = "sudo sysctl kernel.yama.ptrace_scope=1" if scope == 2 else "set kernel.yama.ptrace_scope=1, and reboot"
    return Finding("warn", "yama", f"ptrace_scope is {scope}, so the warden cannot serve brokered calls", remedy)


def libseccomp() -> Finding:
    remedy = "install the system's libseccomp, 2.5 or later: sudo apt install libseccomp2"
    try:
        pyseccomp = load_pyseccomp()
        pyseccomp.SyscallFilter(pyseccomp.ALLOW).set_attr(pyseccomp.Attr.CTL_OPTIMIZE, 2)
    except (JailUnavailable, OSError) as error:
        return Finding("fail", "libseccomp", f"cannot be used: {error}", remedy)
    return Finding("ok", "libseccomp", "can compile filters")


def extras(needs_hosts: bool) -> Iterator[Finding]:
    present = [extra for extra, (module, _) in _EXTRAS.items() if importlib.util.find_spec(module)]
    if present:
        yield Finding("ok", "extras", ", ".join(present))
    for extra, (_, use) in _EXTRAS.items():
        if extra not in present:
            remedy = (
                f"install jailbind again with [{extra}], as in: pipx install --force '.[{','.join([*present, extra])}]'"
            )
            status: Literal["fail", "note"] = "fail" if needs_hosts and extra == "hosts" else "note"
            yield Finding(status, f"extra {extra}", f"not installed; it is needed only for {use}", remedy)
