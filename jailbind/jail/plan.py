"""A confinement and the facts of a survey -> the plan that a warden takes. No I/O."""

import os
import sys
from collections.abc import Iterable, Mapping

from jailbind.fs.paths import lies_under
from jailbind.fs.programs import SYSTEM_PATH
from jailbind.jail import grants, places, syscalls
from jailbind.jail.facts import Facts, Site, Supply
from jailbind.jail.places import Text
from jailbind.jail.spec import Confinement, Profile
from jailbind.kernel import rights
from jailbind.protocol import Host, Plan, Word

_OPENS = frozenset(("open", "openat"))
_SCRATCH, _CACHE = (("", place, "") for place in ("scratch", "cache"))


def sees_every_open(profile: Profile, host: Host) -> bool:
    # Where a signal can fail a notified call, it must not be as common a call as open.
    return profile.every_open and host.listener and bool(host.signals)


def _withheld(facts: Facts) -> list[bytes]:
    """What the warden must not open or make for a tool in /etc or /tmp."""
    outside = (path for path in (*facts.hidden, *facts.protected) if not path.startswith(f"{facts.searched[0]}/"))
    return sorted(os.fsencode(path) for path in {*facts.searched, *outside})


def _stand_ins(facts: Facts, site: Site) -> dict[bytes, bytes]:
    texts = {path: text for supply in facts.supplies for path, text in supply.stand_ins.items()}
    filled = {path: places.show(places.fill(text, {"workspace": site.root})) for path, text in texts.items()}
    # What is made from a hidden file would show it.
    shown = {path: text for path, text in filled.items() if not (text and lies_under(path, facts.hidden))}
    shown |= {path: text for supply in facts.supplies for path, text in supply.redacted.items()}
    return {os.fsencode(path): os.fsencode(text) for path, text in shown.items()}


def _is_held_at_open(confinement: Confinement, host: Host) -> bool:
    return confinement.takes_file and host.traces and not (confinement.trace or confinement.profile.hosts)


def setting_for(confinement: Confinement, host: Host, arch: str) -> syscalls.Setting:
    """All that the syscall filter depends on."""
    profile, trace = confinement.profile, confinement.trace
    filesystem, _, scopes = host.landlock
    return syscalls.Setting(
        granted=profile.syscalls,
        arch=arch,
        listener=host.listener,
        signal_scope=bool(scopes & rights.SCOPE_SIGNAL),
        truncate_right=bool(filesystem & rights.TRUNCATE),
        loopback=profile.network == "loopback",
        shm=profile.shm,
        terminals=profile.terminals,
        every_open=sees_every_open(profile, host),
        observed=trace.syscalls if trace else _OPENS if _is_held_at_open(confinement, host) else frozenset(),
    )


def search_path(supplies: Iterable[Supply]) -> list[Text]:
    bins = (folder for supply in supplies for folder in supply.bins)
    return list(dict.fromkeys([*bins, *SYSTEM_PATH]))


def known_places(root: str, cache: str | None) -> Mapping[str, Text]:
    """The warden fills in the rest. A tool without a cache keeps such files in scratch."""
    return {"workspace": root, "cache": cache or _SCRATCH}


def as_word(text: Text) -> Word:
    if isinstance(text, str):
        return os.fsencode(text)
    return tuple(part if index & 1 else os.fsencode(part) for index, part in enumerate(text))


def _rules(profile: Profile, facts: Facts) -> dict[str, int]:
    rules = grants.rules_for(
        system=facts.system,
        read=facts.read,
        write=facts.write,
        searched=facts.searched,
        hidden=set(facts.hidden),
        protected=set(facts.protected),
        guarded=facts.guarded,
        listing=facts.listings.__getitem__,
    )
    rules.update(dict.fromkeys(facts.devices, rights.DEVICE))
    if profile.proc or profile.list_proc:
        rules["/proc"] = rights.READ if profile.proc else rights.READ_DIR
    for supply in facts.supplies:
        rules.update({folder: rules.get(folder, 0) | rights.READ_DIR for folder in supply.listed})
        rules.update(dict.fromkeys(supply.support, rights.READ))
        rules.update(dict.fromkeys(supply.write, rights.WRITE))
    if facts.cache:
        rules[facts.cache] = rights.WRITE
    return rules


def _separated(separator: str, texts: Iterable[Text | None]) -> Text:
    return places.join(*[part for text in texts if text for part in (separator, text)][1:])


def _environment(profile: Profile, facts: Facts, root: str) -> list[Word]:
    env = {"PATH": _separated(":", search_path(facts.supplies))}
    if profile.scratch:
        env |= {"HOME": _SCRATCH, "TMPDIR": _SCRATCH, "USER": facts.user, "LOGNAME": facts.user}
    if profile.cache:
        env["XDG_CACHE_HOME"] = _CACHE
    for supply in facts.supplies:
        env |= supply.env
    env |= {name: places.parse(written) for name, written in profile.env}
    env |= facts.passed
    for supply in facts.supplies:
        for name, text in supply.leading.items():
            env[name] = _separated(":" if name.endswith("PATH") else " ", (text, env.get(name)))
    known = known_places(root, facts.cache)
    entries = (places.fill(places.join(f"{name}=", text), known) for name, text in env.items())
    # A profile without scratch can inherit a variable that points there. It is better unset than cut short.
    return [as_word(entry) for entry in entries if profile.scratch or "scratch" not in places.names(entry)]


def _may_start_ahead(confinement: Confinement, site: Site) -> bool:
    """Only the agent's own Python: what that runs as it starts is trusted, and another's may be workspace content."""
    profile = confinement.profile
    is_own = os.path.dirname(site.program) == os.path.dirname(sys.executable)
    is_steered = any(name in ("PYTHONPATH", "PYTHONHOME") for name in (*dict(profile.env), *profile.pass_env))
    # Any other working folder may be replaced under a waiting interpreter. A proxy serves one call.
    stays = site.cwd == site.root and not site.is_copy
    return confinement.is_function and is_own and stays and not (is_steered or profile.hosts or confinement.trace)


def plan_for(confinement: Confinement, facts: Facts, site: Site) -> Plan:
    profile, trace = confinement.profile, confinement.trace
    return Plan(
        filter=facts.filter,
        landlock=facts.host.landlock,
        rules=[(os.fsencode(path), access, 0) for path, access in sorted(_rules(profile, facts).items())],
        program=os.fsencode(site.program),
        cwd=os.fsencode(site.cwd),
        env=_environment(profile, facts, site.root),
        timeout=confinement.timeout,
        limits=dict(vars(profile.limits)),
        scratch=profile.scratch,
        copy=os.fsencode(site.root) if site.is_copy else None,
        shm=profile.shm,
        ports=profile.ports,
        trace=trace.options if trace else None,
        start_ahead=_may_start_ahead(confinement, site) or _is_held_at_open(confinement, facts.host),
        takes_file=confinement.takes_file,
        every_open=sees_every_open(profile, facts.host),
        withheld=_withheld(facts),
        blank=[os.fsencode(path) for supply in facts.supplies for path in supply.blank],
        stand_ins=_stand_ins(facts, site),
    )


def layers_of(confinement: Confinement, host: Host) -> tuple[str, ...]:
    """The names of what confines a call, for its receipt."""
    profile = confinement.profile
    optional = {
        "broker": host.listener,
        "signal-restart": host.signals,
        "signal-scope": host.landlock[2] & rights.SCOPE_SIGNAL,
        "private-loopback": host.listener and profile.network == "loopback",
        "private-shm": host.listener and profile.shm,
        "proxy": profile.hosts,
        "credentials": profile.credentials,
        "copy": profile.workspace == "copy",
        "handed-file": confinement.takes_file,
        "trace": confinement.trace,
    }
    return ("seccomp", "landlock", "rlimits", "no-capabilities", *(name for name in optional if optional[name]))
