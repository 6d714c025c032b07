"""Which names are hidden or protected. No I/O."""

import functools
import re
from collections.abc import Collection, Iterable

_KIND = r"(?:example|sample|template|tmpl|tpl|dist|defaults|schema)"
is_template = re.compile(rf".*\.env(?:[._-].*)?[._-]{_KIND}|(?:.*[._-])?{_KIND}\.env", re.IGNORECASE).fullmatch
_NAME = r"""
      \.env(?:[._~-].*)? | .+\.env
    | \.envrc(?:\.local|\.private)? | \.npmrc | \.pypirc | [._]netrc | \.git-credentials
    | id_(?:rsa|dsa|ecdsa|ed25519)(?:[_-][^.]*|\d+)?(?:\.(?:key|pem))?
    | ssh_host_\w+_key | .+\.ppk
"""
# With the copies that editors and people leave beside them.
_SECRET = re.compile(
    rf"(?:{_NAME}) | [.\#]?(?:{_NAME})(?:[~\#]|\.(?:bak|backup|old|orig|save|sw[a-p]))",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# They cover _NAME, for git, which also knows files that are no longer on disk.
NAME_GLOBS = """
    .env .env.* .env_* .env-* .env~* *.env .envrc* .npmrc* .pypirc* .netrc* _netrc .git-credentials*
    id_rsa* id_dsa* id_ecdsa* id_ed25519* ssh_host_*_key *.ppk
""".split()

# Without regard to case, for file systems that have none.
is_protected_name = re.compile(r"\.git|jailbind\.toml", re.IGNORECASE).fullmatch
enters_git = re.compile(r"(?:\A|/)\.git(?:/|\Z)", re.IGNORECASE).search

_GLOB_TOKEN = re.compile(r"\*\*/|\*\*|\*|\?|\[!?[^\]/\\\[]+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _translate(token: str) -> str:
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    return token.replace("[!", "[^/", 1) if len(token) > 1 else re.escape(token)


def anchored(glob: str) -> str:
    """As in .gitignore, a pattern with no slash before its end applies at any depth."""
    glob = glob.rstrip("/")
    return glob.removeprefix("./").lstrip("/") if "/" in glob else f"**/{glob}"


def compile_globs(globs: Iterable[str]) -> re.Pattern[str]:
    """Matches a relative path that one of the patterns names, or that lies in a folder so named."""
    either = "|".join("".join(map(_translate, _GLOB_TOKEN.findall(anchored(glob)))) for glob in globs)
    return re.compile(rf"(?:{either or '(?!)'})(?:/.*)?", re.DOTALL)


class Secrecy:
    """The default secret names, with a profile's `hide` and `reveal`."""

    def __init__(self, hide: tuple[str, ...], reveal: tuple[str, ...]) -> None:
        self.hide = hide
        self._hidden = compile_globs(hide).fullmatch if hide else None
        self._revealed = compile_globs(reveal).fullmatch if reveal else None
        # Whether a link with this relative path gives the files behind it names that could be hidden.
        parts = [anchored(glob).split("/") for glob in (".ssh", *hide)]
        starts = ["/".join(steps[:end]) for steps in parts for end in range(1, len(steps) + 1)]
        self.could_hide_beneath = compile_globs(f"/{start}" for start in starts if not start.endswith("**")).fullmatch
        self.hides = functools.lru_cache(4096)(self._hides)

    def among(self, folder: str, names: Collection[str]) -> list[str]:
        """The hidden ones of a folder's files. `folder` is relative, and empty or ends with a slash."""
        if "/.ssh/" in f"/{folder}":
            found = set(names)
        else:
            found = {name for name in filter(_SECRET.fullmatch, names) if not is_template(name)}
            # A private key can have any name, but ssh-keygen leaves its public half beside it.
            found.update(name[:-4] for name in names if name[-4:] == ".pub" and name[:-4] in names)
            if self._hidden:
                found.update(name for name in names if self._hidden(folder + name))
        return [name for name in found if not (self._revealed and self._revealed(folder + name))]

    def _hides(self, path: str) -> bool:
        folder, slash, name = path.rpartition("/")
        return bool(self.among(folder + slash, (name,)))


secrecy = functools.lru_cache(64)(Secrecy)
