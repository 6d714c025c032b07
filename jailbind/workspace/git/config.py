"""The settings of the user's git that decide what it reports, and none that could hold a credential."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jailbind.fs.files import read_small
from jailbind.workspace.git import gitdata

# Every variable that `user_files` and `default_file` read.
VARIABLES = ("HOME", "PATH", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")

_ALLOWED = {
    "core": """autocrlf eol filemode symlinks ignorecase precomposeunicode abbrev checkstat trustctime quotepath
        sparsecheckout sparsecheckoutcone bigfilethreshold whitespace checkroundtripencoding""",
    "index": "sparse",
    "diff": "algorithm renames renamelimit indentheuristic context interhunkcontext ignoresubmodules",
    "diff.*": "xfuncname funcname binary",
    "status": "renames renamelimit showuntrackedfiles",
    "filter.*": "clean smudge process required",
    "branch.*": "remote merge",
    "remote.*": "url fetch",
    "submodule": "active",
    "submodule.*": "url active ignore",
    "user": "name email",
    "init": "defaultbranch",
    "log": "mailmap",
}
_KEYS = {f"{section}.{key}" for section, keys in _ALLOWED.items() for key in keys.split()}
_STATEMENT = re.compile(
    r"""\s*(?: [#;].*
        | \[(?P<section>[\w-]+)(?:\.(?P<dotted>[\w.-]+)|\s+"(?P<quoted>(?:[^"\\\n]|\\.)*+)")?\]
        | (?P<key>[A-Za-z][\w-]*)[ \t]*
          (?:=[ \t]*(?P<value>(?:[^"\\\n#;]|\\[\s\S]|"(?:[^"\\\n]|\\[\s\S])*+")*+))? )""",
    re.VERBOSE,
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}
_DEEPEST_INCLUDE, _MOST_FILES = 10, 100


class Setting(NamedTuple):
    section: str
    subsection: str | None
    key: str
    value: str

    @property
    def name(self) -> str:
        """As "core.autocrlf", or "filter.*.clean"."""
        return f"{self.section}{'' if self.subsection is None else '.*'}.{self.key}"


def parse(content: bytes) -> Iterator[Setting]:
    """Up to the first mistake, where git stops too."""
    text = os.fsdecode(content.removeprefix(b"\xef\xbb\xbf")).replace("\r\n", "\n").replace("\0", "")
    at, section, subsection = 0, "", None
    while found := _STATEMENT.match(text, at):
        at = found.end()
        if found["section"]:
            section, quoted = found["section"].lower(), found["quoted"]
            subsection = found["dotted"].lower() if found["dotted"] else quoted and re.sub(r"\\(.)", r"\1", quoted)
        elif found["key"]:
            written = "true" if found["value"] is None else found["value"].rstrip(" \t")
            value = re.sub(r'(?s)\\(.)|"', lambda part: _ESCAPES.get(part[1], part[1] or ""), written)
            yield Setting(section, subsection, found["key"].lower(), value)


def is_true(value: str | None) -> bool:
    return (value or "").lower() not in ("", "0", "false", "no", "off")


def last(settings: Iterable[Setting], name: str) -> str | None:
    return [None, *(setting.value for setting in settings if setting.name == name)][-1]


def default_file(name: str) -> str:
    return os.path.join(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", name)


def user_files(installation: str) -> list[str]:
    """The system's configuration and the user's, in git's order. `installation` is git's prefix, such as /usr."""
    system = os.environ.get("GIT_CONFIG_SYSTEM") or f"{installation if installation != '/usr' else ''}/etc/gitconfig"
    named = os.environ.get("GIT_CONFIG_GLOBAL")
    own = [default_file("config"), os.path.expanduser("~/.gitconfig")] if named is None else [named]
    return own if is_true(os.environ.get("GIT_CONFIG_NOSYSTEM")) else [system, *own]


def _holds(condition: str, file: str, git_folder: str, branch: str) -> bool:
    kind, _, pattern = condition.partition(":")
    pattern += "**" if pattern.endswith("/") else ""
    if kind == "onbranch":
        return fnmatch.fnmatchcase(branch, pattern)
    pattern = os.path.dirname(file) + pattern[1:] if pattern.startswith("./") else os.path.expanduser(pattern)
    pattern = pattern if pattern.startswith("/") else f"*/{pattern}"
    fold = str.lower if kind == "gitdir/i" else str
    return kind in ("gitdir", "gitdir/i") and fnmatch.fnmatchcase(fold(git_folder), fold(pattern))


def read(files: Iterable[str], git_folder: str, branch: str, consult: Callable[[str], None]) -> list[Setting]:
    """With what they include. `consult` is told of each path before it is read."""
    settings: list[Setting] = []
    opened: list[str] = []

    def include(file: str, depth: int) -> None:
        # A checkout's files can include each other many times over.
        if depth > _DEEPEST_INCLUDE or len(opened) >= _MOST_FILES:
            return
        opened.append(file)
        consult(file)
        for setting in parse(read_small(file) or b""):
            conditional = setting.name == "includeif.*.path"
            if setting.name == "include.path" or (
                conditional and _holds(setting.subsection or "", file, git_folder, branch)
            ):
                include(os.path.join(os.path.dirname(file), os.path.expanduser(setting.value)), depth + 1)
            else:
                settings.append(setting)

    for file in files:
        include(file, 0)
    return settings


def needs_key(setting: Setting) -> bool:
    """Whether this sets up a filter that decrypts with a key in git's folder, which no tool may read."""
    return setting.section == "filter" and (setting.subsection or "").startswith(("git-crypt", "crypt"))


def allowed(settings: Iterable[Setting]) -> list[Setting]:
    # The tool's HOME is its scratch folder.
    return [
        setting._replace(value=os.path.expanduser(setting.value)) if setting.section == "filter" else setting
        for setting in settings
        if setting.name in _KEYS and not needs_key(setting)
    ]


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def render(settings: Iterable[Setting]) -> bytes:
    lines, current = [], ""
    for section, subsection, key, value in settings:
        header = f"[{section}]" if subsection is None else f"[{section} {_quoted(subsection)}]"
        plain = re.fullmatch(r"[\w./:@*+-]+", value)
        lines += [header] * (header != current) + [f"\t{key} = {value if plain else _quoted(value)}"]
        current = header
    content = os.fsencode("".join(f"{line}\n" for line in lines))
    # A remote's URL can hold a token.
    return gitdata.without_credentials(content) or content
