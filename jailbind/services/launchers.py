"""Commands such as `npx` and `uvx`, which download a server as they start it. A jail has no network for that."""

import contextlib
import glob
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jailbind.fs import programs

_NPM_INSTALL = "npm install --global --prefix ~/.local"
# The words that start each, the profile of what it starts, and the command that installs that for good.
_LAUNCHERS = (
    (["npx"], "node", _NPM_INSTALL),
    (["bunx"], "node", _NPM_INSTALL),
    (["pnpm", "dlx"], "node", _NPM_INSTALL),
    (["yarn", "dlx"], "node", _NPM_INSTALL),
    (["uvx"], "python", "uv tool install"),
    (["uv", "tool", "run"], "python", "uv tool install"),
    (["pipx", "run"], "python", "pipx install"),
)
_IDLE_OPTIONS = "-y", "--yes", "-q", "--quiet", "--silent", "--"
_PACKAGE_OPTION = {"node": ("-p", "--package"), "python": ("--from", "--spec")}
_NAME = re.compile(r"(@[\w.-]+/)?[\w.-]+")
_EXACT_VERSION = re.compile(r"(?:@|==)(\d+\.\d+\.\d+)$")


class Launched(NamedTuple):
    profile: str
    installer: str
    # As it was written, with any version.
    package: str
    # None if the package's own is meant.
    program: str | None
    arguments: Sequence[str]

    @property
    def install_command(self) -> str:
        return f"{self.installer} {shlex.quote(self.package)}"


def launched(argv: Sequence[str]) -> Launched | None:
    """None for any other command, and for one with an option that could change what is started."""
    words = [os.path.basename(argv[0]), *argv[1:]]
    for start, profile, installer in _LAUNCHERS:
        if words[: len(start)] == start:
            rest, package = words[len(start) :], None
            while rest and rest[0].startswith("-"):
                option, _, value = rest.pop(0).partition("=")
                if option in _PACKAGE_OPTION[profile] and rest and not package:
                    package = value or rest.pop(0)
                elif option not in _IDLE_OPTIONS:
                    return None
            if rest:
                return Launched(profile, installer, package or rest[0], package and rest[0], rest[1:])
    return None


def _of_npm(name: str, version: str | None, workspace: str) -> Iterator[str]:
    """npm links each of a package's programs from a folder on PATH."""
    names = {os.path.basename(path) for folder in os.get_exec_path() for path in glob.glob(f"{glob.escape(folder)}/*")}
    for path in programs.on_path(tuple(sorted(names)), workspace):
        above, package, _ = os.path.realpath(path).rpartition(f"/node_modules/{name}/")
        if package:
            with contextlib.suppress(OSError, ValueError), open(f"{above}{package}package.json", "rb") as file:
                if version in (None, json.load(file).get("version")):
                    yield os.path.basename(path)


def _of_python(name: str, program: str, version: str | None, workspace: str) -> Iterator[str]:
    if path := next(programs.on_path((program,), workspace), None):
        prefix = glob.escape(os.path.dirname(os.path.dirname(os.path.realpath(path))))
        record = f"{re.sub(r'[-_.]+', '_', name).lower()}-{version}.dist-info"
        if not version or glob.glob(f"{prefix}/lib/python*/*-packages/{record}"):
            yield program


def installed(wanted: Launched, workspace: str) -> list[str] | None:
    """The same command without its launcher, if the package's program is on PATH."""
    if not (named := _NAME.match(wanted.package)):
        return None
    name, exact = named[0], _EXACT_VERSION.search(wanted.package)
    program, version = wanted.program or name.rpartition("/")[2], exact[1] if exact else None
    is_npm = wanted.profile == "node"
    found = {*(_of_npm(name, version, workspace) if is_npm else _of_python(name, program, version, workspace))}
    if len(found) == 1 and not wanted.program:
        (program,) = found
    return [program, *wanted.arguments] if program in found else None


def likely_profile(argv: Sequence[str]) -> str:
    """The shipped profile for the language that the command is in."""
    words = os.path.basename(argv[0])
    with contextlib.suppress(OSError), open(shutil.which(argv[0]) or "", "rb") as file:
        if (head := file.read(400)).startswith(b"#!"):
            words += f" {os.fsdecode(head.splitlines()[0])}"
    if re.search(r"\b(node|npx|bunx|pnpm|yarn)\b", words):
        return "node"
    return "python" if re.search(r"\b(python[\d.]*|uvx?|pipx)\b", words) else "process"
