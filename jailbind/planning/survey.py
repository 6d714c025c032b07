"""The first step of planning: look at the host and the workspace. The workspace is left as it is."""

import hashlib
import os
import pwd
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from jailbind.errors import JailUnavailable
from jailbind.fs import programs
from jailbind.fs.listing import Folder
from jailbind.fs.locations import cache_dir
from jailbind.fs.paths import ancestors, beneath, lies_under, real_path
from jailbind.jail import compiler, grants, plan
from jailbind.jail.facts import Facts, Site, Supply
from jailbind.jail.places import WORKSPACE
from jailbind.jail.spec import Confinement, Profile
from jailbind.planning import program, roots
from jailbind.protocol import Host
from jailbind.workspace import secrets
from jailbind.workspace.git import gitdata
from jailbind.workspace.restrictions import Restrictions
from jailbind.workspace.workspace import Workspace

# The kernel makes these up, and their times say nothing.
_SYNTHETIC = ("/proc", "/sys", "/dev")


@dataclass(frozen=True, kw_only=True, eq=False)
class Survey:
    """The facts, with what shows whether they still hold. Ask with the workspace's lock held."""

    confinement: Confinement
    workspace: Workspace
    facts: Facts
    site: Site
    secrecy: secrets.Secrecy
    restrictions: Restrictions
    program_sha256: str | None
    # The toolchains, with the programs on the operator's PATH.
    installed: tuple[Supply, ...]
    # The folders outside the workspace that were searched. None if nothing was, not even the workspace.
    outside: frozenset[str] | None
    stamps: Mapping[str, programs.Stamp]
    variables: Mapping[str, str | None]

    def is_current(self) -> bool:
        return self.has_same_host() and self.has_same_restrictions()

    def has_same_host(self) -> bool:
        for path, stamp in self.stamps.items():
            if programs.stamp(path) != stamp:
                return False
        if _variables(self.confinement.profile) != self.variables:
            return False
        return not self.facts.cache or self.facts.cache == _cache(self.confinement, self.workspace)

    def has_same_restrictions(self) -> bool:
        return self.outside is None or self.workspace.restrictions(self.secrecy, self.outside) is self.restrictions


def tool_folder(workspace: str, name: str) -> str:
    """Holds what a toolchain writes for a tool."""
    return os.path.join(cache_dir(), hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16], name)


def _cache(confinement: Confinement, workspace: Workspace) -> str | None:
    if not confinement.profile.cache:
        return None
    from jailbind.workspace.views.caches import cache_for

    return cache_for(workspace.root, confinement.name, workspace.draft.name if workspace.draft else None)


def _variables(profile: Profile) -> Mapping[str, str | None]:
    """The part of the operator's environment that a survey can depend on."""
    if profile.toolchains or profile.hosts:
        return dict(os.environ)
    return {name: os.environ.get(name) for name in ("PATH", "LD_LIBRARY_PATH", *profile.pass_env)}


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "user"


def _git(confinement: Confinement, root: str) -> list[Supply]:
    if confinement.git:
        return [confinement.git()]
    from jailbind.workspace.git import supply

    in_copy, is_pinned = confinement.profile.workspace == "copy", bool(confinement.sha256)
    # The dot keeps this folder apart from every intent's.
    return [supply.for_tool(root, tool_folder(root, "git.private"), in_copy=in_copy, is_pinned=is_pinned)]


def _toolchains(
    confinement: Confinement, root: str, cwd: str, name: str, cache: str | None, host: Host
) -> list[Supply]:
    """With the programs on the operator's PATH."""
    profile, folder = confinement.profile, tool_folder(root, confinement.name)
    if profile.limits.processes == 1 and not profile.toolchains and programs.is_of_the_system(name):
        return []
    from jailbind.toolchains import resolver, search

    looking = search.Search(
        workspace=root,
        cwd=cwd,
        program=name,
        profile=profile,
        tool_folder=folder,
        cache=cache,
        has_stand_ins=plan.sees_every_open(profile, host),
    )
    return [resolver.supply_for(looking)]


def _system(named: Iterable[str], supplies: Iterable[Supply], workspace: Workspace) -> tuple[str, ...]:
    found = {roots.resolved(path, workspace) for path in named if os.path.exists(path)}
    # Not resolved again: a link that has appeared since they were checked must not move them.
    found.update(path for supply in supplies for path in supply.read)
    return tuple(sorted(path for path in found if not lies_under(os.path.dirname(path), found) or path == "/"))


def _listings(left_out: Iterable[str], granted: set[str], restrictions: Restrictions) -> dict[str, Folder]:
    parents = {os.path.dirname(path) for path in left_out}
    leading = {folder or "/" for parent in parents for folder in ancestors(parent)}
    return {path: restrictions.folders.get(path) or Folder(path) for path in leading if lies_under(path, granted)}


def _require_listener(confinement: Confinement, host: Host) -> None:
    profile = confinement.profile
    for wanted, asked in (("`hosts`", profile.hosts), ("`ports`", profile.ports), ("tracing", confinement.trace)):
        if asked and not host.listener:
            raise JailUnavailable(f"{wanted} needs a seccomp listener, and an outer process holds the only one")


def survey(confinement: Confinement, workspace: Workspace, host: Host, earlier: Survey | None = None) -> Survey:
    """Raises JailUnavailable if the jail cannot be as the profile states. Call it with the workspace's lock held."""
    _require_listener(confinement, host)
    profile, root = confinement.profile, workspace.root
    variables = _variables(profile)
    secrecy = secrets.secrecy(profile.hide, profile.reveal)
    cwd = roots.resolved(os.path.join(root, confinement.cwd), workspace)
    cache = _cache(confinement, workspace)

    write = [roots.resolved(roots.named(path, root), workspace) for path in profile.write]
    for path in write:
        roots.check_writable(path, workspace, secrecy)
    readable = (*profile.read, WORKSPACE) if profile.workspace == "copy" else profile.read
    read = [roots.resolved(roots.named(path, root), workspace) for path in readable]
    consulted = [path for path in (*read, *write) if not beneath(path, root)]
    if read or write:
        outside = frozenset(filter(os.path.isdir, consulted))
        restrictions = workspace.restrictions(secrecy, outside)
        if root in (*read, *write) and (data := gitdata.outside_data(root)):
            read += gitdata.own_entries(data)
    else:
        # Its path arguments are checked one by one, so a change in the tree leaves this survey true.
        outside, restrictions = None, Restrictions(root, (), secrecy, workspace.private, workspace.protected)

    known = plan.known_places(root, cache)
    name = program.named(confinement.program, cwd, known)
    supplies = _git(confinement, root) if root in (*read, *write) else []
    # Only a toolchain depends on the workspace's names, and searching PATH again would double a git call after an edit.
    kept = earlier.installed if earlier and not profile.toolchains and earlier.has_same_host() else None
    installed = tuple(_toolchains(confinement, root, cwd, name, cache, host)) if kept is None else kept
    supplies += installed
    if profile.hosts:
        from jailbind.planning.egress import settings

        supplies.append(settings.supply(profile))
    drafted = program.only_in_draft(name, workspace)
    found = name if drafted else program.find(name, supplies, root, known, bool(profile.toolchains))
    system = [*grants.SYSTEM, *(roots.named(path, root) for path in profile.system)]
    # A rule holds on to an inode, and a name gets another only by a change to its folder.
    consulted += [os.path.dirname(path) for path in system if not lies_under(path, _SYNTHETIC)]
    consulted += [found, *(path for supply in supplies for path in supply.consulted)]
    stamps = {path: programs.stamp(path) for path in consulted}
    digest = drafted or programs.digest(found)
    if confinement.sha256 and confinement.sha256 != digest:
        raise JailUnavailable("the tool's executable does not have the sha256 that the policy pins")
    if beneath(real := real_path(found), root):
        read += [] if workspace.conceals(real, secrecy) else [real]
    elif programs.resolve_outside(found, root):
        system.append(real)

    granted = _system(system, supplies, workspace)
    searched, hidden = (root, *restrictions.roots), {*restrictions.hidden, host.folder}
    guarded = restrictions.guarded if write else {}
    left_out = (*hidden, *restrictions.protected, *guarded, *searched)
    facts = Facts(
        host=host,
        filter=compiler.filter_for(plan.setting_for(confinement, host, compiler.NATIVE)),
        user=_user(),
        passed={name: value for name in profile.pass_env if (value := variables.get(name)) is not None},
        cache=cache,
        supplies=tuple(supplies),
        system=granted,
        devices=tuple(map(real_path, grants.DEVICES + (grants.TERMINALS if profile.terminals else ()))),
        read=tuple(read),
        write=tuple(write),
        searched=searched,
        hidden=hidden,
        protected=restrictions.protected,
        guarded=guarded,
        listings=_listings(left_out, {*granted, *read, *write}, restrictions),
    )
    return Survey(
        confinement=confinement,
        workspace=workspace,
        facts=facts,
        site=Site(root, cwd, found),
        secrecy=secrecy,
        restrictions=restrictions,
        program_sha256=digest,
        installed=installed,
        outside=outside,
        stamps=stamps,
        variables=variables,
    )
