"""A traced call's receipt, as findings. Nothing here looks at what the tool printed."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jailbind.audit import explain_paths, surface
from jailbind.audit.explain_paths import Surroundings
from jailbind.audit.finding import Finding, Remedy
from jailbind.audit.subject import Subject
from jailbind.audit.usage import Receipt
from jailbind.jail import syscalls
from jailbind.jail.spec import Profile
from jailbind.proxy import rules as proxy_rules
from jailbind.warden.broker import targets
from jailbind.workspace import secrets

_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK, _SOCK_STREAM, _SOCK_TYPE = 1, 2, 10, 16, 1, 0xF
# What libc's look-ups of users and hosts pass when they ask whether nscd runs.
_NSCD_SOCKET = [_AF_UNIX, 0x80801]
_NSCD = ("unix:/var/run/nscd/socket", "unix:/run/nscd/socket")
_CLONE_NAMESPACES = 0x7E020000
# Hints and questions that runtimes do without.
_PROBED = frozenset(
    """getrusage getpriority getcpu membarrier sched_getparam sched_getscheduler sched_getattr capget mbind
    get_mempolicy set_mempolicy pkey_alloc readahead name_to_handle_at""".split()
)
_LIMITS = {"memory": "memory_mb", "cpu": "cpu_seconds", "processes": "processes", "scratch": "scratch_mb"}


def _loopback(profile: Profile) -> dict[str, Any]:
    change: dict[str, Any] = {} if profile.network == "loopback" else {"network": "loopback"}
    return change if profile.syscalls >= syscalls.NETWORK else change | {"syscalls": ["@network"]}


def _socket(args: list[int], profile: Profile) -> Remedy:
    family, kind = args
    if family not in (_AF_UNIX, _AF_INET, _AF_INET6) or kind & _SOCK_TYPE != _SOCK_STREAM:
        note = "a tool has only TCP and Unix stream sockets, and so no DNS; it reaches `hosts` through $https_proxy"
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
        return Remedy(change={"syscalls": [name]}, warning=warning, harmless=name in _PROBED)
    if row["path"]:
        return explain_paths.remedy_for(row["path"], "write", here)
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
    folders = Counter(map(os.path.dirname, {row["path"] for row in rows if row["access"] == "read"}))
    for row in rows:
        path, access = row["path"], row["access"]
        remedy = explain_paths.remedy_for(path, access, here, access == "read" and folders[os.path.dirname(path)] > 1)
        yield Finding(kind="path", action=access, target=path, processes=(row["process"],), remedy=remedy)


def _destination(address: str, profile: Profile) -> Remedy:
    if address.startswith("unix:"):
        return Remedy(note="no profile can reach a Unix socket outside the call", harmless=address in _NSCD)
    try:
        target = proxy_rules.parse_entry(address)
    except ValueError:
        return Remedy(note="this cannot be an entry of `hosts`")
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
    return Surroundings(
        profile=profile,
        workspace=workspace.root,
        home=os.path.realpath(os.path.expanduser("~")),
        private=frozenset(workspace.private),
        hidden=frozenset(restrictions.hidden),
        protected=frozenset(restrictions.protected),
    )


def findings(subject: Subject, receipts: Sequence[Receipt]) -> list[Finding]:
    """Each denial once, with all the processes that met it. Harmless probes come last."""
    here = surroundings(subject)
    refused = [to["address"] for receipt in receipts for to in receipt["destinations"] if not to["allowed"]]
    found: dict[tuple[str, str | None], Finding] = {}
    for finding in (
        *_limit(receipts[-1], subject),
        *_paths(receipts, here),
        *_syscalls(receipts, here),
        *(
            Finding(kind="destination", action="connect", target=to, remedy=_destination(to, here.profile))
            for to in refused
        ),
    ):
        first = found.get(key := (finding.action, finding.target), finding)
        found[key] = replace(first, processes=tuple(sorted({*first.processes, *finding.processes})))
    return sorted(found.values(), key=lambda finding: finding.harmless)
