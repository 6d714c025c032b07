"""Looking at the host for one tool, and keeping a list of the files on which the answer depends."""

import copy
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from jailbind.fs import programs
from jailbind.fs.files import read_small
from jailbind.fs.locations import cache_dir
from jailbind.fs.paths import ancestors, beneath, real_path
from jailbind.jail.spec import Profile

_REFERENCE = re.compile(r"^~(?=/)|\$\{(\w+)\}")
_WILDCARD = re.compile(r"[*?[]")
_COMMON_FOLDERS = {
    "data_home": ["${XDG_DATA_HOME}", "~/.local/share"],
    "cache_home": ["${XDG_CACHE_HOME}", "~/.cache"],
    "config_home": ["${XDG_CONFIG_HOME}", "~/.config"],
    "asdf": ["${ASDF_DATA_DIR}", "~/.asdf"],
    "mise": ["${MISE_DATA_DIR}", "${data_home}/mise"],
    "tool_cache": ["${RUNNER_TOOL_CACHE}", "/opt/hostedtoolcache"],
}


class Search:
    """`cwd` is the tool's working folder in the workspace, and `program` its argv[0]: a bare name or a full path."""

    def __init__(
        self,
        *,
        workspace: str,
        cwd: str,
        program: str,
        profile: Profile,
        tool_folder: str,
        cache: str | None,
        has_stand_ins: bool = True,
    ) -> None:
        self.workspace, self.cwd, self.program, self.profile = workspace, cwd, program, profile
        self.tool_folder, self.cache = tool_folder, cache
        # Whether the warden can give the tool other content for a file.
        self.has_stand_ins = has_stand_ins
        self.home = real_path(os.path.expanduser("~"))
        self.variables: Mapping[str, str] = os.environ
        self.folders: Mapping[str, Sequence[str]] = _COMMON_FOLDERS
        self.consulted: set[str] = set()
        # What was found and passed over, for the model and the operator.
        self.notes: list[str] = []
        self._cache = cache_dir()
        entries = dict.fromkeys(os.path.normpath(entry) for entry in os.environ.get("PATH", "").split(":"))
        self.path = [entry for entry in entries if entry[0] == "/" and programs.resolve_outside(entry, workspace)]
        self.consulted.update(self.path)

    def within(self, folders: Mapping[str, Sequence[str]], saved_variables: Sequence[str]) -> "Search":
        """The same search, knowing one toolchain's own folders and variables."""
        narrowed = copy.copy(self)
        narrowed.folders = {**_COMMON_FOLDERS, **folders}
        for file in narrowed.paths(saved_variables)[:1]:
            pairs = (line.partition("=")[::2] for line in self.text(file).splitlines())
            narrowed.variables = {name: value for name, value in (*pairs, *os.environ.items()) if value}
        return narrowed

    def folder(self, name: str) -> str:
        """What a variable or an entry of `folders` names, or "" if that is no absolute path."""
        if name in self.folders:
            return next(iter(self.paths(self.folders[name])), "")
        value = self.variables.get(name, "").partition(":")[0]
        return os.path.normpath(value) if value.startswith("/") else ""

    def expand(self, written: str) -> str:
        """The text with its references filled in, or "" if one of them names nothing."""
        missing = []

        def value(reference: re.Match[str]) -> str:
            if not (found := self.folder(reference[1]) if reference[1] else self.home):
                missing.append(reference)
            return found

        expanded = _REFERENCE.sub(value, written)
        return "" if missing else expanded

    def paths(self, written: Sequence[str]) -> list[str]:
        return [path for path in map(self.expand, written) if path]

    def text(self, path: str) -> str:
        self.consulted.add(path)
        return (read_small(path) or b"").decode("utf-8-sig", "replace").replace("\0", "")

    def exists(self, path: str) -> bool:
        self.consulted.add(path)
        return os.path.exists(path)

    def is_program(self, path: str) -> bool:
        self.consulted.add(path)
        return programs.is_program(path)

    def matching(self, folder: str, *patterns: str) -> list[str]:
        """A folder that a pattern lists is consulted, and so is a name that it tries."""
        found: list[str] = []
        for pattern in patterns:
            paths = [folder]
            for step in pattern.split("/"):
                if _WILDCARD.search(step):
                    listed = filter(self.exists, paths)
                    paths = [f"{path}/{name}" for path in listed for name in sorted(glob.glob(step, root_dir=path))]
                else:
                    paths = [f"{path}/{step}" for path in paths]
            found += paths if _WILDCARD.search(step) else filter(self.exists, paths)
        return found

    def on_path(self, *names: str) -> Iterator[str]:
        """Programs on the operator's PATH, in its order. The workspace's own folders are passed over."""
        return filter(programs.is_program, (f"{folder}/{name}" for folder in self.path for name in names))

    def nearby(self, *names: str) -> Iterator[str]:
        """These names in the tool's folder, then in each above it up to the workspace."""
        for folder in ancestors(self.cwd):
            if beneath(folder, self.workspace):
                yield from (f"{folder}/{name}" for name in names)

    def above(self, *names: str) -> list[str]:
        """These names in each folder above the workspace, and above its copies."""
        folders = [*ancestors(os.path.dirname(self.workspace))]
        folders += ancestors(os.path.dirname(self._cache)) if self.profile.workspace == "copy" else ()
        return [f"{folder}/{name}" for folder in dict.fromkeys(folders) for name in names]

    def own_store(self, name: str, signs: Sequence[str]) -> str | None:
        """Dependencies that the project keeps in its own tree. It is covered by the workspace's grant."""
        for path in self.nearby(name):
            is_being_filled = os.path.relpath(path, self.workspace) in self.profile.write
            # An install that failed leaves locks and folders there, which must not stand in for the operator's store.
            if real_path(path) == path and (is_being_filled or (self.exists(path) and self.matching(path, *signs))):
                return path
        return None

    def is_grantable(self, real: str) -> bool:
        if beneath(real, self.workspace) or beneath(real, self._cache):
            return False
        return not (beneath(self.home, real) or beneath(self.workspace, real))

    def operators(self, *paths: str) -> list[str]:
        """Those of the operator's own paths that can be granted, resolved."""
        found = (programs.resolve_outside(path, self.workspace) for path in paths if self.exists(path))
        return [path for path in found if path and self.is_grantable(path)]

    def operators_matching(self, *written: str) -> list[str]:
        return self.operators(*(path for pattern in written for path in self.find(pattern)))

    def find(self, written: str) -> list[str]:
        """What a pattern in a toolchain's file matches. Only its own wildcards count, not those in a variable."""
        wildcard = _WILDCARD.search(written)
        start = written if wildcard is None else written[: written.rfind("/", 0, wildcard.start())]
        if not (folder := self.expand(f"{start}/")):
            return []
        folder = folder[:-1]
        return self.matching(folder, written[len(start) + 1 :]) if wildcard else [*filter(self.exists, [folder])]
