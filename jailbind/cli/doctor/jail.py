"""`doctor`'s trials in real jails. No profile that runs here can write to the workspace or reach a host."""

import dataclasses
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from jailbind.binder import Binder
from jailbind.cli.doctor.builtins import cause
from jailbind.cli.doctor.host import Finding
from jailbind.errors import ProgramMissing, Refusal
from jailbind.fs.paths import beneath
from jailbind.jail.facts import Site
from jailbind.jail.places import WORKSPACE
from jailbind.jail.spec import Confinement, Profile
from jailbind.planning.survey import survey
from jailbind.policy import sources
from jailbind.policy.load import load_profile, load_text
from jailbind.policy.model import Policy, Tool
from jailbind.result import Result

if TYPE_CHECKING:
    from jailbind.protocol import Host

_MOST_CANDIDATES = 200
_SECONDS = 30
_ABSENT = 44
_FIND_MODULE = f"""\
import importlib.util, sys
sys.path[0] = sys.argv[2]
sys.exit(0 if importlib.util.find_spec(sys.argv[1]) else {_ABSENT})"""
_FIND_FUNCTION = """\
import pkgutil, sys
sys.path[0] = sys.argv[2]
sys.exit(None if callable(pkgutil.resolve_name(sys.argv[1])) else "it is not callable")"""
_OWN_SERVER = """\
import _socket
server, client = _socket.socket(), _socket.socket()
server.bind(("127.0.0.1", 0))
server.listen()
client.connect(server.getsockname())"""


def embedded_policy() -> Policy:
    return load_text(None, sources.read(sources.default_path()))


def file_system(path: str) -> str:
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if beneath(path, mount.mountpoint)]
    # Of several mounts on one folder, the last is on top.
    top = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return top.fstype if top else "an unknown file system"


def _harmless(profile: Profile) -> Profile:
    """Write grants and copies make folders as the jail is built; the places that they name are read instead."""
    read = (*profile.read, *profile.write, *([WORKSPACE] if profile.workspace == "copy" else []))
    return dataclasses.replace(profile, name="doctor", read=read, write=(), workspace="direct", cache=False)


class Trials:
    """`binder` has the embedded policy, so that a broken or hostile one cannot change the trials."""

    def __init__(self, binder: Binder, host: "Host", own_folder: str) -> None:
        self._binder = binder
        self._host = host
        self._own_folder = own_folder
        self._root = binder.workspace.root
        self._process, self._python = (load_profile(name, binder.policy)[0] for name in ("process", "python"))

    def _run(self, profile: Profile, argv: Sequence[str]) -> Result:
        offline = dataclasses.replace(_harmless(profile), hosts=(), ports=(), credentials=())
        self._binder.policy = dataclasses.replace(self._binder.policy, profiles=(offline,))
        return self._binder.execute(offline.name, argv, timeout=_SECONDS)

    def sample(self) -> str | None:
        """A file that a model could ask for."""
        paths = (f"{folder}/{name}" for folder, _, names in os.walk(self._root) for name in sorted(names))
        for path in itertools.islice(paths, _MOST_CANDIDATES):
            try:
                self._binder.check("read_repo_file", {"path": path})
            except Refusal:
                continue
            if os.access(path, os.R_OK):
                return path
        return None

    def read(self) -> Finding:
        sample, kind = self.sample(), file_system(self._root)
        result = self._run(self._process, ["head", "-c1", "--", sample] if sample else ["ls", "--", self._root])
        what = os.path.relpath(sample, self._root) if sample else "the listing"
        if result.ok:
            return Finding("ok", "workspace", f"a jail read {what} in {self._root}, on {kind}")
        remedy = (
            "Landlock's grants do not work on some shared file systems, such as WSL's Windows drives (9p) and "
            "Docker Desktop's bind mounts. Move the workspace to a Linux file system or a Docker volume"
        )
        detail = f"a jail could not read {what} in {self._root}, on {kind}: {cause(result)}"
        return Finding("fail", "workspace", detail, remedy if result.outcome == "exited" else None)

    def denial(self) -> Finding:
        path = os.path.join(self._own_folder, "ungranted")
        with open(path, "w") as file:
            file.write("x")
        # The message is asked for in English, and comes from the system's `head`, not from the workspace.
        result = self._run(self._process, ["head", "-c1", "--", path])
        if result.exit_code == 1 and not result.stdout and "Permission denied" in result.stderr:
            return Finding("ok", "denial", "a jail could not read a file that it was not granted")
        if not result.stdout:
            return Finding("fail", "denial", f"the trial did not run: {cause(result)}")
        detail = f"a jail read a file that it was not granted, on {file_system(path)}"
        return Finding("fail", "denial", detail, "run no tool on this host, and report this as a fault in jailbind")

    def loopback(self) -> Finding:
        result = self._run(self._python, [sys.executable, "-I", "-S", "-c", _OWN_SERVER])
        if result.ok:
            return Finding("ok", "loopback", "a jail connected to a server of its own")
        remedy = "tests that start a server will fail; this needs the listener, Yama below 2, and `lo` up"
        return Finding("warn", "loopback", f"a jail could not reach a server of its own: {cause(result)}", remedy)

    def _site(self, confinement: Confinement) -> Site:
        workspace = self._binder.workspace
        with workspace.lock:
            profile = _harmless(confinement.profile)
            return survey(dataclasses.replace(confinement, profile=profile), workspace, self._host).site

    def _tool(self, tool: Tool, module: str | None) -> tuple[str, str | None]:
        """What was found, and the remedy if it is a problem."""
        try:
            for confinement in (*(tool.bare[:1] if tool.bare else ()), tool.confinement):
                site = self._site(confinement)
        except ProgramMissing as missing:
            return f"{confinement.program} was not found", f"install it, or correct the tool's argv{missing.hint}"
        except Refusal as refusal:
            return f"{confinement.program}: {refusal.detail}", "correct the tool or its profile"
        except OSError as error:
            return f"{error.filename}: {error.strerror}", "check that path's permissions, and the tool's profile"
        if not os.path.isdir(site.cwd):
            return f"its cwd, {tool.confinement.cwd}, is not a folder", "make it, or correct the tool's cwd"
        if tool.function:
            result = self._run(tool.profile, [site.program, "-c", _FIND_FUNCTION, tool.function, site.cwd])
            if not result.ok:
                return f"{tool.function} cannot be imported: {cause(result)}", "correct the tool's function or cwd"
        if module is None:
            return site.program, None
        result = self._run(tool.profile, [site.program, "-c", _FIND_MODULE, module, site.cwd])
        if result.ok:
            return f"{site.program}, with {module}", None
        if result.exit_code == _ABSENT:
            remedy = f"{site.program} -m pip install {module}, or make a .venv in the workspace that has it"
            return f"{site.program} has no {module}", remedy
        return f"{site.program} does not start: {cause(result)}", 'give its profile extends = "python"'

    def tools(self, tools: Sequence[Tool], chosen: bool) -> Iterator[Finding]:
        """`chosen` is false for the embedded policy, whose tools not every project needs."""
        seen: dict[object, tuple[str, str | None]] = {}
        for tool in tools:
            if tool.mutating and (tool.builtin or tool.writes):
                yield Finding("ok", f"tool {tool.intent}", "jailbind itself makes the change")
                continue
            module, held = _module_of(tool), tool.confinement
            bare = tool.bare and tool.bare[0].program
            key = held.profile, held.program, held.cwd, held.sha256, module, tool.function, bare
            if key not in seen:
                seen[key] = self._tool(tool, module)
            detail, remedy = seen[key]
            if remedy:
                yield Finding("fail" if chosen else "warn", f"tool {tool.intent}", detail, remedy)
            else:
                yield Finding("ok", f"tool {tool.intent}", f"{detail}, under {tool.profile.name}")


def _module_of(tool: Tool) -> str | None:
    """The package in `python [FLAGS] -m PACKAGE`."""
    words = [word[0] if len(word) == 1 else "" for group in tool.argv for word in group.words]
    if not os.path.basename(tool.confinement.program).startswith(("python", "pypy")) or "-m" not in words[:-1]:
        return None
    at = words.index("-m")
    plain = all(word.startswith("-") and word != "-c" for word in words[1:at])
    return (plain and words[at + 1].partition(".")[0]) or None
