"""Running the user's git for a built-in tool, on a private git folder."""

import functools
import hashlib
import os
from collections.abc import Callable, Collection, Sequence

from jailbind.errors import Refusal
from jailbind.fs.locations import cache_dir, private_dir
from jailbind.fs.mirror import File, Tree, mirror
from jailbind.jail.facts import Supply
from jailbind.jail.places import Text
from jailbind.planning.survey import tool_folder
from jailbind.tools.call import TOO_LARGE, Call, Ran
from jailbind.workspace.git import config, indexfile, installation, private, repository, supply
from jailbind.workspace.git.repository import Repository
from jailbind.workspace.git.snapshot import absent

_LFS_STORAGE = ("lfs.storage=", "scratch", "/lfs")
# A file in a draft has its original's size and time, and nothing else.
_IN_DRAFT = ("-c", "core.checkStat=minimal", "-c", "core.trustctime=false")
# git's `-diff` attribute would make a text file count as binary.
_FOR_GREP: Tree = {
    "HEAD": File(b"ref: refs/heads/main\n"),
    "objects": {},
    "refs": {},
    "info": {"attributes": File(b"* !diff\n")},
}
_UNTRUSTED = (
    "this checkout keeps git data outside the workspace, which stays closed until a person runs `jailbind trust`"
)


@functools.lru_cache(64)
def _home(root: str, _cache: str) -> str:
    # The dot keeps this folder apart from every intent's.
    return tool_folder(root, "git.builtin")


def _cache_variables() -> str:
    return f"{os.environ.get('XDG_CACHE_HOME')}:{os.environ.get('HOME')}"


def _folder(home: str, top: str) -> str:
    return f"{home}/folders/{hashlib.sha256(os.fsencode(top)).hexdigest()[:16]}"


@functools.lru_cache(64)
def _supplier(root: str, home: str, index_on_stdin: bool, as_bytes: bool) -> Callable[[], Supply]:
    """The same object each time, since plans are kept by it."""

    def make() -> Supply:
        common, found = supply.common(root, home), repository.find(root)
        env = {
            **common.env,
            "GIT_CONFIG_GLOBAL": f"{_folder(home, found.top if found else root)}/{private.USER_CONFIG}",
        }
        if index_on_stdin:
            env["GIT_INDEX_FILE"] = "/proc/self/fd/0"
        if as_bytes:
            env["LC_ALL"] = "C"
        # A filter keeps its temporary files in git's folder. Each call puts the folder right again.
        return common._replace(env=env, write=(private_dir(cache_dir(), f"{home}/folders"),))

    return make


def index_of(names: Collection[str], oid_bytes: int = 20) -> bytes:
    return indexfile.of_names(os.fsencode("\0".join(names)).split(b"\0") if names else (), oid_bytes)


def _attempt(call: Call, argv: Sequence[Text], index: bytes, supplier: Callable[[], Supply]) -> Ran:
    try:
        return call.attempt(argv, stdin=index, git=supplier)
    except Refusal:
        if not installation.find_git(call.workspace.root):
            call.notes.append("this tool needs git, which is not installed; listing folders and reading files do not")
        raise


def grep(call: Call, index: bytes, words: Sequence[str], as_bytes: bool = False) -> Ran:
    """Search the files that `index` names, with no repository and none of its settings."""
    root = call.workspace.root
    home = _home(root, _cache_variables())
    mirror(folder := f"{home}/folders/search", _FOR_GREP)
    argv = ["git", f"--git-dir={folder}", "--work-tree=.", "grep", "--no-color", "-z", "-P", *words]
    return _attempt(call, argv, index, _supplier(root, home, True, as_bytes))


def literal(path: str) -> str:
    return f":(literal){path}"


class Git:
    """The repository of the workspace, or of a folder in it that has its own. Names are relative to that folder."""

    def __init__(self, call: Call, folder: str = "") -> None:
        """`folder` is relative to the workspace: empty, or with a slash at its end."""
        root = call.workspace.root
        real = f"{root}/{folder}".rstrip("/")
        found = repository.find(real)
        self.call, self.folder, self._real = call, folder, real
        self.repository: Repository = found if found and not (folder and found.prefix) else absent(real)
        self._home = _home(root, _cache_variables())
        self._private = _folder(self._home, self.repository.top)
        self.snapshot = private.place(self.repository, self._private, self.repository.top, built_in=True)
        self.has_submodules = os.path.exists(f"{self.repository.top}/.gitmodules")
        # git starts itself again in each, on the real git folder. That names the real work tree and not a draft's,
        # and its configuration may be hidden. The tools then look into each submodule themselves.
        self.sees_into_submodules = not (self.has_submodules and call.workspace.draft)

    @classmethod
    def around(cls, call: Call, path: str) -> tuple["Git", str]:
        """The innermost repository that holds a path of the workspace, and the path from there."""
        steps = [] if path == "." else path.split("/")
        for end in range(len(steps), 0, -1):
            if os.path.lexists("/".join([call.workspace.root, *steps[:end], ".git"])):
                return cls(call, "/".join([*steps[:end], ""])), "/".join(steps[end:]) or "."
        return cls(call), path

    def require_repository(self) -> None:
        if self.repository.own:
            return
        if repository.untrusted(self._real):
            raise Refusal("invalid_arguments", _UNTRUSTED)
        raise Refusal("invalid_arguments", f"{self.folder or 'the workspace'} is not tracked by a git repository")

    def attempt(self, words: Sequence[str], index: bytes = b"") -> Ran:
        argv: list[Text] = ["git", *(["-C", f"./{self.folder}"] if self.folder else [])]
        argv += [f"--git-dir={self._private}", f"--work-tree={'../' * self.repository.prefix.count('/') or '.'}"]
        argv += [
            "-c",
            "core.quotePath=false",
            "-c",
            _LFS_STORAGE,
            *(_IN_DRAFT if self.call.workspace.draft else ()),
            *words,
        ]
        return _attempt(self.call, argv, index, _supplier(self.call.workspace.root, self._home, bool(index), False))

    def accept(self, ran: Ran) -> Ran:
        """Raises Failed, with the cause of a failure where it is known."""
        notes, errors = self.call.notes, ran.errors
        if ran.ending:
            notes.append(TOO_LARGE)
        if "filter" in errors:
            notes.append("a filter that git is set up with failed in the jail, so its files may wrongly look changed")
        if ran.status and self.repository.untrusted:
            notes.append(_UNTRUSTED)
        elif ran.status and ("bad revision" in errors or "ambiguous argument" in errors):
            shallow = "; this clone is shallow, so older commits are missing" * bool(self.snapshot.shallow)
            lacking = "there is no stash or reflog, and nothing before the first commit"
            notes.append(f"a revision must name a commit by branch, tag or id; {lacking}{shallow}")
        elif ran.status and self.snapshot.is_partial:
            notes.append("this is a partial clone, and an object that it has not fetched cannot be fetched in the jail")
        return self.call.accept(ran)

    def run(self, words: Sequence[str], index: bytes = b"") -> Ran:
        return self.accept(self.attempt(words, index))

    def compare(self, command: str, words: Sequence[str]) -> Ran:
        """Run a command that looks at the work tree."""
        if any(map(config.needs_key, self.snapshot.local)):
            self.call.notes.append("git's decryption key is withheld, so an encrypted file may wrongly look changed")
        ran = self.attempt([command, *self.submodule_options(), *words])
        if ran.status and self.has_submodules and self.sees_into_submodules:
            self.sees_into_submodules = False
            return self.compare(command, words)
        return self.accept(ran)

    def submodule_options(self) -> list[str]:
        return [] if self.sees_into_submodules else ["--ignore-submodules=dirty"]
