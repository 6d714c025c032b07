"""A traced call's receipt, as findings. Nothing here looks at what the tool printed."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jailbind.audit import surface
from jailbind.audit.explain import paths
from jailbind.audit.explain.finding import Finding, Remedy
from jailbind.audit.explain.paths import Surroundings
from jailbind.audit.subject import Subject
from jailbind.audit.usage import Receipt
from jailbind.jail import syscalls
from jailbind.jail.spec import Profile
from jailbind.proxy import rules as proxy_rules
from jailbind.warden.broker import targets
from jailbind.workspace import secrets

_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK, _SOCK_STREAM, _SOCK_DGRAM, _SOCK_TYPE = 1, 2, 10, 16, 1, 2, 0xF
# What libc's look-ups of users and hosts pass when they ask whether nscd runs.
_NSCD_SOCKET = [_AF_UNIX, 0x80801]
_NSCD = ("unix:/var/run/nscd/socket", "unix:/run/nscd/socket")
_CLONE_NAMESPACES = 0x7E020000
# Hints and questions that runtimes do without.
_PROBED = frozenset(
    """getrusage getpriority getcpu membarrier sched_getparam sched_getscheduler sched_getattr capget mbind
    get_mempolicy set_mempolicy pkey_alloc readahead name_to_handle_at""".split()
)
# A program that makes one of these goes on to need the others.
_FAMILIES = [
    names.split()
    for names in (
        "mlock mlock2 munlock",
        "mlockall munlockall",
        "pkey_alloc pkey_free pkey_mprotect",
        "io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents",
        "inotify_init inotify_init1 inotify_add_watch inotify_rm_watch",
        "shmget shmat shmctl shmdt",
        "timer_create timer_settime timer_gettime timer_getoverrun timer_delete",
        "timerfd_create timerfd_settime timerfd_gettime",
        "epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait",
        "landlock_create_ruleset landlock_add_rule",
    )
]
_LIMITS = {"memory": "memory_mb", "cpu": "cpu_seconds", "processes": "processes", "scratch": "scratch_mb"}


def _loopback(profile: Profile) -> dict[str, Any]:
    change: dict[str, Any] = {} if profile.network == "loopback" else {"network": "loopback"}
    return change if profile.syscalls >= syscalls.NETWORK else change | {"syscalls": ["@network"]}


def _socket(args: list[int], profile: Profile) -> Remedy:
    family, kind = args
    kinds = (_SOCK_STREAM,) if family == _AF_UNIX or profile.network == "loopback" else (_SOCK_STREAM, _SOCK_DGRAM)
    if family not in (_AF_UNIX, _AF_INET, _AF_INET6) or kind & _SOCK_TYPE not in kinds:
        note = "no profile permits this kind of socket; a tool reaches `hosts` through $https_proxy"
        return Remedy(note=note, harmless=family == _AF_NETLINK)
    note = "that gives the call its own loopback; other machines also need `hosts`"
    return Remedy(change=_loopback(profile), note=note, harmless=args == _NSCD_SOCKET)


def _syscall(row: Mapping[str, Any], here: Surroundings) -> Remedy:
    name, profile = row["syscall"], here.profile
    args = [int(word, 16) for word in (row["args"] or "").split()]
    if name in syscalls.FORBIDDEN or (name == "clone" and args and args[0] & _CLONE_NAMESPACES):
        return Remedy(note="it leads out of the jail, so no profile can grant it")
    if name == "socket" and args:
        return _socket(args, profile)
    if name in syscalls.NETWORK and (change := _loopback(profile)):
        return Remedy(change=change)
    if name in syscalls.FORKS:
        more = {"limits": {"processes": 16}} if profile.limits.processes == 1 else {}
        return Remedy(change={"syscalls": ["@children"], **more}, note="the tool can then start other programs")
    if name not in profile.syscalls:
        warning = surface.DANGERS.get(surface.group_of(name))
        family = next((names for names in _FAMILIES if name in names), [name])
        wanted = [member for member in family if member not in profile.syscalls]
        return Remedy(change={"syscalls": wanted}, warning=warning, harmless=name in _PROBED)
    if row["path"]:
        return paths.remedy_for(row["path"], "write", here)
    if name in targets.CALLS:
        return Remedy(note="it was aimed at a process outside the call, which no profile can permit")
    return Remedy(note="the profile grants this syscall, but no profile permits these arguments")


def _syscalls(receipts: Sequence[Receipt], here: Surroundings) -> Iterator[Finding]:
    rows = [row for receipt in receipts for row in receipt["trace"]["denied"]]
    # The broker's own count has no limit, so it may name more than the trace had room for.
    others = {name for receipt in receipts for name in receipt["denied_syscalls"]} - {row["syscall"] for row in rows}
    rows += [{"syscall": name, "process": None, "args": None, "path": None} for name in sorted(others)]
    for row in rows:
        action = f"{row['syscall']}({row['args'].replace(' ', ', ')})" if row["args"] else row["syscall"]
        processes = (row["process"],) if row["process"] else ()
        yield Finding(
            kind="syscall", action=action, target=row["path"], processes=processes, remedy=_syscall(row, here)
        )


def _paths(receipts: Sequence[Receipt], here: Surroundings) -> Iterator[Finding]:
    rows = [row for receipt in receipts for row in receipt["denied_paths"] or ()]
    wanted = {*here.profile.read, *(row["path"] for row in rows if row["access"] == "read")}
    folders = Counter(map(os.path.dirname, wanted))
    for row in rows:
        path, access = row["path"], row["access"]
        remedy = paths.remedy_for(path, access, here, access == "read" and folders[os.path.dirname(path)] > 1)
        yield Finding(kind="path", action=access, target=path, processes=(row["process"],), remedy=remedy)


def _destination(address: str, profile: Profile, is_direct: bool) -> Remedy:
    if address.startswith("unix:"):
        return Remedy(note="no profile can reach a Unix socket outside the call", harmless=address in _NSCD)
    if address.startswith("udp:"):
        return Remedy(note="UDP reaches only the call's own sockets, so there is no DNS; use $https_proxy and `hosts`")
    try:
        target = proxy_rules.parse_entry(address)
    except ValueError:
        return Remedy(note="this cannot be an entry of `hosts`")
    if is_direct and str(target.host) in ("127.0.0.1", "::1"):
        warning = "it is a service on this machine, and may trust whoever connects"
        return Remedy(change={"ports": [target.port]}, warning=warning)
    if proxy_rules.Rules(profile.hosts).lists(target):
        return Remedy(note="it is in `hosts`, but the tool did not use the proxy, or the name has a private address")
    warning = "that host can receive whatever the tool can read"
    if not all(map(proxy_rules.is_public, proxy_rules.known_addresses(target.host))):
        warning = "it is a service on this machine or a private network, and may trust whoever connects"
    note = "the tool must connect through the proxy in $http_proxy or $https_proxy"
    return Remedy(change={"hosts": [str(target)]}, note=note, warning=warning)


def _limit(receipt: Receipt, subject: Subject) -> Iterator[Finding]:
    if receipt["outcome"] == "timeout":
        remedy = Remedy(note=f"raise the tool's `timeout`, which is {subject.timeout:g} seconds")
        yield Finding(kind="limit", action="timeout", target=None, remedy=remedy)
    elif key := _LIMITS.get(receipt["limit"]):
        remedy = Remedy(change={"limits": {key: 2 * getattr(subject.profile.limits, key)}})
        yield Finding(kind="limit", action=f"{receipt['limit']} limit", target=None, remedy=remedy)


def surroundings(subject: Subject) -> Surroundings:
    workspace, profile = subject.binder.workspace, subject.profile
    with workspace.lock:
        restrictions = workspace.restrictions(secrets.secrecy(profile.hide, profile.reveal))
    by_default = [
        f"{workspace.root}/{name}" for name, why in restrictions.withheld.items() if why is not secrets.Reason.PATTERN
    ]
    return Surroundings(
        profile=profile,
        workspace=workspace.root,
        home=os.path.realpath(os.path.expanduser("~")),
        private=frozenset(workspace.private),
        hidden=frozenset(restrictions.hidden),
        protected=frozenset((*restrictions.protected, *restrictions.guarded)),
        withheld=restrictions.withheld,
        committed=frozenset(filter(workspace.committed, by_default)),
    )


def findings(subject: Subject, receipts: Sequence[Receipt], here: Surroundings) -> list[Finding]:
    """Each denial once, with all the processes that met it. Harmless probes come last."""
    rows = [row for receipt in receipts for row in receipt.get("denials") or ()]
    direct = {row["what"] for row in rows if row["kind"] == "connection"}
    refused = [to["address"] for receipt in receipts for to in receipt["destinations"] if not to["allowed"]]
    remedies = {to: _destination(to, here.profile, to in direct or not here.profile.hosts) for to in refused}
    found: dict[tuple[str, str | None], Finding] = {}
    for finding in (
        *_limit(receipts[-1], subject),
        *_paths(receipts, here),
        *_syscalls(receipts, here),
        *(Finding(kind="destination", action="connect", target=to, remedy=remedy) for to, remedy in remedies.items()),
    ):
        first = found.get(key := (finding.action, finding.target), finding)
        found[key] = replace(first, processes=tuple(sorted({*first.processes, *finding.processes})))
    return sorted(found.values(), key=lambda finding: finding.harmless)
