"""The smallest change to a profile that would permit a denied path, and what it would risk. No I/O."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from jailbind.audit.explain.finding import Remedy
from jailbind.fs.paths import beneath, lies_under
from jailbind.jail import grants
from jailbind.jail.places import WORKSPACE, escape
from jailbind.jail.spec import Profile
from jailbind.workspace import secrets

_READS = ("read", "list", "execute")
_PROBED = re.compile(
    r"""
      /proc/self/(maps|mounts|mountinfo|cgroup|stat|statm|status|auxv|limits|cmdline|coredump_filter|fd)
    | /proc/(filesystems|cgroups|cpuinfo|meminfo|stat|version|net/if_inet6|sys/.*)
    | /sys/(fs/(cgroup|selinux)|devices/system/(cpu|node)|kernel/mm)(/.*)?
    | /etc/(gitconfig|gitattributes|locale\.alias|localtime|timezone|nsswitch\.conf|passwd|group|inputrc|resolv\.conf
           |selinux/.*|python[0-9.]*/sitecustomize\.py|ld\.so\.preload)
    | /dev/tty
    """,
    re.VERBOSE,
).fullmatch
_CREDENTIALS = re.compile(
    r"/\.(ssh|aws|azure|gnupg|kube|docker|config|password-store|pgpass)(/|$)|\.(pem|key|p12)$|credentials"
    r"|^/etc/(g?shadow|sudoers|ssh|ssl/private)|^(/var)?/run(/|$)"
).search
_REVEALABLE = {secrets.Reason[name] for name in ("PATTERN", "NAME", "DOUBTFUL", "PRIVATE_KEY", "OWNER_ONLY")}
_SHARED_TEMP = ("/tmp", "/var/tmp")
_NEEDS_PIN = "the tool must then be `mutating = true`, and what it writes there outlasts the call"


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """Resolved paths."""

    profile: Profile
    workspace: str
    home: str
    private: frozenset[str]
    hidden: frozenset[str]
    protected: frozenset[str]
    # The workspace's hidden files by their relative paths, and those that a copy has as they were committed.
    withheld: Mapping[str, secrets.Reason] = field(default_factory=dict)
    committed: frozenset[str] = frozenset()


def _grant(key: str, path: str, here: Surroundings, warning: str | None = None) -> Remedy:
    if "*" in path or not path.isprintable():
        return Remedy(note=f"this name cannot be written in a profile; add a folder above it to `{key}`")
    written = WORKSPACE + escape(path[len(here.workspace) :]) if beneath(path, here.workspace) else escape(path)
    return Remedy(change={key: [written]}, warning=warning)


def _special(path: str, reading: bool, here: Surroundings) -> Remedy:
    if path == "/proc" or path.startswith(("/proc/self", "/proc/PID")):
        if reading:
            return Remedy(change={"proc": True}, warning="it shows the command line of every process on the host")
    elif beneath(path, "/dev/shm"):
        if here.profile.shm:
            return Remedy(note="only shm_open and sem_open reach the call's own /dev/shm; the host's is never granted")
        return Remedy(change={"shm": True} | ({} if here.profile.scratch else {"scratch": True}))
    elif path in grants.TERMINALS:
        return Remedy(change={"terminals": True})
    elif reading and not path.startswith("/dev/pts"):
        return _grant("system", path, here, "it opens a device" if beneath(path, "/dev") else None)
    return Remedy(note="no profile can grant this")


def _in_workspace(path: str, target: str, reading: bool, here: Surroundings) -> Remedy:
    relative = path[len(here.workspace) + 1 :]
    if lies_under(path, here.hidden):
        reason = here.withheld.get(relative)
        why = f"it is hidden, because {reason.value if reason else 'it can hold a secret'}"
        if not reading or reason not in _REVEALABLE or not path.isprintable():
            return Remedy(note=why)
        change = {"reveal": ["/" + re.sub(r"[*?\[\\{]| $", r"\\\g<0>", relative)]}
        if WORKSPACE not in here.profile.read and here.profile.workspace != "copy":
            change |= _grant("read", path, here).change
        return Remedy(change=change, note=why, warning="the tool could show it to the model")
    if reading:
        return _grant("read", target, here)
    if lies_under(path, here.protected) or any(map(secrets.is_protected_name, relative.split("/"))):
        return Remedy(note="it is protected, so no profile lets a tool change it")
    if here.profile.workspace == "copy":
        return _grant("write", target, here, f"this is the workspace itself, not the tool's copy; {_NEEDS_PIN}")
    # Nothing can be made or removed in a folder that leads to a hidden or protected path, whatever the grant.
    if here.profile.write and not any(beneath(mark, target) for mark in (*here.hidden, *here.protected)):
        return _grant("write", target, here, "what the tool writes there outlasts the call")
    change_to_copy = {"workspace": "copy", **({} if here.profile.scratch else {"scratch": True})}
    return Remedy(change=change_to_copy, note="the tool then writes in a disposable copy")


def _outside(path: str, target: str, reading: bool, here: Surroundings) -> Remedy:
    if not reading:
        if lies_under(path, here.protected):
            return Remedy(note="jailbind runs from it or is governed by it, so no profile lets a tool change it")
        if target in _SHARED_TEMP and not here.profile.scratch:
            return Remedy(change={"scratch": True}, note="the tool then has a private $TMPDIR")
        remedy = _grant("write", target, here, _NEEDS_PIN)
        return replace(remedy, note=remedy.note or "better, have the tool write under $TMPDIR, which is private")
    if _CREDENTIALS(path) or secrets.secrecy((), ()).by_name(path):
        return _grant("read", path, here, "it can hold credentials, and the tool could show them to the model")
    if _is_wide(target, here):
        return _grant("read", target, here, "it opens everything in that folder, other programs' files included")
    return _grant("system" if target.startswith(("/usr/", "/etc/")) else "read", target, here)


def _is_wide(folder: str, here: Surroundings) -> bool:
    return (
        folder.count("/") < 2 or folder in _SHARED_TEMP or beneath(here.home, folder) or beneath(here.workspace, folder)
    )


def remedy_for(path: str, access: str, here: Surroundings, with_siblings: bool = False) -> Remedy:
    """`with_siblings` says that other files in its folder were denied too, so that one grant may serve them all."""
    reading, folder = access in _READS, os.path.dirname(path)
    # Making and removing are rights on the folder.
    whole_folder = access in ("create", "remove") or (with_siblings and not _is_wide(folder, here))
    target = folder if whole_folder else path
    if lies_under(path, here.private):
        remedy = Remedy(note="these are jailbind's own files, which no profile can grant")
    elif not path.startswith("/"):
        remedy = Remedy(note="no profile can grant this")
    elif beneath(path, here.workspace):
        remedy = _in_workspace(path, target, reading, here)
    elif path.split("/")[1] in ("proc", "sys", "dev"):
        remedy = _special(path, reading, here)
    else:
        remedy = _outside(path, target, reading, here)
    probe = _PROBED(path) and (reading or path == "/dev/tty")
    # Python runs as well without the bytecode that it could not save.
    return replace(remedy, harmless=bool(probe or (not reading and "__pycache__" in path.split("/"))))
