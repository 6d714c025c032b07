"""A confinement, worked out against this host and workspace into the plan that a warden takes."""

import hashlib
import os
import pwd
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from jailbind.errors import JailUnavailable, ProgramMissing
from jailbind.fs import programs
from jailbind.fs.listing import Folder
from jailbind.fs.locations import cache_dir, private_dir
from jailbind.fs.paths import beneath, real_path
from jailbind.jail import compiler, grants, syscalls
from jailbind.jail.spec import CACHE, GIT_EXCLUDES, WORKSPACE, Confinement, Profile
from jailbind.kernel import rights
from jailbind.protocol import PROXY, SCRATCH, Plan, Word
from jailbind.workspace import secrets
from jailbind.workspace.git import gitdata
from jailbind.workspace.restrictions import Restrictions
from jailbind.workspace.workspace import Workspace

if TYPE_CHECKING:
    from jailbind.protocol import Host
    from jailbind.toolchains import Toolchain

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_OWN = "; one in the project's own environment needs that language's profile, such as python or node"
# System files and toolchains are not checked before each call, so what was found of them is kept briefly.
_KEEP_SECONDS = 5


def _profile_digest(profile: Profile) -> str:
    fields = {name: sorted(value) if isinstance(value, frozenset) else value for name, value in vars(profile).items()}
    return hashlib.sha256(ascii(fields).encode()).hexdigest()


def word_of(text: str) -> Word:
    return tuple(part if at % 2 else os.fsencode(part) for at, part in enumerate(text.split("\0")))


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "user"


def tool_folder(workspace: str, name: str) -> str:
    """Holds a tool's build cache and its disposable copies."""
    return os.path.join(cache_dir(), hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16], name)


class Layout:
    """Build it, and ask `is_current`, with the workspace's lock held."""

    def __init__(self, confinement: Confinement, workspace: Workspace, host: "Host") -> None:
        self.confinement = confinement
        self.workspace = workspace
        self.host = host
        self.profile = profile = confinement.profile
        if not host.listener and (profile.hosts or confinement.trace):
            wanted = "`hosts`" if profile.hosts else "tracing"
            raise JailUnavailable(f"{wanted} needs a seccomp listener, and an outer process holds the only one")
        self._expires = time.monotonic() + _KEEP_SECONDS
        self._stamps: dict[str, programs.Stamp] = {}
        self._pathspecs: dict[str, list[str]] = {}
        self.secrecy = secrets.secrecy(profile.hide, profile.reveal)
        self.cwd = self._in_workspace(os.path.join(workspace.root, confinement.cwd))
        self.cache = self._make_cache()
        self.write = self._write_roots()
        self.read = self._roots(profile.read + ((WORKSPACE,) if profile.workspace == "copy" else ()))
        self.restrictions = self._search()
        self.toolchains = self._find_toolchains() if profile.toolchains else []
        # The system's folders last, or one toolchain that lives there would shadow the others.
        bins = (folder for found in self.toolchains for folder in found.bins)
        self._path = [*sorted(bins, key=programs.SYSTEM_PATH.__contains__), *programs.SYSTEM_PATH]
        self.program = self._find_program()
        self._note([self.program])
        self.program_sha256 = programs.digest(self.program)
        if confinement.sha256 and confinement.sha256 != self.program_sha256:
            raise JailUnavailable("the tool's executable does not have the sha256 that the policy pins")
        self.profile_sha256 = _profile_digest(profile)
        self.plan = self._plan()
        self.layers = self._layers()

    def is_current(self) -> bool:
        if time.monotonic() > self._expires:
            return False
        for path, stamp in self._stamps.items():
            if programs.stamp(path) != stamp:
                return False
        return self._outside is None or self.workspace.restrictions(self.secrecy, self._outside) is self.restrictions

    def _note(self, paths: Iterable[str]) -> None:
        self._stamps.update((path, programs.stamp(path)) for path in paths)

    def _in_workspace(self, path: str) -> str:
        path = os.path.normpath(path)
        if real_path(path) != path:
            name = os.path.relpath(path, self.workspace.root)
            raise JailUnavailable(f"{name} is a symbolic link, and a link in the workspace moves no grant")
        return path

    def _roots(self, patterns: Iterable[str]) -> list[str]:
        roots = []
        for pattern in patterns:
            path = os.path.expanduser(pattern.replace(WORKSPACE, self.workspace.root))
            path = os.path.normpath(os.path.join(self.workspace.root, path))
            if beneath(path, self.workspace.as_given):
                path = self.workspace.root + path[len(self.workspace.as_given) :]
            inside = beneath(path, self.workspace.root)
            path = self._in_workspace(path) if inside else real_path(path)
            if not inside:
                self._note([path])
            roots.append(path)
        return roots

    def _write_roots(self) -> list[str]:
        workspace, roots = self.workspace, self._roots(self.profile.write)
        for path in roots:
            inside = beneath(path, workspace.root)
            # A model may read this, and is told no path of the host.
            name = f"the write grant {os.path.relpath(path, workspace.root)}" if inside else "a write grant"
            if any(beneath(path, own) for own in workspace.protected):
                raise JailUnavailable(
                    f"{name} is protected: jailbind runs from it, or reads its policy there. "
                    "Install jailbind outside it (with pipx, say), or grant another folder"
                )
            if any(beneath(path, own) for own in workspace.private) or (
                workspace.refuses_write(path, self.secrecy) if inside else secrets.enters_git(path)
            ):
                raise JailUnavailable(f"{name} is hidden or protected, so no tool can change it; remove the grant")
        for path in roots:
            if not os.path.lexists(path):
                os.makedirs(path, exist_ok=True)
        self._note(path for path in roots if not beneath(path, workspace.root))
        return roots

    def _make_cache(self) -> str:
        if not self.profile.cache:
            return SCRATCH
        cache = private_dir(cache_dir(), tool_folder(self.workspace.root, self.confinement.name), "cache")
        self._note([cache])
        return cache

    def _search(self) -> Restrictions:
        workspace, root, granted = self.workspace, self.workspace.root, (*self.read, *self.write)
        self._outside: frozenset[str] | None = None
        if not granted:
            # Its path arguments are checked one by one, so a change in the tree leaves this layout as it is.
            return Restrictions(root, (), self.secrecy, workspace.private, workspace.protected)
        self._outside = frozenset(path for path in granted if not beneath(path, root) and os.path.isdir(path))
        if root in granted and (data := gitdata.outside_data(root)):
            self.read += gitdata.own_entries(data)
        return workspace.restrictions(self.secrecy, self._outside)

    def _find_toolchains(self) -> "list[Toolchain]":
        from jailbind import toolchains

        root = self.workspace.root
        search = toolchains.Search(
            workspace=root,
            cwd=self.cwd,
            program=self._named_program(),
            profile=self.profile,
            tool_folder=tool_folder(root, self.confinement.name),
            cache=self.cache,
        )
        return [toolchains.find(kind, search) for kind in self.profile.toolchains]

    def _named_program(self) -> str:
        """argv[0] as a bare name, or as an absolute path."""
        name = self.confinement.program
        if "/" not in name:
            return name
        return os.path.normpath(os.path.join(self.cwd, os.path.expanduser(self.fill_in(name, self.workspace.root))))

    def _find_program(self) -> str:
        name, root = self._named_program(), self.workspace.root
        candidates = [name]
        if "/" not in name:
            candidates = [found.programs[name] for found in self.toolchains if name in found.programs]
            candidates += [f"{self.fill_in(folder, root)}/{name}" for folder in self._path]
        found = next(filter(programs.is_program, candidates), None)
        if found is None and "/" not in name:
            found = next(programs.on_path((name,), root), None)
        if found is None:
            raise ProgramMissing("" if self.toolchains or "/" in name else _OWN)
        return found

    def _listing(self, path: str) -> Folder:
        return self.restrictions.folders.get(path) or Folder(path)

    def _rules(self) -> dict[str, int]:
        profile, root = self.profile, self.workspace.root
        system = [*grants.SYSTEM, *map(os.path.expanduser, profile.system)]
        read, real = list(self.read), real_path(self.program)
        if beneath(real, root):
            read += [] if self.workspace.conceals(real, self.secrecy) else [real]
        elif programs.resolve_outside(self.program, root):
            system.append(real)
        resolved = {real_path(path) for path in system if os.path.exists(path)}
        # Not resolved again: a link that has appeared since they were checked must not move them.
        resolved.update(path for found in self.toolchains for path in found.read)
        rules = grants.rules_for(
            system=sorted(path for path in resolved if not any(path.startswith(f"{p}/") for p in resolved)),
            read=read,
            write=self.write,
            searched=[root, *self.restrictions.roots],
            hidden={*self.restrictions.hidden, self.host.folder},
            protected=self.restrictions.protected,
            listing=self._listing,
        )
        for device in grants.DEVICES + (grants.TERMINALS if profile.terminals else ()):
            rules[real_path(device)] = rights.DEVICE
        if profile.proc or profile.list_proc:
            rules["/proc"] = rights.READ if profile.proc else rights.READ_DIR
        rules.update((found.support, rights.READ) for found in self.toolchains if found.support)
        if profile.cache:
            rules[self.cache] = rights.WRITE
        return rules

    def environment(self, workspace: str) -> list[Word]:
        profile = self.profile
        env = {"PATH": ":".join(dict.fromkeys(self._path))}
        if profile.scratch:
            env |= {"HOME": SCRATCH, "TMPDIR": SCRATCH, "USER": _user(), "LOGNAME": _user()}
        if profile.cache:
            env["XDG_CACHE_HOME"] = CACHE
        if profile.hosts:
            env |= dict.fromkeys(_PROXY_VARIABLES, PROXY)
        for found in self.toolchains:
            env |= found.env
        env.update(profile.env)
        env |= {name: os.environ[name] for name in profile.pass_env if name in os.environ}
        for found in self.toolchains:
            found.extend(env)
        return [word_of(f"{name}={self.fill_in(value, workspace)}") for name, value in env.items()]

    def fill_in(self, word: str, workspace: str) -> str:
        return word.replace(WORKSPACE, workspace).replace(CACHE, self.cache)

    def _plan(self) -> "Plan":
        profile, trace = self.profile, self.confinement.trace
        filesystem, _, scopes = self.host.landlock
        setting = syscalls.Setting(
            granted=profile.syscalls,
            arch=compiler.NATIVE,
            listener=self.host.listener,
            signal_scope=bool(scopes & rights.SCOPE_SIGNAL),
            truncate_right=bool(filesystem & rights.TRUNCATE),
            loopback=profile.network == "loopback",
            shm=profile.shm,
            terminals=profile.terminals,
            stand_ins=bool(self.restrictions.stand_ins),
            observed=trace.syscalls if trace else frozenset(),
        )
        return Plan(
            filter=compiler.filter_for(setting),
            landlock=self.host.landlock,
            rules=[(os.fsencode(path), access, 0) for path, access in self._rules().items()],
            program=os.fsencode(self.program),
            cwd=os.fsencode(self.cwd),
            env=self.environment(self.workspace.root),
            timeout=self.confinement.timeout,
            limits=dict(vars(profile.limits)),
            scratch=profile.scratch,
            copy=None,
            shm=profile.shm,
            hosts=profile.hosts,
            stand_ins={os.fsencode(path): content for path, content in self.restrictions.stand_ins.items()},
            trace=trace.options if trace else None,
        )

    def _layers(self) -> list[str]:
        profile, listener = self.profile, self.host.listener
        optional = {
            "broker": listener,
            "signal-scope": self.host.landlock[2] & rights.SCOPE_SIGNAL,
            "private-loopback": listener and profile.network == "loopback",
            "private-shm": listener and profile.shm,
            "proxy": profile.hosts,
            "copy": profile.workspace == "copy",
            "trace": self.confinement.trace,
        }
        return [
            "seccomp",
            "landlock",
            "rlimits",
            "no-capabilities",
            *(name for name in optional if optional[name]),
        ]

    def pathspecs(self, marker: str) -> list[str]:
        if marker not in self._pathspecs:
            from jailbind.workspace.git.excludes import pathspecs

            root, history = self.workspace.root, marker == GIT_EXCLUDES
            self._pathspecs[marker] = pathspecs(root, self.restrictions, self.profile, self.cwd, history)
        return self._pathspecs[marker]
